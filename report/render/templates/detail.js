// Opens a cell: its figures, versions and samples, and the command that runs it again.

const dialog = document.getElementById("cell");

// The samples in the order in which they were taken, as bars from zero.
function samplesOf({ what, count, times }, number, processes) {
  const slowest = Math.max(...times);
  const strip = element("div", { className: "strip" });
  for (const time of times) {
    const bar = strip.appendChild(element("i", { title: seconds(time) }));
    bar.style.height = `${(100 * time) / slowest}%`;
  }
  const who = processes.length > 1 ? `Process ${number + 1}: ` : "";
  const shown = times.length < count ? `${times.length} of ${whole(count)}` : count;
  const range = `from ${seconds(Math.min(...times))} to ${seconds(slowest)} an ${what}`;
  const summary = element("summary", {}, `${who}${shown} sample${count > 1 ? "s" : ""}, ${range}`);
  return element("div", {}, strip, element("details", { className: "aside" }, summary, times.map(seconds).join(", ")));
}

function openCell(cell) {
  const part = (name) => dialog.querySelector(`.${name}`);
  const setting = `${cell.dtype}, ${counted(Number(cell.threads), "thread")}`;
  const facts = Object.entries({ Status: cell.status, ...cell.facts, Software: DATA.software });
  part("who").textContent = DATA.entrants[cell.entrant].name;
  part("where").textContent = `${cell.scenario} at ${whole(cell.size)}: ${cell.mode} mode (${setting})`;
  part("pairs").replaceChildren(
    ...facts.flatMap(([name, value]) => (value ? [element("dt", {}, name), element("dd", {}, value)] : [])),
  );
  part("samples").replaceChildren(...(cell.samples.length ? cell.samples.map(samplesOf) : ["None was recorded."]));
  part("command").textContent = cell.command;
  dialog.showModal();
  dialog.scrollTop = 0;
}

document.addEventListener("click", (event) => {
  const row = event.target.closest("[data-cell]");
  if (event.target.closest("a")) return;
  if (row) openCell(DATA.cells[row.dataset.cell]);
  else if (event.target === dialog || event.target.closest(".close")) dialog.close();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !event.target.dataset.cell) return;
  event.preventDefault(); // or the same key would press the dialog's Close
  openCell(DATA.cells[event.target.dataset.cell]);
});
