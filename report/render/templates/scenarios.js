// Makes the rankings under Scenarios follow the number of evals.

// Restates a table's rows, unless they are at the chosen number already. The first columns are those of rankings.py.
function restate(table) {
  const body = table.tBodies[0];
  const own = [...body.rows].map((row) => [entries[row.dataset.cell], row]);
  const { cell, rescaled } = own[0][0];
  if (!raced(cell) || Number(table.dataset.evals ?? cell.evals) === evals) return;
  table.dataset.evals = evals;
  for (const head of table.tHead.rows[0].cells) head.removeAttribute("aria-sort");
  for (const [entry, row] of own.sort(([a], [b]) => byStanding(a, b))) {
    const [rank, , total, relative, , run] = row.cells;
    rank.textContent = rankText(entry);
    total.textContent = entry.total === null ? MISSING : totalText(entry);
    relative.textContent = ratio(entry.ratio);
    run.textContent = entry.cell.eval == null ? MISSING : estimateMark(entry) + seconds(evals * entry.cell.eval);
    row.classList.toggle("first", entry.rank === 1);
    body.append(row);
  }
  const size = table.closest(".size");
  size.querySelector(".restated").textContent = rescaled ? `, restated for ${counted(evals, "eval")}` : "";
  size.querySelector(".caution").hidden = !smallBatch(own[0][0]);
  const comparison = size.querySelector(".references .aside");
  if (comparison) comparison.hidden = rescaled;
}

// Closed folds wait until they open, which keeps the slider quick in a large run.
function restateOpen() {
  document.querySelectorAll("#scenarios[open] .scenario[open] table").forEach(restate);
}

document.addEventListener("toggle", restateOpen, true);
document.addEventListener("ranked", restateOpen);
