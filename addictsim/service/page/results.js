// Scenarios side by side: a card for each, with its question and its run, and one scale for all of a kind.

const KINDS = ["days", "sessions"];
const ENDS = ["mean", "low", "high"];
const kindOf = (scenario) => (scenario.question.days ? "days" : "sessions");
const outcomesOf = (source, kind) => (kind === "days" ? source.day_outcomes : source.outcomes);
const isShare = (outcome) => outcome.spec.endsWith("%");
const hasFigures = (scenario) => scenario.state === "done" && scenario.isOfThisRun;
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function groupWords(conditions) {
  const words = (text, parts = splitCondition(text)) => (parts ? `${parts.column} ${SIGNS[parts.sign]} ${parts.value}` : text);
  return `users whose ${conditions.map((text) => words(text)).join(" and ")}`;
}

function policyWords(typed) {
  const words = ({ kind, values }) => (Object.hasOwn(run.policies, kind) ? nameOf(run.policies[kind], values) : kind);
  return splitPolicy(typed).map(words).join(" + ");
}

function questionWords({ group, days, compliance, simulator, held_out }) {
  return present([
    days ? `Over ${counted(days, "day")}` : "In single sessions",
    `applied to ${group?.length ? groupWords(group) : "everyone"}`,
    compliance !== undefined && `if ${percent(compliance)}% keep to it`,
    held_out && `on up to ${counted(held_out, "session")}`,
    simulator && simulator !== "fast" && `by ${simulator}`,
  ]).join(", ");
}

function audienceWords(scenario, { group }) {
  if (group === null) return "Everyone";
  return capitalised(group === scenario.answer.group ? groupWords(scenario.question.group) : group);
}

/** An estimate and its range, to two digits of that range's width: more would be noise. Shares are in percent. */
function spell(interval, outcome, plus = "") {
  const values = ENDS.map((end) => interval[end] * (isShare(outcome) ? 100 : 1));
  const digits = Math.min(Math.max(1 - Math.floor(Math.log10(values[2] - values[1] || 10)), 0), 4);
  const [mean, low, high] = values.map((value) => {
    const size = Math.abs(value).toFixed(digits);
    return (Number(size) === 0 ? "" : value < 0 ? "−" : plus) + size;
  });
  return { mean, range: low === high ? "" : `(${low} to ${high})` };
}

const levelWords = (level, outcome) => (level ? spell(level, outcome).mean + (isShare(outcome) ? "%" : "") : "Not measured");

function changeWords(change, outcome) {
  if (!change) return "Not measured";
  const { mean, range } = spell(change, outcome, "+");
  return [`${mean}${isShare(outcome) ? " points" : ""} `, make("span", { class: "range" }, range)];
}

function verdictWords({ before, change, verdict, no_verdict }, outcome) {
  if (!verdict) return no_verdict;
  const share = Math.abs((100 * change.mean) / before.mean), isClear = ["lower", "higher"].includes(verdict);
  const size = isClear && !isShare(outcome) && before.mean ? `${share < 1 ? "Under 1" : share.toFixed(0)}% ` : "";
  return `${capitalised(size + verdict)} ${isClear ? "than" : "from"} ${levelWords(before, outcome)}`;
}

/** The elements of a scenario that stay, so that an update moves no focus and closes nothing. */
function cardOf(scenario) {
  if (scenario.card) return scenario.card;
  const button = (label, action) => make("button", { type: "button", class: "plain", onclick: () => action(scenario) }, label);
  const card = {
    title: make("h4", { tabindex: -1 }),
    question: make("p", { class: "question" }),
    source: make("p", { class: "note source" }),
    state: make("p", { role: "status" }),
    error: make("p", { role: "alert", class: "error" }),
    progress: make("progress", { "aria-label": "Progress" }),
    figures: make("div"),
    more: make("div"),
    link: make("div"),
    cancel: button("Cancel", cancelScenario),
    again: button("Run again", askAgain),
    share: button("Link", () => showLink(card.link, [scenario])),
    download: button("Download", () => download([scenario])),
  };
  card.details = folded("All outcomes, and what they assume", card.more);
  const actions = [card.cancel, card.again, button("Copy to the form", editScenario), card.share, card.download, button("Remove", removeScenario)];
  card.node = make(
    "article", { class: "scenario" },
    card.title, card.question, card.source, card.state, card.error, card.progress, card.figures, card.details,
    make("div", { class: "actions" }, actions), card.link,
  );
  return (scenario.card = card);
}

