// Draws the charts of chart.h as SVG. Users' text goes only into text nodes.

const SIGNS = { good: "\u2713", bad: "\u2717", notable: "!", unknown: "?" };
// In pixels. The font is monospaced, so the width of a text follows from its length.
const LETTER = 7.3;
const ROW = 24;
const BAR = 480;
const CURVES = 96;
const LONGEST_LABEL = 64;

function addShape(parent, tag, attributes = {}, text = "") {
  const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = text;
  return parent.appendChild(shape);
}

function addCell(parent, cell, x, y, width) {
  if (cell.mark === "none") return;
  const group = addShape(parent, "g", { class: `cell ${cell.mark}` });
  if (cell.detail) addShape(group, "title", {}, cell.detail);
  const box = { x: x + 1, y: y + 2, width: Math.max(width - 2, 1), height: ROW - 4 };
  const rect = addShape(group, "rect", { ...box, rx: cell.mark === "notable" ? 10 : 2 });
  if ("shade" in cell) rect.style.fillOpacity = 0.04 + 0.5 * cell.shade;
  const text = cell.text ?? SIGNS[cell.mark] ?? "";
  if (text.length * LETTER > width) return;
  addShape(group, "text", { x: x + width / 2, y: y + 16, "text-anchor": "middle" }, text);
}

// The first is a wide band, so that the others show on it where they agree.
function addCurves(svg, curves, left, step) {
  const values = curves.flatMap((curve) => curve.values).filter((value) => value !== null);
  const top = Math.max(...values) || 1;
  const height = (value) => CURVES - 8 - ((CURVES - 20) * value) / top;
  for (const value of [0, top]) {
    const y = height(value);
    const right = left + step * curves[0].values.length;
    addShape(svg, "line", { class: "axis", x1: left, x2: right, y1: y, y2: y });
    addShape(svg, "text", { class: "faint", x: right + 8, y: y + 4 }, value);
  }
  curves.forEach((curve, index) => {
    const kind = index === 0 ? "curve first" : "curve";
    const path = curve.values.map((value, column) => {
      if (value === null) return "";
      const place = `${left + step * (column + 0.5)} ${height(value)}`;
      return (curve.values[column - 1] ?? null) === null ? `M${place}h0` : `L${place}`;
    });
    addShape(svg, "path", { class: kind, d: path.join("") });
    const y = 32 + 20 * index;
    addShape(svg, "path", { class: kind, d: `M4 ${y - 4}h22` });
    addShape(svg, "text", { x: 36, y }, curve.label);
  });
}

function addChartRow(svg, row, y, { left, step }) {
  const isHeading = row.cells.length === 0;
  const group = addShape(svg, "g", { class: isHeading ? "heading" : "row" });
  const isLong = !isHeading && row.label.length > LONGEST_LABEL;
  // The end of a path says the most.
  const label = isLong
    ? `${row.label.slice(0, 20)}\u2026${row.label.slice(21 - LONGEST_LABEL)}`
    : row.label;
  const text = addShape(group, "text", { x: isHeading ? 0 : 12, y: y + 16 }, label);
  if (isLong) addShape(text, "title", {}, row.label);
  let x = left;
  for (const cell of row.cells) {
    const width = "share" in cell ? Math.max(4, BAR * cell.share) : step;
    addCell(group, cell, x, y, width);
    x += width;
  }
  addShape(group, "text", { class: "faint", x: x + 8, y: y + 16 }, row.note);
  return isHeading ? label.length * LETTER : x + 8 + row.note.length * LETTER;
}

function drawRows(parent, { title, columns, curves, rows }) {
  const longest = (texts) => Math.max(0, ...texts.map((text) => text.length));
  const drawn = rows.filter((row) => row.cells.length > 0);
  const texts = drawn.flatMap((row) => row.cells.filter((cell) => !("share" in cell)));
  const labels = Math.min(LONGEST_LABEL, longest(drawn.map((row) => row.label)));
  const left = 24 + LETTER * Math.max(labels, 3 + longest(curves.map((curve) => curve.label)));
  const step = 10 + LETTER * Math.max(2, longest([...columns, ...texts.map((c) => c.text ?? "")]));
  const svg = addShape(parent, "svg", { role: "group", "aria-label": title });
  let y = 0;
  if (curves.length > 0) {
    addCurves(svg, curves, left, step);
    y += CURVES;
  }
  columns.forEach((text, index) => {
    const place = { x: left + step * (index + 0.5), y: y + 16, "text-anchor": "middle" };
    addShape(svg, "text", { class: "faint", ...place }, text);
  });
  if (columns.length > 0) y += ROW;
  const widths = rows.map((row, index) => addChartRow(svg, row, y + ROW * index, { left, step }));
  svg.setAttribute("width", Math.max(...widths, left + step * columns.length + 110));
  svg.setAttribute("height", y + ROW * rows.length);
}

function addChart(parent, chart) {
  const figure = add(parent, "figure", { className: `chart ${chart.name}` });
  add(figure, "h3", { textContent: chart.title });
  add(figure, "p", { textContent: [chart.caption, ...chart.left_out].join(" ") });
  const legend = add(figure, "p", { className: "legend" });
  const cells = chart.rows.flatMap((row) => row.cells);
  for (const { mark, detail } of chart.legend) {
    const entry = add(legend, "span");
    // A chart may have a sign of its own for a mark.
    const texts = new Set(cells.filter((cell) => cell.mark === mark).map((cell) => cell.text));
    const text = texts.size === 1 && /^\D$/.test([...texts][0]) ? [...texts][0] : undefined;
    addCell(addShape(entry, "svg", { width: ROW, height: ROW }), { mark, text }, 0, 0, ROW);
    entry.append(detail);
  }
  drawRows(add(figure, "div", { className: "scrolls", tabIndex: 0 }), chart);
}
