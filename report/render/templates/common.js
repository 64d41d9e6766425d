// What the page's scripts share. DATA's text enters the page only as text nodes, never as markup.
"use strict";

const DATA = JSON.parse(document.getElementById("data").textContent);
const MISSING = "–";

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// These write the figures that depend on the number of evals, as units.py does.
const whole = (value) => Math.round(value).toLocaleString("en-US");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const figures = (value) => (value < 99.95 ? value.toFixed(value < 9.995 ? 2 : 1) : whole(value));
const scientific = (value, decimals) => value.toExponential(decimals).replace("+", "");

function seconds(value) {
  if (!Number.isFinite(value)) return MISSING;
  const fit = DATA.timeUnits.find(([, size, limit]) => value / size >= 0.01 && value / size < limit);
  return fit ? `${figures(value / fit[1])} ${fit[0]}` : `${value ? scientific(value, 0) : 0} s`;
}

function ratio(value) {
  if (!Number.isFinite(value)) return MISSING;
  if (value < 0.001 || value >= 999999.5) return `${scientific(value, 1)}×`;
  return `${value < 0.0995 ? value.toPrecision(2) : figures(value)}×`;
}

const UNITS = new Map([...DATA.timeUnits, ...DATA.byteUnits]);

// The number that a field starts with, in seconds or bytes if it has a unit; else its text.
function sortKey(text) {
  const found = /^[~=<>]?([-+]?\d[\d,]*(?:\.\d+)?(?:e-?\d+)?) ?(\S*)/.exec(text);
  if (found) return Number(found[1].replaceAll(",", "")) * (UNITS.get(found[2]) ?? 1);
  return text === MISSING || !text ? null : text;
}

const collator = new Intl.Collator("en", { numeric: true });

// Orders two keys: numbers, then text, then nulls, whichever the direction.
function compare(a, b, direction) {
  const kind = (key) => (key === null ? 2 : typeof key === "number" ? 0 : 1);
  return kind(a) - kind(b) || direction * (typeof a === "string" ? collator.compare(a, b) : a - b || 0);
}

// Makes each heading a button. It calls `sort` with its column, and with 1 for rising or -1 for falling.
function sortable(table, sort) {
  const heads = [...table.tHead.rows[0].cells];
  heads.forEach((head, column) => {
    if (!head.textContent) return;
    head.append(element("button", { type: "button" }, ...head.childNodes));
    head.addEventListener("click", () => {
      const rising = head.getAttribute("aria-sort") !== "ascending";
      heads.forEach((other) => other.removeAttribute("aria-sort"));
      head.setAttribute("aria-sort", rising ? "ascending" : "descending");
      sort(column, rising ? 1 : -1);
    });
  });
}
