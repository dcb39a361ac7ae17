// The address holds the scenarios, after the #, so a reload, Back and a colleague's browser all show the same ones.

const MOST_SCENARIOS = 20, RUN_CHECK_SECONDS = 15;
/** Those of the address, in its order. */
let scenarios = [];
/** Every scenario that this page has held, by its text, so that Back need not ask again. */
const known = new Map();

function linkTo(chosen) {
  const fields = new URLSearchParams(chosen.map(({ text }) => ["scenario", text]));
  for (const kind of KINDS) {
    const outcome = $(`outcome-${kind}`), among = $(`among-${kind}`);
    if (outcome.selectedIndex > 0) fields.set(outcome.id, outcome.value);
    if (among.value) fields.set(among.id, among.value);
  }
  return `${location.origin}${location.pathname}${fields.size ? `#${fields}` : ""}`;
}

function readAddress() {
  const fields = new URLSearchParams(location.hash.slice(1)), parsed = fields.getAll("scenario").map(Scenario.parse);
  for (const scenario of present(parsed)) known.set(scenario.text, known.get(scenario.text) ?? scenario);
  scenarios = [...new Set(present(parsed).map(({ text }) => known.get(text)))].slice(0, MOST_SCENARIOS);
  setText($("link-error"), parsed.includes(null) ? "Part of this link is cut off or damaged, so a scenario is missing. Ask for the link again." : "");
  for (const kind of KINDS) {
    const outcome = $(`outcome-${kind}`);
    outcome.value = fields.get(outcome.id);
    if (outcome.selectedIndex < 0) outcome.selectedIndex = 0;
  }
  for (const link of $("results").querySelectorAll(".link")) link.remove();
  showScenarios();
  for (const scenario of scenarios) scenario.follow();
}

/** The other group that the address names. It can be chosen only once a result has it. */
const wantedGroup = (kind) => new URLSearchParams(location.hash.slice(1)).get(`among-${kind}`) ?? "";

function goTo(chosen, focused) {
  for (const scenario of chosen) known.set(scenario.text, scenario);
  history.pushState(null, "", linkTo(chosen));
  readAddress();
  if (focused) focusOn(focused);
  else $("results-title").focus();
}

function focusOn({ card }) {
  card.title.focus({ preventScroll: true });
  card.node.scrollIntoView({ block: "center" });
}

const newScenario = (question) => new Scenario({ run: run.run, key: randomKey(), ...question });

function askAgain(scenario) {
  const fresh = newScenario(scenario.question);
  goTo(scenarios.map((other) => (other === scenario ? fresh : other)), fresh);
}

function cancelScenario(scenario) {
  scenario.cancel();
  scenario.card.again.focus();
}

function removeScenario(scenario) {
  scenario.cancel();
  goTo(scenarios.filter((other) => other !== scenario));
}

function editScenario({ question, state, field, message }) {
  writeQuestion(question);
  if (state === "failed" && field) showMistake(fieldNamed(field), message);
  else $("builder-title").focus();
}

async function showLink(place, chosen) {
  const field = make("input", { readonly: true, value: linkTo(chosen), "aria-label": "Link" }), note = make("p", { class: "note", role: "status" });
  fill(place, make("div", { class: "link" }, field, note));
  field.focus();
  field.select();
  // Without TLS a page has no clipboard, unless it is on this machine.
  const isCopied = await navigator.clipboard?.writeText(field.value).then(() => true, () => false);
  note.textContent = `${isCopied ? "Copied" : "Copy this link"}. It holds the question and the run's version, and no figure or token.`;
}

/** Ask which run is being served, and show it if that is news. */
async function refreshRun() {
  let served;
  try {
    served = await call("v1/run");
  } catch (error) {
    setText($("connection"), `${error.message} The page keeps trying.`);
    return;
  }
  setText($("connection"), "");
  if (JSON.stringify(served) === JSON.stringify(run)) return;
  const before = run;
  run = served;
  showFindings(run);
  if (before?.run !== run.run) {
    setUpForm();
    for (const kind of KINDS) setOptions($(`outcome-${kind}`), Object.entries(outcomesOf(run, kind)).map(([name, { label }]) => [name, label]));
    if (before) $("run-changed").textContent = `The run has changed while this page was open. It was: ${runTitle(before)}. These findings are the new run's.`;
  }
  $("content").hidden = $("jump").hidden = false;
  readAddress();
  if (!before) (scenarios.length || $("link-error").textContent ? $("results-title") : $("headline")).focus();
}

$("builder").onsubmit = (event) => {
  event.preventDefault();
  const question = readQuestion();
  if (!question) return;
  const twin = scenarios.find((other) => other.isOfThisRun && JSON.stringify(other.question) === JSON.stringify(question));
  if (twin && (twin.isOpen || twin.answer)) focusOn(twin);
  else if (twin) askAgain(twin);
  else if (scenarios.length >= MOST_SCENARIOS) showMistake($("compare"), `The page holds ${MOST_SCENARIOS} scenarios at most. Remove one first.`);
  else {
    const scenario = newScenario(question);
    goTo([...scenarios, scenario], scenario);
  }
};
for (const list of $("results").querySelectorAll("select")) {
  list.onchange = () => {
    history.replaceState(null, "", linkTo(scenarios));
    readAddress();
  };
}
$("jump").onclick = () => $("builder-title").focus();
$("share-all").onclick = () => showLink($("link-all"), scenarios);
$("download-all").onclick = () => download(scenarios.filter(hasFigures));
addEventListener("popstate", () => run && readAddress());
addEventListener("online", refreshRun);
addEventListener("focus", refreshRun);

(async () => {
  for (;;) {
    if (!document.hidden || !run) await refreshRun();
    await pause($("connection").textContent ? RETRY_SECONDS : RUN_CHECK_SECONDS);
  }
})();
