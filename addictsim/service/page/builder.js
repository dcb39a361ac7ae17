// The form in which a question is put. A question is a ScenarioRequest without its run.

const SIGNS = { "<": "is under", "<=": "is at most", ">": "is over", ">=": "is at least", "=": "is", "!=": "is not" };
const FIRST_CHOICES = ["daily-limit", "limit", "unpersonalised"];
const CURFEW = ["22:00", "06:00"];

/** The run that the service serves, as GET /v1/run gives it. */
let run = null;
/** By kind of policy: its description, and its row, checkbox and strength fields in the form. */
let choices = new Map();

const isOverDays = () => $("over-days").checked;
const whyUntestable = (policy) => (isOverDays() ? policy.untestable_over_days : policy.untestable);
const chosen = () => [...choices.values()].filter(({ policy, box }) => box.checked && !whyUntestable(policy));
const playsSessions = () => run.has_videos && (!isOverDays() || chosen().some(({ policy }) => policy.changes_feed));

/** A policy's plain name with these strengths in it, or with gaps for them. */
function nameOf({ plain_name: form }, values = []) {
  const [first, ...rest] = form.split("{}");
  if (!rest.length) return values.length ? `${form}, at strength ${values[0]}` : form;
  return first + rest.map((text, n) => (values[n] ?? "…") + text).join("").replace(/^1 minutes/, "1 minute");
}

function splitCondition(text) {
  const [, column, sign, value] = text.match(/^(.*?)(<=|>=|!=|<|>|=)(.*)$/s) ?? [];
  return sign && { column, sign, value };
}

/** Each part of a policy as it is typed, as in curfew:22-6+limit:20, with its kind and its numbers. */
function splitPolicy(typed) {
  return typed.split(/\+(?=\D)/).map((part) => {
    const [, kind, strength] = part.match(/^([^:]*):?(.*)$/s);
    const clock = (hour) => (hour.includes(":") ? hour : `${hour}:00`).padStart(5, "0");
    return { kind, values: !strength ? [] : kind === "curfew" ? strength.split("-").map(clock) : [strength] };
  });
}

function setUpForm() {
  const kinds = Object.entries(run.policies).filter(([kind]) => kind !== "logged");
  kinds.sort(([, a], [, b]) => a.changes_feed - b.changes_feed); // so that a question lists them as the form does
  choices = new Map(kinds.map(([kind, policy]) => [kind, policyChoice(kind, policy)]));
  const rows = (changesFeed) => [...choices.values()].filter(({ policy }) => policy.changes_feed === changesFeed).map(({ row }) => row);
  fill($("limits"), rows(false));
  fill($("feeds"), rows(true));
  $("over-days").disabled = !!run.no_days;
  $("over-days-note").textContent = run.no_days ? `Not possible, as ${run.no_days}.` : "Users can come back to make up lost time.";
  $("by-session").disabled = !run.has_videos;
  $("by-session-note").textContent = run.has_videos
    ? "Shows what happens inside a session. Nobody makes up lost time."
    : "Not possible, as the log's rows are whole sessions, with no feed to play.";
  $(run.no_days && run.has_videos ? "by-session" : "over-days").checked = true;
  const first = FIRST_CHOICES.map((kind) => choices.get(kind)).find(({ policy }) => !whyUntestable(policy));
  if (first) first.box.checked = true;
  setOptions($("simulator"), run.simulators.map((name) => [name, name === "fast" ? "The fast one" : `The language model, ${name}`]));
  fill($("conditions"));
  adaptForm();
}

function policyChoice(kind, policy) {
  const box = make("input", { type: "checkbox", id: `policy-${kind}`, "aria-describedby": `does-${kind}` });
  const field = (label, attributes) =>
    make("label", {}, label, make("input", { required: true, "aria-label": `${label} of ${nameOf(policy)}`, "aria-describedby": `means-${kind}`, ...attributes }));
  const [min, max] = policy.limits;
  const fields = kind === "curfew"
    ? ["Start", "End"].map((label, n) => field(label, { type: "time", value: CURFEW[n] }))
    : policy.strength !== null && field("Strength", { type: "number", min, max, step: policy.whole ? 1 : "any", value: policy.strength });
  const strength = make("div", { class: "strength" }, fields && [fields, make("p", { class: "note", id: `means-${kind}` }, policy.strength_means)]);
  const does = /[A-Z]{2}/.test(policy.label) ? `${policy.does} Known as ${policy.label}.` : policy.does;
  const row = make(
    "div", { class: "choice" },
    box, make("label", { for: box.id }, nameOf(policy)), make("p", { class: "note", id: `does-${kind}` }, does), strength,
  );
  return { kind, policy, row, box, strength, inputs: [...strength.querySelectorAll("input")] };
}

