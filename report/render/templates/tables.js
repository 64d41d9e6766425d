// Lets a table's headings sort it, and opens the fold that a link points into.

const UNITS = new Map([...DATA.timeUnits, ...DATA.byteUnits]);

// The number that a field starts with, in seconds or bytes if it has a unit; else its text.
function sortKey(field) {
  const text = field?.textContent.trim();
  const found = /^[~=<>]?([-+]?\d[\d,]*(?:\.\d+)?(?:e-?\d+)?) ?(\S*)/.exec(text);
  if (found) return Number(found[1].replaceAll(",", "")) * (UNITS.get(found[2]) ?? 1);
  return text === MISSING || !text ? null : text;
}

function makeSortable(table) {
  const heads = [...table.tHead.rows[0].cells];
  const body = table.tBodies[0];
  heads.forEach((head, column) => {
    if (!head.textContent) return;
    head.append(element("button", { type: "button" }, ...head.childNodes));
    head.addEventListener("click", () => {
      const direction = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
      const keyed = [...body.rows].map((row) => [sortKey(row.cells[column]), row]);
      for (const [, row] of keyed.sort((a, b) => compare(a[0], b[0], direction))) body.append(row);
    });
  });
}

function reveal(fragment) {
  const target = document.getElementById(fragment.slice(1));
  const fold = target?.closest(".fold");
  if (!fold) return;
  fold.open = true;
  target.scrollIntoView();
}

document.querySelectorAll(".parts table").forEach(makeSortable);
document.addEventListener("click", ({ target }) => reveal(target.closest("a")?.hash ?? ""));
addEventListener("hashchange", () => reveal(location.hash));
addEventListener("load", () => reveal(location.hash));
