// The run's name, and the first page of its report.

const runTitle = (run) => [...run.findings.marks, `run ${run.run}`].join(" · ");

function showFindings(run) {
  const { marks, headline, scope, alerts, findings, ranking, next_step, requests, certainty_rule } = run.findings;
  document.title = [...marks, "AddictSim"].join(" · ");
  fill($("marks"), marks.map((text) => make("strong", { class: "mark" }, text)));
  $("headline").textContent = headline;
  $("scope").textContent = `${scope} · run ${run.run}`;
  fill(
    $("findings"),
    alerts.map((text) => make("p", { class: "warning" }, text)),
    make("div", { class: "answers" }, findings.map(findingCard)),
    next_step && make("p", { class: "next" }, make("strong", {}, "Next step. "), next_step),
    ranking && folded(ranking.title, rankingTable(ranking), make("p", { class: "note" }, ranking.note)),
    requests.length > 0 && folded("What to ask the platform for", list(requests)),
    certainty_rule && folded("How confidence is judged", make("p", {}, certainty_rule)),
  );
}

const folded = (title, ...content) => make("details", {}, make("summary", {}, title), content);
const list = (texts) => make("ul", {}, texts.map((text) => make("li", {}, text)));

function findingCard({ question, answer, detail, certainty, basis }) {
  return make(
    "section", {},
    make("h2", {}, question),
    make("p", { class: "answer" }, answer),
    detail && make("p", {}, detail),
    (basis || certainty !== "Cannot tell") && make("p", { class: "note" }, make("strong", {}, `${certainty}. `), basis),
  );
}

function rankingTable({ benefit_heading, cost_heading, policies }) {
  const rows = policies.map(({ name, does, benefit_text, cost_text }) => [
    [name, make("span", { class: "note" }, does)], benefit_text, cost_text,
  ]);
  return table(null, ["Policy", benefit_heading, cost_heading], rows);
}

/** The first cell of each row is its heading. */
function table(caption, headings, rows) {
  const row = ([first, ...cells]) => make("tr", {}, make("th", { scope: "row" }, first), cells.map((cell) => make("td", {}, cell)));
  return make(
    "table", {},
    caption && make("caption", {}, caption),
    make("thead", {}, make("tr", {}, headings.map((text) => make("th", { scope: "col" }, text)))),
    make("tbody", {}, rows.map(row)),
  );
}
