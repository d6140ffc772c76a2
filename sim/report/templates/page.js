// Every figure comes ready from Python. This only chooses what is shown, and sets it as text.
"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector, within = document) => within.querySelector(selector);
const make = (tag, properties) => Object.assign(document.createElement(tag), properties);
const data = JSON.parse(one("#data").textContent);
document.body.classList.add("scripted");

one("#theme").onclick = () => {
  const root = document.documentElement.style;
  const dark = root.colorScheme ? root.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.colorScheme = dark ? "light" : "dark";
};

// Which variants are shown.
const boxes = all("#variants input");
function show(groups) {
  const few = groups.length <= data.mostDistinct;
  for (const box of boxes) {
    box.checked = groups.includes(box.value);
    for (const each of all(`.${box.value}`)) each.classList.toggle("off", !box.checked);
  }
  document.body.classList.toggle("few", few);
  for (const tabs of all(".tabs")) {
    if (one(":checked.off", tabs)) one("input:not(.off)", tabs)?.click();
    for (const panel of all(".panel", tabs)) {
      panel.printedAtFirst ??= panel.matches(".printed");
      panel.classList.toggle("printed", panel.printedAtFirst || groups.length < boxes.length);
    }
  }
}
if (boxes.length) {
  one("#variants").onchange = () => show(boxes.filter(box => box.checked).map(box => box.value));
  one("#variants button").onclick = () => show(boxes.map(box => box.value));
}

// Any two.
for (const pairs of all("#pairs")) {
  const choices = all("select", pairs), differences = JSON.parse(one("script", pairs).textContent);
  pairs.onchange = () => {
    const labels = choices.map(choice => choice.selectedOptions[0].textContent);
    all(".side", pairs).forEach((heading, side) => heading.textContent = labels[side]);
    all("tbody tr", pairs).forEach((row, index) => {
      choices.forEach((choice, side) => {
        const cell = row.cells[side + 1];
        cell.dataset.title = labels[side];
        for (const figure of cell.children) figure.hidden = figure.dataset.of !== choice.value;
      });
      row.cells[3].textContent = differences[choices[0].value][choices[1].value]?.[index] ?? "";
    });
  };
  one("button", pairs).onclick = () => show(choices.map(choice => choice.value));
}

// A name in a legend picks out its line.
for (const name of all(".legend li:not([class=''])")) {
  const others = () => all(`.plot [class]:not(text, .cursor, .${name.classList[0]})`, name.closest(".chart"));
  name.onpointerenter = () => others().forEach(mark => mark.classList.add("dim"));
  name.onpointerleave = () => others().forEach(mark => mark.classList.remove("dim"));
}

// The figures at a place in a plot.
const readout = one("#readout"), cursor = make("div");
function hide() {
  readout.hidden = true;
  cursor.remove();
}
for (const plot of all("[data-readout]")) {
  const { texts, rows, ...lists } = data.plots[plot.dataset.readout];
  const [xs, ys, headings] = [lists.xs, lists.ys, lists.headings].map(index => data.lists[index]);
  let at = 0;
  function point(index) {
    at = Math.max(0, Math.min(index, xs.length - 1));
    const names = all("li", one("template", plot.parentNode).content.cloneNode(true));
    const lines = names.filter((name, row) => {
      const text = texts[rows[row].codePointAt(at) - data.firstCode];
      name.append(make("b", { textContent: text }));
      return text && !boxes.some(box => !box.checked && box.value === name.className);
    });
    readout.replaceChildren(make("b", { textContent: headings[at] }), ...lines);
    cursor.className = ys.length ? "cursor point" : "cursor";
    cursor.style.cssText = `left: ${100 * xs[at]}%; top: ${ys[at] ?? 0}px`;
    plot.append(cursor);
    if (readout.parentNode !== plot.parentNode) plot.after(readout);
    const x = plot.offsetLeft + xs[at] * plot.offsetWidth, width = plot.parentNode.offsetWidth;
    readout.style.cssText = x < width / 2 ? `left: ${x + 16}px` : `right: ${width - x + 16}px`;
    readout.hidden = false;
  }
  plot.tabIndex = 0;
  plot.role = "application";
  plot.ariaDescription = "The arrow keys step through its figures.";
  plot.onpointerdown = plot.onpointermove = event => {
    const box = plot.getBoundingClientRect(), x = event.clientX - box.left, y = event.clientY - box.top;
    const distances = xs.map((share, index) => Math.hypot(share * box.width - x, (ys[index] ?? y) - y));
    point(distances.indexOf(Math.min(...distances)));
  };
  // A finger leaves as soon as it lifts, so its figures stay until the next touch elsewhere.
  plot.onpointerleave = event => { if (event.pointerType === "mouse") hide(); };
  plot.onfocus = () => point(at);
  plot.onblur = () => { if (cursor.parentNode === plot) hide(); };
  plot.onkeydown = event => {
    const step = { ArrowLeft: -1, ArrowRight: 1, PageUp: -10, PageDown: 10, Home: -Infinity, End: Infinity }[event.key];
    if (event.key === "Escape") hide();
    if (!step || event.altKey || event.metaKey) return;
    event.preventDefault();
    point(at + step);
  };
}
document.onpointerdown = event => { if (!event.target.closest("[data-readout]")) hide(); };
