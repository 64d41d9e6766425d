// What the page's scripts share. DATA's text enters the page only as text nodes, never as markup.
"use strict";

const DATA = JSON.parse(document.getElementById("data").textContent);
const MISSING = "–";
const MODES = new Map(DATA.modes);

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

function brief(value) {
  if (!(value >= 0.005 && value < 999500)) return Number.isFinite(value) ? scientific(value, 0) : MISSING;
  const [scaled, unit] = value >= 999.5 ? [value / 1000, "k"] : [value, ""];
  return scaled.toFixed(scaled < 0.95 ? 2 : scaled < 9.95 ? 1 : 0) + unit;
}

// Groups in order of first appearance.
function groups(items, key) {
  const found = new Map();
  for (const item of items) found.get(key(item))?.push(item) ?? found.set(key(item), [item]);
  return [...found.values()];
}

// An entrant's name in its owner's colour, which leads to the line about it and to its adapter.
function entrantLink(anchor) {
  const { name, owner, about } = DATA.entrants[anchor];
  return element("a", { className: owner, href: `#${anchor}`, title: about }, name);
}

const collator = new Intl.Collator("en", { numeric: true });

// Orders two keys: numbers, then text, then nulls, whichever the direction.
function compare(a, b, direction) {
  const kind = (key) => (key === null ? 2 : typeof key === "number" ? 0 : 1);
  return kind(a) - kind(b) || direction * (typeof a === "string" ? collator.compare(a, b) : a - b || 0);
}
