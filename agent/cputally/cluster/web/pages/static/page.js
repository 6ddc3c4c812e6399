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

for (const chart of document.querySelectorAll(".chart")) {
  const picture = chart.parentElement;
  picture.classList.toggle("loading", !chart.complete);
  for (const event of ["load", "error"]) {
    chart.addEventListener(event, () => picture.classList.remove("loading"));
  }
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