function showState(scenario) {
  const card = cardOf(scenario), { state, message, isOfThisRun } = scenario, isWorking = scenario.isOpen && isOfThisRun;
  const states = { queued: "Waiting for its turn.", running: "Running.", cancelled: "Cancelled, so there is no result.", done: "Done." };
  const changed = `The run has changed. This scenario was put to run ${scenario.version}, and the service now serves run ${run.run}, `
    + "whose answer may differ. So no figures are shown.";
  setText(card.state, isOfThisRun && state !== "failed" ? message || states[state] : "");
  setText(card.error, !isOfThisRun ? changed : state === "failed" ? `No result. ${message}` : "");
  card.state.classList.toggle("unseen", hasFigures(scenario));
  card.progress.hidden = card.cancel.hidden = !isWorking;
  if (scenario.progress) card.progress.value = scenario.progress;
  card.again.hidden = isWorking || hasFigures(scenario);
  setText(card.again, isOfThisRun ? "Run again" : "Ask the current run");
  card.download.hidden = !scenario.answer;
  card.details.hidden = !hasFigures(scenario);
}

function showScenarios() {
  $("empty").hidden = scenarios.length > 0;
  $("share-all").hidden = !scenarios.length;
  $("download-all").hidden = !scenarios.some(hasFigures);
  for (const kind of KINDS) {
    const own = scenarios.filter((scenario) => kindOf(scenario) === kind), done = own.filter(hasFigures);
    $(`of-${kind}`).hidden = !own.length;
    $(`view-${kind}`).hidden = !done.length;
    const others = new Set(done.flatMap(({ answer }) => answer.effects.map(({ group }) => group).filter((name) => name && name !== answer.group)));
    setOptions($(`among-${kind}`), [["", "No other group"], ...[...others].map((name) => [name, capitalised(name)])]);
    $(`among-${kind}`).value = others.has(wantedGroup(kind)) ? wantedGroup(kind) : "";
    $(`among-${kind}`).parentElement.hidden = !others.size;
    const name = $(`outcome-${kind}`).value, outcome = outcomesOf(run, kind)[name];
    $(`meaning-${kind}`).textContent = `${outcome.meaning} A dot is the change, and its line the range in which the true change very likely lies (95%).`;
    const shown = ({ answer }) => {
      const groups = [answer.group, null, $(`among-${kind}`).value];
      return answer.effects.filter(({ group }) => groups.includes(group)).sort((a, b) => groups.indexOf(a.group) - groups.indexOf(b.group));
    };
    const scale = scaleOf(done.flatMap(shown).map(({ outcomes }) => outcomes[name].change), outcome);
    for (const scenario of own) {
      showCard(scenario);
      fill(scenario.card.figures, hasFigures(scenario) && chart(scenario, shown(scenario), name, outcome, scale));
    }
    // Moving an element would take the focus from it.
    const cards = $(`cards-${kind}`), nodes = own.map(({ card }) => card.node);
    for (const node of [...cards.children]) if (!nodes.includes(node)) node.remove();
    nodes.forEach((node, n) => cards.children[n] === node || cards.insertBefore(node, cards.children[n] ?? null));
  }
}

function showCard(scenario) {
  const card = cardOf(scenario), { question, answer } = scenario, source = scenario.isOfThisRun ? run : scenario.source;
  card.title.textContent = `${scenarios.indexOf(scenario) + 1}. ${question.policies.map(policyWords).join("; ")}`;
  card.question.textContent = questionWords(question);
  card.source.textContent = capitalised(source ? `${runTitle(source)} · seed ${source.seed}` : `run ${scenario.version}`);
  fill(card.more, hasFigures(scenario) && [list(answer.assumptions), answer.effects.filter(({ group }) => [null, answer.group].includes(group)).map((effect) => effectTable(scenario, effect))]);
  showState(scenario);
}

/** Round ticks that span zero and every range, and a value's place between the first and the last. */
function scaleOf(changes, outcome) {
  const factor = isShare(outcome) ? 100 : 1, ends = present(changes).flatMap(({ low, high }) => [low * factor, high * factor]);
  const low = Math.min(0, ...ends), high = Math.max(0, ...ends), rough = (high - low || 4) / 4, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((times) => times * power >= rough);
  const first = Math.floor(low / step) - (low === high), last = Math.ceil(high / step) + (low === high);
  const at = (value) => `${6 + (88 * ((value * factor) / step - first)) / (last - first)}%`;
  const ticks = Array.from({ length: last - first + 1 }, (_, n) => (first + n) * step).map((value) => ({
    x: at(value / factor),
    label: (value < 0 ? "−" : value ? "+" : "") + Math.abs(value).toLocaleString("en", { maximumSignificantDigits: 3 }),
  }));
  return { at, ticks };
}

