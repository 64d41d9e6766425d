// The table of every cell: filtered, sorted, and drawn a page at a time.

const PAGE = 40; // rows drawn at a time, which keeps a run of any size responsive
const AXES = { scenario: "Scenario", size: "Size", mode: "Mode", dtype: "Dtype", threads: "Threads", status: "Status" };

const explorer = document.getElementById("explorer");
const control = (name) => explorer.querySelector(`[name=${name}]`);
const view = { column: null, direction: 1, rows: PAGE };

// A column's heading and its text. One with an axis shows only while that axis is not filtered.
const axisColumn = (axis) => ({ head: AXES[axis], axis, text: ({ cell }) => cell[axis] });
const factColumn = (head, fact) => ({ head, text: ({ cell }) => cell.facts[fact] ?? cell.facts[head] ?? MISSING });
const COLUMNS = [
  { head: "#", text: rankText },
  { head: "Engine", text: ({ cell }) => cell.engine, className: "engine" },
  { head: "Total", text: totalText },
  { head: "Ratio", text: (entry) => ratio(entry.ratio) },
  ...["scenario", "size", "mode", "dtype", "threads"].map(axisColumn),
  factColumn("Compile"), factColumn("Per eval"), factColumn("Spread"),
  factColumn("Error", "Gradient error"), factColumn("Memory", "Peak memory"),
];

function sorted(matches) {
  const keyed = matches.map((entry) => [view.column === null ? 0 : sortKey(COLUMNS[view.column].text(entry)), entry]);
  keyed.sort(([i, a], [j, b]) => compare(i, j, view.direction) || a.cell.contest - b.cell.contest || byStanding(a, b));
  return keyed.map(([, entry]) => entry);
}

function rowOf(entry, columns) {
  const { cell } = entry;
  const row = element("tr", { className: entry.rank === 1 ? "first" : cell.status === "ok" ? "" : "unverified" });
  row.dataset.cell = entry.number;
  for (const column of columns) {
    if (!column.className) {
      row.append(element("td", {}, column.text(entry)));
      continue;
    }
    const name = element("button", { type: "button" }, cell.engine);
    const note = cell.kind === "stream" ? [" ", element("small", {}, "stream")] : [];
    row.append(element("th", { className: "engine", scope: "row" }, name, ...note));
  }
  return row;
}

function draw() {
  const chosen = Object.keys(AXES).map((axis) => [axis, control(axis).value]).filter(([, value]) => value);
  const wanted = control("engine").value.trim().toLowerCase();
  const matches = entries.filter(
    ({ cell }) => chosen.every(([axis, value]) => cell[axis] === value) && cell.engine.toLowerCase().includes(wanted),
  );
  const shown = sorted(matches).slice(0, view.rows);
  const hidden = (column) => chosen.some(([axis]) => axis === column.axis);
  COLUMNS.forEach((column, i) => (ranking.tHead.rows[0].cells[i].hidden = hidden(column)));
  const columns = COLUMNS.filter((column) => !hidden(column));
  ranking.tBodies[0].replaceChildren(...shown.map((entry) => rowOf(entry, columns)));
  const matching = `${whole(matches.length)} of ${counted(entries.length, "cell")}`;
  control("count").value = shown.length < matches.length ? `${matching}; ${shown.length} are shown.` : `${matching}.`;
  explorer.querySelector(".caution").hidden = !shown.some(smallBatch);
  control("more").hidden = shown.length === matches.length;
}

function selectFor(axis) {
  const values = [...new Set(DATA.cells.map((cell) => cell[axis]))].sort((a, b) => collator.compare(a.replaceAll(",", ""), b.replaceAll(",", "")));
  const select = element("select", { name: axis }, new Option("all", ""));
  for (const value of values) select.add(new Option(value, value));
  select.value = DATA.start[axis] ?? "";
  return element("label", {}, AXES[axis], select);
}

const ranking = explorer.querySelector("table");
ranking.tHead.rows[0].append(
  ...COLUMNS.map(({ head, className = "" }) => element("th", { scope: "col", className }, head)),
);
sortable(ranking, (column, direction) => {
  Object.assign(view, { column, direction });
  draw();
});
explorer.querySelector(".filters").prepend(...Object.keys(AXES).map(selectFor));
explorer.querySelector(".filters").addEventListener("input", () => {
  view.rows = PAGE;
  draw();
});
control("more").addEventListener("click", () => {
  view.rows += 5 * PAGE;
  draw();
});
document.addEventListener("ranked", draw);
draw();
explorer.hidden = !entries.length;