/** Show only what applies to the choices so far, and say why the rest cannot be tested. */
function adaptForm() {
  for (const { policy, row, box, strength, inputs } of choices.values()) {
    row.hidden = !!whyUntestable(policy);
    strength.hidden = !(box.checked && inputs.length);
  }
  const missing = [...choices.values()].map(({ policy }) => policy).filter(whyUntestable);
  fill($("untestable"), [...Map.groupBy(missing, whyUntestable)].map(([reason, policies]) =>
    make("p", { class: "note" }, make("strong", {}, `Cannot be tested, as ${reason.replace(/^its /, "the log's ").replace(/^it /, "the log ")}: `), policies.map((policy) => nameOf(policy)).join(" · "))));
  for (const id of ["limits", "feeds"]) $(id).parentElement.hidden = !$(id).querySelector(".choice:not([hidden])");
  for (const node of $("builder").querySelectorAll(".of-days")) node.hidden = !isOverDays() || !!run.no_days;
  $("together").parentElement.hidden ||= chosen().length < 2;
  const isIdle = missing.length === choices.size;
  partNamed("group").hidden = $("compare").parentElement.hidden = isIdle;
  $("simulation").hidden = isIdle || !playsSessions();
  $("simulator").parentElement.hidden = run.simulators.length < 2;
  const hasColumns = Object.keys(run.profile).length > 0;
  $("add-condition").hidden = !hasColumns;
  setText($("add-condition"), $("conditions").children.length ? "Add a condition" : "Choose a group");
  setText($("group-note"), $("conditions").children.length
    ? "The policies apply only to users who meet every condition. There must be 20 of them."
    : `The policies apply to everyone.${hasColumns ? "" : " The log says nothing about users by which to choose a group."}`);
  setText($("empty"), isIdle
    ? "No policy can be tested this way on this log. The form says why."
    : "Choose a policy and press Compare. Each scenario stays here, on one scale with the others, so that you can try another strength.");
}

function addCondition({ column: first, sign: firstSign, value: firstValue } = {}) {
  const column = make("select", { "aria-label": "Group by" }), sign = make("select", { "aria-label": "Comparison" });
  const values = make("datalist", { id: `values-${randomKey()}` });
  const value = make("input", { "aria-label": "Value", list: values.id, required: true, step: "any", maxlength: 256 });
  setOptions(column, Object.keys(run.profile).map((name) => [name]));
  column.onchange = () => {
    const { numeric, values: common } = run.profile[column.value];
    setOptions(sign, Object.entries(SIGNS).slice(numeric ? 0 : -2));
    sign.selectedIndex = 0;
    fill(values, common.map((text) => new Option(text)));
    Object.assign(value, { type: numeric ? "number" : "text", value: common[0] ?? (column.value === "age" ? 18 : "") });
  };
  column.value = [first, "age"].find((name) => Object.hasOwn(run.profile, name)) ?? column.value;
  column.onchange();
  if (column.value === first) [sign.value, value.value] = [firstSign, firstValue];
  const remove = () => {
    row.remove();
    adaptForm();
    $("add-condition").focus();
  };
  const row = make(
    "div", { class: "condition" },
    column, sign, value, values, make("button", { type: "button", class: "plain", onclick: remove, "aria-label": "Remove the condition" }, "Remove"),
  );
  $("conditions").append(row);
  adaptForm();
  return column;
}

