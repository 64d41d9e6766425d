// The times behind one column of the grid: a table for each size of the chosen scenario.

const FACTS = { Compile: "Compile", "Per eval": "Per eval", Spread: "Spread", Error: "Gradient error", Memory: "Peak memory" };

function rankingRow(entry) {
  const { cell, number, total, rank, tied } = entry;
  const field = (text) => element("td", {}, text);
  const name = element("td", { className: "engine" }, entrantLink(cell.entrant));
  const row = element("tr", { tabIndex: 0 }, field(cell.status === "unverified" ? "?" : `${tied ? "=" : ""}${rank ?? ""}`), name);
  row.dataset.cell = number;
  if (total === null) {
    const reason = `${cell.status}: ${cell.facts.Reason ?? "no time was recorded"}`;
    row.append(element("td", { className: "reason", colSpan: 2 + Object.keys(FACTS).length }, reason));
  } else {
    const facts = Object.values(FACTS).map((fact) => cell.facts[fact] ?? MISSING);
    row.append(...[`${entry.estimated ? "~" : ""}${seconds(total)}`, ratio(entry.ratio), ...facts].map(field));
  }
  return row;
}

function rankingTable(ranking) {
  const heads = ["#", "Engine", "Total", "Ratio", ...Object.keys(FACTS)].map((text) =>
    element("th", { scope: "col", className: text === "Engine" ? "engine" : "" }, text),
  );
  const head = element("thead", {}, element("tr", {}, ...heads));
  const table = element("table", { className: "ranking" }, head, element("tbody", {}, ...ranking.map(rankingRow)));
  makeSortable(table);
  const restated = ranking.some((entry) => entry.rescaled) ? `, restated for ${counted(view.evals, "eval")}` : "";
  return [
    element("h3", {}, caption("size", ranking[0].cell.size) + restated),
    element("div", { className: "scroll" }, table),
    element("p", { className: "aside absent" }, ...untried(ranking)),
  ];
}

function drawRankings(rankings) {
  const fold = document.getElementById("rankings");
  const own = rankings.filter(([{ cell }]) => cell.scenario === view.scenario).sort((a, b) => a[0].cell.size - b[0].cell.size);
  const key = own.length
    ? "Choose a row for its samples and its command. ~ is estimated, = is a tie within noise, and ? is unverified."
    : "The run has no cells of this scenario for this choice of the controls.";
  fold.querySelector(".about").textContent = DATA.scenarios.find(({ name }) => name === view.scenario).about;
  fold.querySelector(".sizes").replaceChildren(element("p", { className: "aside" }, key), ...own.flatMap(rankingTable));
}
