const colours = getComputedStyle(document.documentElement);

for (const plot of document.querySelectorAll("[data-figure]")) {
  const { data, layout } = JSON.parse(plot.dataset.figure);
  for (const axis of [layout.xaxis, layout.yaxis]) {
    axis.gridcolor = axis.zerolinecolor = colours.getPropertyValue("--line");
  }
  Plotly.newPlot(plot, data, {
    font: { family: "system-ui, sans-serif", color: colours.getPropertyValue("--ink") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    margin: { t: 10, r: 15, b: 45, l: 55 },
    legend: { orientation: "h", y: 1.02, yanchor: "bottom", traceorder: "normal" },
    ...layout,
  }, { displayModeBar: false, responsive: true });
}

for (const button of document.querySelectorAll("[data-copy]")) {
  const lines = document.getElementById(button.dataset.copy);
  button.hidden = false;
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(lines.textContent + "\n");
      button.textContent = "Copied";
    } catch {
      getSelection().selectAllChildren(lines);
      button.textContent = "Press Ctrl+C";
    }
  });
}

document.querySelector("[data-submits]")?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form.requestSubmit();
});
