// Ranks every cell for the chosen number of evals, and tells the tables with a "ranked" event.

let evals = DATA.evals;
const entries = DATA.cells.map((cell, number) => ({ cell, number }));

const raced = (cell) => ["graph", "tensor", "jacobian", "hessian"].includes(cell.kind);
const smallBatch = ({ cell, rescaled }) => rescaled && cell.mode === "batch" && evals < DATA.smallestBatch;
const estimateMark = ({ cell, rescaled }) => (cell.estimated || rescaled ? "~" : "");
const byStanding = (a, b) => !a.rank - !b.rank || compare(a.total, b.total, 1);

function rankText({ cell, rank, tied }) {
  return cell.status === "unverified" ? "?" : rank ? `${tied ? "=" : ""}${rank}` : "";
}

function totalText(entry) {
  return entry.total === null ? entry.cell.status : estimateMark(entry) + seconds(entry.total);
}

// The rule of standings.py: only engines that passed are ranked, and a tie is measured from its fastest member.
function rank() {
  const contests = [];
  for (const entry of entries) {
    const { cell } = entry;
    const rescaled = raced(cell) && cell.evals !== evals;
    const total = rescaled ? (cell.compile ?? NaN) + evals * (cell.eval ?? NaN) : cell.total;
    Object.assign(entry, { total: total > 0 ? total : null, rescaled, rank: null, ratio: null, tied: false });
    if (raced(cell) && cell.status === "ok" && entry.total) (contests[cell.contest] ??= []).push(entry);
  }
  contests.forEach((passed) => {
    const engines = passed.filter(({ cell }) => cell.kind !== "tensor").sort((a, b) => a.total - b.total);
    let leader = null;
    engines.forEach((entry, i) => {
      const lead = leader && (1 + DATA.noise) * leader.cell.reach[1] * entry.cell.reach[0];
      if (leader && entry.total <= leader.total * lead) leader.tied = entry.tied = true;
      else leader = Object.assign(entry, { rank: i + 1 });
      entry.rank = leader.rank;
    });
    if (engines.length) for (const entry of passed) entry.ratio = entry.total / engines[0].total;
  });
}

// Every control on the page shows the same number. `source` is the one that the visitor is using.
function setEvals(wanted, source) {
  if (!(wanted >= 1 && wanted <= 1e15)) return;
  evals = Math.round(wanted);
  for (const input of document.querySelectorAll(".evals input")) {
    if (input !== source) input.value = input.name === "slider" ? Math.log10(evals) : evals;
  }
  rank();
  document.dispatchEvent(new Event("ranked"));
}

for (const controls of document.querySelectorAll(".evals")) {
  controls.hidden = false;
  controls.addEventListener("input", ({ target }) => {
    setEvals(target.name === "slider" ? Number((10 ** target.value).toPrecision(2)) : target.valueAsNumber, target);
  });
}
setEvals(evals);
