"use strict";
// Text from the server reaches the page only as text nodes. The token stays in this variable.
let token = "", run, study, answer, asked;
const $ = (id) => document.getElementById(id);
const FIRST_CHOICE = ["nfm", "mmr", "cap", "limit"];

function make(tag, attributes = {}, ...children) {
  const drawn = ["g", "line", "circle", "text"].includes(tag);
  const node = drawn ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const fill = (list, pairs) => list.replaceChildren(...pairs.map(([value, label]) => new Option(label ?? value, value)));
const pause = (seconds) => new Promise((resume) => setTimeout(resume, 1000 * seconds));

async function call(path, method = "GET", body) {
  const headers = { "Content-Type": "application/json", "Idempotency-Key": String(Math.random()) };
  if (token) headers.Authorization = `Bearer ${token}`;
  for (let attempt = 0; ; attempt++) {
    const response = await fetch(path, { method, headers, body: JSON.stringify(body) });
    if (response.ok) return path === "docs" ? response.text() : response.json();
    if ((response.status === 429 || response.status >= 500) && attempt < 3) await pause(1);
    else {
      $("login").hidden = response.status !== 401;
      const refusal = await response.json().catch(() => ({ detail: "The service is busy. Try again shortly." }));
      throw new Error(response.status === 401 ? (token ? "That is not the service's token." : "") : refusal.detail);
    }
  }
}

const guarded = (action) => async (event) => {
  event?.preventDefault();
  $("error").hidden = true;
  await action().catch((error) => Object.assign($("error"), { textContent: error.message, hidden: !error.message }));
};

async function connect() {
  token = $("token").value.trim();
  run = await call("v1/run");
  $("about").textContent = `${run.users.toLocaleString("en")} users · ${run.videos.toLocaleString("en")} videos · run ${run.run}`;
  const policies = Object.entries(run.policies).filter(([name]) => name !== "logged");
  $("policies").replaceChildren($("policies").firstChild, ...policies.map(policyRow));
  fill($("column"), [["", "Everyone"], ...Object.keys(run.profile).map((name) => [name])]);
  fill($("simulator"), run.simulators.map((name) => [name]));
  fill($("outcome"), Object.entries(run.outcomes).map(([name, { label }]) => [name, label]));
  chooseColumn();
  $("synthetic").hidden = !run.synthetic;
  $("login").hidden = true;
  $("switch").hidden = document.querySelector("main").hidden = false;
}

function policyRow([name, policy]) {
  const box = make("input", { type: "checkbox", value: name }), label = policy.label.replace("{}", "…");
  Object.assign(box, { disabled: !!policy.untestable, checked: !policy.untestable && FIRST_CHOICE.includes(name) });
  const row = make("div", { class: "policy" }, make("label", {}, box, label));
  if (policy.untestable) row.title = `This log cannot test it: ${policy.untestable}.`;
  if (policy.strength !== null) {
    const [min, max] = policy.limits, step = policy.whole ? 1 : "any";
    const strength = make("input", { type: "number", min, max, step, value: policy.strength, required: "", "aria-label": `Strength of ${name}` });
    (box.onchange = () => (strength.disabled = !box.checked))();
    row.append(strength);
  }
  return row;
}

function chooseColumn() {
  const name = $("column").value, column = name && run.profile[name];
  $("sign").hidden = $("value").hidden = $("value").disabled = !column;
  if (!column) return;
  fill($("sign"), [...(column.numeric ? [["<"], ["<=", "≤"], [">"], [">=", "≥"]] : []), ["="], ["!=", "≠"]]);
  fill($("values"), column.values.map((value) => [value]));
  Object.assign($("value"), { type: column.numeric ? "number" : "text", required: true });
  $("value").value = column.values[0] ?? (name === "age" ? 18 : "");
}

async function compare() {
  const policies = [...document.querySelectorAll(".policy :checked")].map((box) => {
    const strength = box.closest(".policy").querySelector("[type=number]");
    return strength ? `${box.value}:${strength.value}` : box.value;
  });
  if (!policies.length) throw new Error("Choose at least one policy.");
  const group = $("column").value ? $("column").value + $("sign").value + $("value").value : null;
  const request = { policies, group, simulator: $("simulator").value, held_out: Number($("sessions").value) };
  working(true);
  try {
    study = await call("v1/studies", "POST", request);
    $("cancel").hidden = false;
    while (["queued", "running"].includes(study.state)) {
      if (study.progress) $("progress").value = study.progress;
      await pause(0.4);
      study = await call(`v1/studies/${study.id}`);
    }
    if (study.state === "failed") throw new Error(study.error);
    if (study.state === "cancelled") return;
    [answer, asked] = [await call(`v1/studies/${study.id}/result`), request];
    const groups = Object.keys(answer.policies[answer.baseline].groups);
    fill($("among"), [["", "Everyone"], ...groups.map((name) => [name])]);
    $("among").value = groups.includes(group) ? group : "";
    show();
  } finally {
    working(false);
  }
}

function working(busy) {
  $("compare").disabled = busy;
  $("progress").hidden = !busy;
  $("progress").removeAttribute("value");
  $("cancel").hidden = true;
  if (busy) $("result").classList.add("stale");
}

function show() {
  const { label, unit, spec } = run.outcomes[$("outcome").value], among = $("among").value;
  const outcome = { label, ...(spec.endsWith("%") ? { scale: 100, unit: "%", step: "percentage points" } : { scale: 1, unit: "", step: unit }) };
  const scaled = (interval) => interval && ["mean", "low", "high"].map((end) => interval[end] * outcome.scale);
  const all = Object.entries(answer.policies).map(([name, policy]) => {
    const figures = among ? policy.groups[among] : policy, estimate = figures?.[$("outcome").value];
    return { name, policy, figures, level: scaled(estimate), change: scaled(estimate?.change) };
  });
  const base = all.find((row) => row.name === answer.baseline), rows = all.filter((row) => row !== base);
  for (const row of rows) row.side = row.change?.[2] < 0 ? "lower" : row.change?.[1] > 0 ? "higher" : "unclear";
  const level = (row) => spell(row.level, "", outcome.unit);
  $("headline").textContent = `${outcome.label}: change from the logged order${among && `, among ${among}`}`;
  $("baseline").textContent = `${base.policy.label}: ${level(base)}, over ${base.figures.sessions.toLocaleString("en")} sessions of `
    + `${base.figures.users.toLocaleString("en")} users. Policies apply to ${asked.group ?? "everyone"}.`;
  chart(rows, outcome);
  const heads = ["Policy", `Change, ${outcome.step}`, "Verdict", "Level", "Changed, of all sessions"];
  $("figures").replaceChildren(make("tr", {}, ...heads.map((text) => make("th", {}, text))), ...rows.map((row) => {
    const verdict = !row.policy.sessions_changed ? "unchanged" : row.side === "unclear" ? "no clear change" : row.side;
    const cells = [row.policy.label, spell(row.change, "+"), verdict, level(row), `${Math.round(100 * row.policy.sessions_changed)}%`];
    return make("tr", {}, ...cells.map((text, n) => make("td", n === 2 ? { class: row.side } : {}, text)));
  }));
  $("warnings").replaceChildren(...answer.warnings.map((text) => make("p", { class: "warning" }, text)));
  const notes = [
    `Bars and brackets are 95% intervals from the ${answer.simulator} simulator of run ${answer.run}.`
      + (answer.members > 1 ? "" : " They leave out the model's own uncertainty."),
    ...new Set(rows.map((row) => row.policy.assumption).filter(Boolean)),
    ...Object.entries(answer.untestable).map(([name, reason]) => `This log cannot test ${name}: ${reason}.`),
    ...Object.entries(answer.withheld).map(([name, reason]) => `This log cannot give ${name}: ${reason}.`),
  ];
  $("notes").replaceChildren(...notes.map((text) => make("li", {}, text)));
  $("empty").hidden = true;
  $("result").hidden = false;
  $("result").classList.remove("stale");
}

function spell(interval, plus = "", unit = "") {
  if (!interval) return "not available";
  // Two digits of the interval's width: more would be noise.
  const digits = Math.min(Math.max(1 - Math.floor(Math.log10(interval[2] - interval[1] || 1)), 0), 4);
  const [mean, low, high] = interval.map((value) => (value < 0 ? "−" : value > 0 ? plus : "") + Math.abs(value).toFixed(digits));
  return `${mean}${unit} (${low} to ${high})`;
}

function chart(rows, outcome) {
  const [left, right, width, pitch] = [220, 750, 780, 38], bottom = pitch * rows.length;
  const ends = rows.flatMap((row) => row.change ?? []), low = Math.min(0, ...ends), high = Math.max(0, ...ends);
  const rough = (high - low || 1) / 6, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.floor(low / step - 0.01), last = Math.ceil(high / step + 0.01);
  const x = (value) => left + ((value / step - first) / (last - first)) * (right - left), marks = [];
  for (let n = first; n <= last; n++) {
    const at = x(n * step), label = (n < 0 ? "−" : n ? "+" : "") + Number(Math.abs(n * step).toPrecision(3));
    marks.push(make("line", { class: n ? "grid" : "zero", x1: at, x2: at, y1: 0, y2: bottom }));
    marks.push(make("text", { class: "tick", x: at, y: bottom + 14 }, label));
  }
  marks.push(make("text", { class: "tick", x: (left + right) / 2, y: bottom + 36 }, `Change in ${outcome.step}`));
  rows.forEach(({ policy, change, side }, n) => {
    const y = pitch * (n + 0.5);
    marks.push(make("text", { class: "name", x: left - 14, y }, policy.label));
    if (!change) return;
    const bar = make("line", { class: "interval", x1: x(change[1]), x2: x(change[2]), y1: y, y2: y });
    marks.push(make("g", { class: side }, bar, make("circle", { cx: x(change[0]), cy: y, r: 5.5 })));
  });
  $("chart").setAttribute("viewBox", `0 0 ${width} ${bottom + 48}`);
  $("chart").replaceChildren(...marks);
}

async function switchView() {
  // A browser cannot send the token when it follows a link, so the reference is fetched and shown here.
  const reading = $("manual").hidden;
  if (reading) $("manual").replaceChildren(new DOMParser().parseFromString(await call("docs"), "text/html").getElementById("reference"));
  $("manual").hidden = !reading;
  document.querySelector("main").hidden = reading;
  $("switch").textContent = reading ? "Back to the comparison" : "API reference";
}

$("login").onsubmit = guarded(connect);
$("choices").onsubmit = guarded(compare);
$("cancel").onclick = guarded(() => call(`v1/studies/${study.id}`, "DELETE"));
$("switch").onclick = guarded(switchView);
$("column").onchange = chooseColumn;
$("outcome").onchange = $("among").onchange = show;
guarded(connect)();