/** The form's question, or null after showing what is wrong with it. */
function readQuestion() {
  clearMistake();
  const policies = chosen(), isJoined = isOverDays() && $("together").checked && policies.length > 1;
  if (!policies.length) return showMistake(fieldNamed("policies"), "Choose at least one policy.");
  const invalid = [...$("builder").querySelectorAll("input, select")].find((field) => field.checkVisibility() && !field.validity.valid);
  if (invalid) return showMistake(invalid, invalid.validationMessage);
  const curfew = policies.find(({ kind }) => kind === "curfew")?.inputs;
  if (curfew && curfew[0].value === curfew[1].value) return showMistake(curfew[1], "Give an end that differs from the start.");
  if (isJoined && policies.filter(({ policy }) => policy.changes_feed).length > 1) {
    return showMistake($("together"), "Only one change to the feed can be in force at a time. Keep one, or compare them apart.");
  }
  const typed = policies.map(({ kind, inputs }) =>
    [kind, inputs.map((input) => (kind === "curfew" ? input.value : input.valueAsNumber)).join("-")].filter(Boolean).join(":"));
  const question = { policies: isJoined ? [typed.join("+")] : typed };
  const group = [...$("conditions").children].map((row) => [...row.querySelectorAll("select, input")].map((field) => field.value.trim()).join(""));
  if (group.length) question.group = group;
  if (isOverDays()) question.days = $("days").valueAsNumber;
  if (isOverDays() && $("compliance").value) question.compliance = $("compliance").valueAsNumber / 100;
  if (playsSessions()) Object.assign(question, { simulator: $("simulator").value, held_out: $("held-out").valueAsNumber });
  return question;
}

/** Put a question back into the form, as far as this run offers its parts. */
function writeQuestion({ policies, group = [], days, compliance, simulator, held_out }) {
  clearMistake();
  const kind = $(days ? "over-days" : "by-session");
  if (!kind.disabled) kind.checked = true;
  for (const { box } of choices.values()) box.checked = false;
  for (const { kind, values } of policies.flatMap(splitPolicy).filter(({ kind }) => choices.has(kind))) {
    const { box, inputs } = choices.get(kind);
    box.checked = true;
    inputs.forEach((input, n) => (input.value = values[n] ?? input.defaultValue));
  }
  $("together").checked = policies.some((typed) => splitPolicy(typed).length > 1);
  if (days) $("days").value = days;
  $("compliance").value = compliance === undefined ? "" : percent(compliance);
  if (run.simulators.includes(simulator)) $("simulator").value = simulator;
  if (held_out) $("held-out").value = held_out;
  fill($("conditions"));
  if (Object.keys(run.profile).length) group.map(splitCondition).filter(Boolean).forEach((parts) => addCondition(parts));
  adaptForm();
}

const percent = (share) => Number((100 * share).toPrecision(10));
const partNamed = (name) => $("builder").querySelector(`[data-field="${name}"]`);

/** The first control for a field of the request, or else the first of the form. */
function fieldNamed(name) {
  const controls = (part) => [...(part?.querySelectorAll(":is(input, select, button):enabled") ?? [])];
  return [...controls(partNamed(name)), ...controls($("builder"))].find((control) => control.checkVisibility());
}

/** A refusal in the form's own words, and the field of the request that it is about. */
function explained(detail) {
  const [, field, cause] = detail.match(/^(?:body\.)?(\w+)\S*: (.*)$/s) ?? [];
  const label = field && partNamed(field)?.querySelector("legend, label").textContent;
  return label ? { field, message: `${label}: ${capitalised(cause)}` } : { message: detail };
}

function showMistake(control, message) {
  const note = make("p", { id: "mistake", class: "error", role: "alert" }, message);
  control.closest(".strength, .condition, .choice, .field, .submit, fieldset").after(note);
  control.setAttribute("aria-invalid", "true");
  control.setAttribute("aria-errormessage", note.id);
  control.focus();
  note.scrollIntoView({ block: "center" });
  return null;
}

function clearMistake() {
  $("mistake")?.remove();
  for (const control of $("builder").querySelectorAll("[aria-invalid]")) {
    control.removeAttribute("aria-invalid");
    control.removeAttribute("aria-errormessage");
  }
}

$("builder").onchange = adaptForm;
$("builder").oninput = clearMistake;
$("add-condition").onclick = () => addCondition().focus();
