// Lets the fixed tables sort and filter. A fold's tables are prepared when it first opens.

const FILTER_FROM = 8; // rows

function prepare(table) {
  table.dataset.prepared = "";
  const body = table.tBodies[0];
  sortable(table, (column, direction) => {
    const keyed = [...body.rows].map((row) => [sortKey(row.cells[column].textContent.trim()), row]);
    for (const [, row] of keyed.sort((a, b) => compare(a[0], b[0], direction))) body.append(row);
  });
  if (body.rows.length < FILTER_FROM) return;
  const box = element("input", { type: "search", className: "filter", placeholder: "Filter rows" });
  box.setAttribute("aria-label", "Filter rows");
  box.addEventListener("input", () => {
    const wanted = box.value.trim().toLowerCase();
    for (const row of body.rows) {
      row.hidden = ![...row.cells].some((field) => field.textContent.toLowerCase().includes(wanted));
    }
  });
  table.parentElement.before(box);
}

function prepareFold(fold) {
  // This is the template's own markup, in which users' text is already escaped.
  const waiting = fold.querySelector(":scope > noscript");
  if (waiting) waiting.outerHTML = waiting.textContent;
  for (const table of fold.querySelectorAll("table:not([data-prepared])")) {
    if (table.closest("details") === fold) prepare(table);
  }
}

function openLinkedFold() {
  const fold = document.getElementById(location.hash.slice(1));
  if (fold instanceof HTMLDetailsElement) fold.open = true;
}

document.addEventListener("toggle", (event) => prepareFold(event.target), true);
addEventListener("hashchange", openLinkedFold);
openLinkedFold();
document.querySelectorAll("details[open]").forEach(prepareFold);