// The drawings have no viewBox, so their text keeps its size on a phone. The figures beside them say the same.
function chart(scenario, effects, name, outcome, { at, ticks }) {
  const row = (effect) => {
    const figure = effect.outcomes[name], { change, verdict } = figure;
    const grid = ticks.map(({ x, label }) => make("line", { class: label === "0" ? "zero" : "grid", x1: x, x2: x, y1: 0, y2: "100%" }));
    const marks = change && [
      make("line", { class: "interval", x1: at(change.low), x2: at(change.high), y1: "50%", y2: "50%" }),
      make("circle", { cx: at(change.mean), cy: "50%", r: 5.5 }),
    ];
    return make(
      "div", { class: `effect ${["lower", "higher"].includes(verdict) ? verdict : ""}` },
      make("p", { class: "whom" }, audienceWords(scenario, effect), make("span", { class: "note" }, counted(effect.users, "user"))),
      make("div", { class: "plot" }, make("svg", { "aria-hidden": "true" }, grid, marks)),
      make("p", { class: "change" }, make("strong", {}, changeWords(change, outcome)), make("span", { class: "note" }, verdictWords(figure, outcome))),
    );
  };
  const byPolicy = scenario.question.policies.map((typed) => [typed, effects.filter(({ policy }) => policy === typed)]);
  const axis = make(
    "div", { class: "axis" },
    make("svg", { "aria-hidden": "true" }, ticks.map(({ x, label }) => make("text", { x, y: 14 }, label))),
    make("p", { class: "note" }, `Change in ${outcome.label.toLowerCase()}${isShare(outcome) ? ", in percentage points" : ""}`),
  );
  return [
    byPolicy.map(([typed, own]) => own.length > 0 && [byPolicy.length > 1 && make("h5", {}, policyWords(typed)), own.map(row)]),
    effects.length > 0 && axis,
    scenario.answer.warnings.map((text) => make("p", { class: "warning" }, text)),
  ];
}

function effectTable(scenario, effect) {
  const { policy, users, outcomes, sessions_changed: changed, parts } = effect, kinds = outcomesOf(run, kindOf(scenario));
  const rows = Object.entries(outcomes).map(([name, { before, change, no_verdict }]) => [
    kinds[name].label, levelWords(before, kinds[name]), [changeWords(change, kinds[name]), no_verdict && make("span", { class: "note" }, no_verdict)],
  ]);
  const causes = { cut: "the policy itself", rebound: "coming back sooner", habit: "habit" };
  const partRows = Object.entries(parts ?? {}).map(([cause, change]) => [`… of which ${causes[cause]}`, "", changeWords(change, kinds.minutes_per_day)]);
  const share = changed !== null && ` It changes ${changed > 0 && changed < 0.01 ? "under 1" : (100 * changed).toFixed(0)}% of their sessions.`;
  const caption = `${policyWords(policy)}. ${audienceWords(scenario, effect)}: ${counted(users, "user")}.${share || ""}`;
  return table(caption, ["Outcome", "With no policy", "Change (range)"], rows.toSpliced(1, 0, ...partRows));
}

/** One CSV for these scenarios. Each row has its question and its run, and a group only as the service named it. */
function download(chosen) {
  const rows = chosen.flatMap((scenario) => {
    const { question, answer, source } = scenario, kinds = outcomesOf(source, kindOf(scenario));
    return answer.effects.flatMap((effect) => Object.entries(effect.outcomes).map(([name, figure]) => {
      const scaled = (part) => Object.fromEntries(ENDS.map((end) => [
        end === "mean" ? part : `${part}_${end}`, figure[part] && figure[part][end] * (isShare(kinds[name]) ? 100 : 1),
      ]));
      return {
        scenario: scenarios.indexOf(scenario) + 1, policy: effect.policy, policy_name: effect.name, applies_to: answer.group ?? "everyone",
        effect_on: effect.group ?? "everyone", users: effect.users, outcome: name,
        unit: isShare(kinds[name]) ? "percent; the change in percentage points" : kinds[name].unit,
        ...scaled("before"), ...scaled("level"), ...scaled("change"), verdict: figure.verdict, why_no_verdict: figure.no_verdict,
        days: question.days, compliance: question.compliance, simulator: question.simulator, held_out: question.held_out,
        run: answer.run, seed: answer.seed, synthetic: source.synthetic, log: [...source.findings.marks, source.findings.scope].join(" · "),
        cautions: [...answer.warnings, ...answer.assumptions].join(" "),
      };
    }));
  });
  // An apostrophe keeps a spreadsheet from running text as a formula.
  const cell = (value) => (typeof value === "string" ? `"${value.replace(/^(?='*(\s*[=+\-@＝＋－＠]|[\t\r]))/, "'").replaceAll('"', '""')}"` : value ?? "");
  const lines = [Object.keys(rows[0] ?? {}), ...rows.map((row) => Object.values(row).map(cell))].map((cells) => `${cells.join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  make("a", { href, download: `scenarios-${chosen[0].version}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
