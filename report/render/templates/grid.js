// The grid of engines by scenarios, by the rules of analysis/grid.py.

const UPRIGHT = 4; // more scenarios than this have their names on end

const isRanked = (ranking) => DATA.scenarios.some(({ name, ranked }) => ranked && name === ranking[0].cell.scenario);
const preferring = (items, wanted) => (items.some(wanted) ? items.filter(wanted) : items);

function spotOf(own) {
  const timed = own.filter(({ ratio }) => ratio !== null);
  const failures = own.map(({ cell }) => cell.status).filter((status) => status !== "ok");
  const fault = failures.find((status) => DATA.faults.includes(status));
  if (fault || !timed.length) return { text: fault ?? failures[0] ?? "·", ratio: null, fault };
  const ratio = Math.exp(timed.reduce((sum, entry) => sum + Math.log(entry.ratio), 0) / timed.length);
  const estimated = timed.some((entry) => entry !== entry.best && (entry.estimated || entry.best.estimated));
  return { text: brief(ratio) + (failures.length ? "*" : ""), ratio, estimated };
}

function spotCell({ text, ratio, estimated, fault }, properties = {}) {
  const className = fault ? "bad" : ratio === null ? "quiet" : ratio <= 1 ? "best" : "";
  const made = element("td", { className, ...properties }, estimated ? element("i", {}, text) : text);
  const strength = Math.max(1 - Math.log10(Math.max(ratio, 1)) / 2, 0);
  if (ratio !== null) made.style.background = `rgb(var(--fast) / ${0.6 * strength ** 2})`;
  return made;
}

function openRanking(scenario) {
  choose({ scenario });
  Object.assign(document.getElementById("rankings"), { open: true }).scrollIntoView();
}

function gridRow({ own, mean, graphs }, scenarios) {
  const spots = scenarios.map((scenario) => {
    const here = own.filter(({ cell }) => cell.scenario === scenario);
    const reason = here.map(({ cell }) => cell.facts.Reason).find(Boolean) ?? (here.length ? "" : "not tried");
    const title = `${DATA.entrants[own[0].cell.entrant].name} on ${scenario}${reason && `: ${reason}`}`;
    return spotCell(spotOf(here), { title, onclick: () => openRanking(scenario) });
  });
  const name = element("th", { className: "engine", scope: "row" }, entrantLink(own[0].cell.entrant));
  const summary = mean ? [spotCell(mean), element("td", { className: "quiet" }, whole(graphs))] : [];
  return element("tr", {}, name, ...summary, ...spots);
}

// Says what the marks that this table has mean.
function keyOf(table, severalSizes) {
  const texts = [...table.querySelectorAll("td")].map((cell) => cell.textContent);
  return [
    "Choose a scenario or a cell for its times.",
    severalSizes && "A cell is the geometric mean over the sizes that the engine ran.",
    table.querySelector("i") && "Italics are estimated from another number of evals.",
    texts.some((text) => text.endsWith("*")) && "* marks a failure at some size.",
    texts.includes("·") && `A dot was not tried, because ${DATA.whyUntried}.`,
    "The controls change only this grid and the rankings.",
  ].filter(Boolean).join(" ");
}

function drawGrid(rankings) {
  const graphs = preferring(preferring(rankings, isRanked), (ranking) => ranking.length > 1);
  const shown = graphs.flat().sort((a, b) => a.number - b.number);
  const scenarios = CHOICES.scenario.filter((name) => shown.some(({ cell }) => cell.scenario === name));
  const summed = scenarios.length > 1;
  const rows = groups(shown, ({ cell }) => cell.entrant).map((own) => {
    const timed = own.filter(({ ratio }) => ratio !== null);
    const group = own[0].cell.tensor ? "tensors" : 2 * own.length >= graphs.length ? "engines" : "occasional";
    const mean = timed.length ? spotOf(timed) : { text: MISSING, ratio: null };
    return { own, group, mean: summed && mean, order: mean.ratio, graphs: timed.length };
  });
  rows.sort((a, b) => compare(a.order, b.order, 1));

  const heads = [
    ...(summed ? ["mean", "graphs"] : []).map((text) => element("span", {}, text)),
    ...scenarios.map((name) => {
      const title = DATA.scenarios.find((scenario) => scenario.name === name).about;
      return element("button", { type: "button", title, onclick: () => openRanking(name) }, name);
    }),
  ];
  const head = element("tr", {}, element("th", { className: "engine" }), ...heads.map((one) => element("th", { scope: "col" }, one)));
  const bodies = DATA.groups.map(([group, heading]) => {
    const own = rows.filter((row) => row.group === group).map((row) => gridRow(row, scenarios));
    const title = element("th", { colSpan: heads.length + 1, scope: "rowgroup" }, element("span", {}, heading));
    return element("tbody", {}, ...(heading && own.length ? [element("tr", { className: "group" }, title)] : []), ...own);
  });
  const table = document.querySelector("#grid table");
  table.className = scenarios.length > UPRIGHT ? "many" : "";
  table.replaceChildren(element("thead", {}, head), ...bodies);
  const absent = shown.length ? untried(rankings.flat()) : ["The run has no cells for this choice of the controls."];
  document.querySelector("#grid .absent").replaceChildren(...absent);
  document.querySelector("#grid .marks").textContent = shown.length ? keyOf(table, graphs.length > scenarios.length) : "";
}
