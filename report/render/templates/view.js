// What the visitor has chosen to see, kept in the page's address, and the rankings that follow from it.

const ALL = "all";
const entries = DATA.cells.map((cell, number) => ({ cell, number })).filter(({ cell }) => cell.race !== null);
const valuesOf = (axis) => [...new Set(entries.map(({ cell }) => cell[axis]))];
const rising = (values) => values.sort((a, b) => a - b);
const CHOICES = {
  size: [ALL, ...rising(valuesOf("size"))],
  mode: valuesOf("mode"),
  dtype: valuesOf("dtype"),
  threads: rising(valuesOf("threads")),
  scenario: DATA.scenarios.map(({ name }) => name),
};
const view = { ...DATA.start, size: ALL };
const control = (name) => document.querySelector(`[name=${name}]`);

function caption(axis, value) {
  if (axis === "size") return value === ALL ? "all sizes" : counted(Number(value), "op");
  return axis === "mode" && MODES.has(value) ? `${value}: ${MODES.get(value)}` : value;
}

// Changes what is valid of `wanted`, and ignores the rest, since an address may hold anything.
function choose(wanted) {
  for (const [axis, values] of Object.entries(CHOICES)) if (values.includes(wanted[axis])) view[axis] = wanted[axis];
  if (wanted.evals >= 1 && wanted.evals <= 1e15) view.evals = Math.round(wanted.evals);
  for (const name of [...Object.keys(CHOICES), "evals", "slider"]) {
    const typing = control(name) === document.activeElement && !(name in CHOICES);
    if (!typing) control(name).value = name === "slider" ? Math.log10(view.evals) : view[name];
  }
  const rankings = rankingsInView();
  const rescaled = rankings.some((ranking) => ranking.some((entry) => entry.rescaled));
  document.querySelector(".caution").hidden = !(rescaled && view.mode === "batch" && view.evals < DATA.smallestBatch);
  drawGrid(rankings);
  drawRankings(rankings);
  clearTimeout(choose.timer);
  choose.timer = setTimeout(keepInAddress, 100); // browsers limit how often an address may change
}

function keepInAddress() {
  const address = new URL(location);
  for (const [name, value] of Object.entries(view)) {
    if (value === (DATA.start[name] ?? ALL)) address.searchParams.delete(name);
    else address.searchParams.set(name, value);
  }
  address.searchParams.sort();
  history.replaceState(null, "", address);
}

// The entries of each graph, in the order in which a table lists them.
function rankingsInView() {
  const chosen = ({ cell }) => ["mode", "dtype", "threads", "size"].every((axis) => [ALL, cell[axis]].includes(view[axis]));
  return groups(entries.filter(chosen), ({ cell }) => `${cell.race} ${cell.size}`).map(ranked);
}

// The rule of standings.py: only engines that passed are ranked, and a tie is measured from its fastest member.
function ranked(ranking) {
  for (const entry of ranking) {
    const { cell } = entry;
    const rescaled = cell.evals !== view.evals;
    const total = rescaled ? (cell.compile ?? NaN) + view.evals * (cell.eval ?? NaN) : cell.total;
    const estimated = cell.estimated || rescaled;
    Object.assign(entry, { total: total > 0 ? total : null, rescaled, estimated, rank: null, ratio: null, tied: false });
  }
  const passed = ranking.filter(({ cell, total }) => cell.status === "ok" && total);
  const engines = passed.filter(({ cell }) => !cell.tensor).sort((a, b) => a.total - b.total);
  let leader = null;
  engines.forEach((entry, i) => {
    const lead = leader && (1 + DATA.noise) * leader.cell.reach[1] * entry.cell.reach[0];
    if (leader && entry.total <= leader.total * lead) leader.tied = entry.tied = true;
    else leader = Object.assign(entry, { rank: i + 1 });
    entry.rank = leader.rank;
  });
  if (engines.length) for (const entry of passed) Object.assign(entry, { ratio: entry.total / engines[0].total, best: engines[0] });
  return ranking.sort((a, b) => a.cell.tensor - b.cell.tensor || !a.rank - !b.rank || compare(a.total, b.total, 1));
}

// Links to the engines that ran elsewhere and have no entry among these, as a list in prose.
function untried(among) {
  const tried = new Set(among.map(({ cell }) => cell.entrant));
  const engines = new Set(entries.filter(({ cell }) => !cell.tensor).map(({ cell }) => cell.entrant));
  const links = [...engines].filter((anchor) => !tried.has(anchor)).flatMap((anchor) => [", ", entrantLink(anchor)]);
  return links.length ? [`Not tried here, because ${DATA.whyUntried}: `, ...links.slice(1), "."] : [];
}

function start() {
  for (const [axis, values] of Object.entries(CHOICES)) {
    const select = control(axis);
    select.append(...values.map((value) => new Option(caption(axis, value), value)));
    select.addEventListener("input", () => choose({ [axis]: select.value }));
    if (axis === "scenario") select.closest("p").hidden = false;
    else select.parentElement.hidden = axis !== "mode" && values.filter((value) => value !== ALL).length < 2;
  }
  control("evals").addEventListener("input", ({ target }) => choose({ evals: target.valueAsNumber }));
  control("slider").addEventListener("input", ({ target }) => choose({ evals: (10 ** target.value).toPrecision(2) }));
  document.getElementById("controls").hidden = document.getElementById("grid").hidden = false;
  const asked = Object.fromEntries(new URLSearchParams(location.search));
  choose(asked);
  if (asked.scenario) document.getElementById("rankings").open = true;
}

if (entries.length) start();
