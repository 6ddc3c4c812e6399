// Conveniences only: every page works without this file.
"use strict";

for (const box of document.querySelectorAll(".copy")) {
  const button = box.querySelector("button");
  const text = box.querySelector("pre");
  button.hidden = false;
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(text);
    try {
      await navigator.clipboard.writeText(text.textContent.trim());
      button.textContent = "Copied";
    } catch {
      // Browsers give the clipboard only to pages that came over HTTPS.
      button.textContent = "Press Ctrl-C";
    }
  });
}

const printButton = document.getElementById("print");
if (printButton) {
  printButton.hidden = false;
  printButton.addEventListener("click", () => print());
}

// A browser that goes back would show the boxes as they were left, and not as the list has them.
addEventListener("pageshow", () => document.querySelector("form.filters")?.reset());

const MOST_VALUES = 12; // that the cursor lists for one panel

// Reads a path of charts.py back into a value for each step.
function valuesOf(path, top) {
  const values = [];
  let place = 0;
  for (const [, start, y, width] of path.getAttribute("d").matchAll(/(?:M(\d+) |V)(-?\d+)h(\d+)/g)) {
    place = Number(start ?? place);
    for (const end = place + Number(width); place < end; place++) values[place] = (1 - y / 1000) * top;
  }
  return values;
}

function addCursorAndZoom(chart) {
  const { start, end, steps, seconds } = Object.fromEntries(
    Object.entries(chart.dataset).map(([name, value]) => [name, Number(value)]),
  );
  const output = chart.querySelector("output");
  const brief = (number) => number.toLocaleString("en", { maximumSignificantDigits: 3 });
  const timeOf = (step) => start + ((end - start) * step) / steps;
  const panels = [...chart.querySelectorAll(".panel")].map((svg) => ({
    svg,
    series: [...svg.querySelectorAll("path")].map((path) => ({ path, values: valuesOf(path, svg.dataset.top) })),
  }));
  let current = 0;
  let anchor = null; // where a drag began

  function show(step) {
    current = Math.min(Math.max(step, 0), steps - 1);
    const first = Math.min(anchor ?? current, current);
    const lines = [`${brief(timeOf(current))} ${chart.dataset.unit}`];
    for (const { svg, series } of panels) {
      const cursor = svg.querySelector(".cursor");
      cursor.setAttribute("x", `${(100 * first) / steps}%`);
      cursor.setAttribute("width", `${(100 * (Math.abs(current - (anchor ?? current)) + 1)) / steps}%`);
      const shown = series
        .filter(({ path, values }) => !path.classList.contains("off") && current in values)
        .sort((one, other) => other.values[current] - one.values[current])
        .map(({ path, values }) => `${path.dataset.label} ${brief(values[current])}`);
      const rest = shown.splice(MOST_VALUES).length;
      if (shown.length) lines.push(`${svg.getAttribute("aria-label")}: ${shown.join(", ")}${rest ? `, and ${rest} lower` : ""}`);
    }
    output.textContent = lines.join("\n");
  }

  function stepAt(event) {
    const box = panels[0].svg.getBoundingClientRect();
    return Math.floor(((event.clientX - box.left) / box.width) * steps);
  }

  output.hidden = false;
  output.textContent = `Point at the chart for its values${seconds ? ", and drag to zoom" : ""}. Click a name to see it alone.`;
  for (const { svg } of panels) {
    svg.addEventListener("pointermove", (event) => show(stepAt(event)));
    svg.addEventListener("pointerdown", (event) => {
      anchor = seconds ? stepAt(event) : null;
      svg.setPointerCapture(event.pointerId);
    });
    svg.addEventListener("pointercancel", () => (anchor = null));
    svg.addEventListener("pointerup", () => {
      if (anchor !== null && Math.abs(current - anchor) > 1) {
        const url = new URL(location);
        url.searchParams.set("since", (Math.max(timeOf(Math.min(anchor, current)), 0) * seconds).toFixed(3));
        url.searchParams.set("until", (timeOf(Math.max(anchor, current) + 1) * seconds).toFixed(3));
        url.hash = "chart";
        location.assign(url);
      }
      anchor = null;
    });
  }
  chart.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1, Home: -steps, End: steps }[event.key];
    if (move && event.target === chart) {
      event.preventDefault();
      show(current + move);
    }
  });
}

// The first click shows one series alone, further ones add others, and none left is all again.
function addLegend(chart) {
  const buttons = [...chart.querySelectorAll(".legend button")];
  const picked = new Set();
  for (const button of buttons) {
    button.disabled = false;
    button.addEventListener("click", () => {
      if (!picked.delete(button.textContent)) picked.add(button.textContent);
      const isShown = (label) => !picked.size || picked.has(label);
      for (const each of buttons) each.setAttribute("aria-pressed", isShown(each.textContent));
      for (const path of chart.querySelectorAll("path")) path.classList.toggle("off", !isShown(path.dataset.label));
    });
  }
}

for (const chart of document.querySelectorAll(".chart")) {
  addCursorAndZoom(chart);
  addLegend(chart);
}

// When the next page is slow to come, say so on this one.
const loading = document.getElementById("loading");
let timer;
function expectNextPage() {
  clearTimeout(timer);
  timer = setTimeout(() => (loading.hidden = false), 1500);
}
addEventListener("submit", expectNextPage);
addEventListener("click", (event) => {
  const link = event.target.closest("a[href]:not([download]):not([href*='#'])");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey || event.altKey)) expectNextPage();
});
addEventListener("pagehide", () => {
  clearTimeout(timer);
  loading.hidden = true;
});
