// Sorting and plotting the rows of a query's result that are on the page.
(() => {
  const table = document.querySelector("#result table"), chart = document.getElementById("chart");
  if (!table) return;
  const headings = [...table.tHead.rows[0].cells], body = table.tBodies[0];
  const names = headings.map((heading) => heading.textContent);
  const isNumber = (column) => headings[column].classList.contains("number");
  const valueOf = (row, column) => {
    const text = row.cells[column].textContent.trim();
    return text === "" ? null : row.cells[column].classList.contains("number") ? Number(text) : text;
  };

  headings.forEach((heading, column) => {
    const button = Object.assign(document.createElement("button"), { textContent: names[column], className: "sort" });
    heading.replaceChildren(button);
    button.addEventListener("click", () => {
      const sign = heading.ariaSort === "ascending" ? -1 : 1;
      for (const other of headings) other.ariaSort = null;
      heading.ariaSort = sign > 0 ? "ascending" : "descending";
      body.append(...[...body.rows].sort((one, other) => {
        const a = valueOf(one, column), b = valueOf(other, column);
        if (a === null || b === null) return (a === null) - (b === null);  // what is not known stays last
        return sign * (typeof a === "number" && typeof b === "number" ? a - b : `${a}`.localeCompare(b, "en", { numeric: true }));
      }));
      if (chart.open) plot();
    });
  });

  const [across, up] = chart.querySelectorAll("select"), columns = [...names.keys()];
  const variety = (column) => new Set([...body.rows].map((row) => valueOf(row, column))).size;
  const escaped = (text) => `${text}`.replaceAll("&", "&amp;").replaceAll("<", "&lt;");  // plotly reads tags in text
  across.append(...columns.map((column) => new Option(names[column], column)));
  up.append(...columns.filter(isNumber).map((column) => new Option(names[column], column)));
  across.value = columns.filter((column) => !isNumber(column)).sort((a, b) => variety(b) - variety(a))[0] ?? 0;
  up.selectedIndex = up.length - 1;
  chart.hidden = !up.length;

  let loaded;
  async function plot() {
    await (loaded ??= new Promise((onload) => {
      document.head.append(Object.assign(document.createElement("script"), { src: "static/plotly.min.js", onload }));
    }));
    const rows = [...body.rows], x = rows.map((row) => valueOf(row, across.value));
    const isScale = isNumber(across.value) || x.every((value) => /^\d{4}-\d\d-\d\dT/.test(value));
    const trace = { x: isScale ? x : x.map((value) => escaped(value ?? "none")), y: rows.map((row) => valueOf(row, up.value)) };
    draw(chart.querySelector(".plot"), [{ ...trace, ...(isScale ? { mode: "markers" } : { type: "bar" }) }], {
      xaxis: { title: { text: escaped(names[across.value]) }, automargin: true, type: isScale ? "-" : "category" },
      yaxis: { title: { text: escaped(names[up.value]) }, automargin: true },
    });
  }
  chart.addEventListener("toggle", () => chart.open && plot());
  chart.addEventListener("change", plot);
})();
