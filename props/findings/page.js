"use strict";

const report = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
// Beyond this many, further tasks share the last lane.
const MOST_LANES = 24;

// The functions that draw the cases' pictures.
let drawings = [];
let shown = null;
let rows = [];
let selected = null;

function add(parent, tag, properties) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function addRow(parent, texts, tag = "td") {
  const row = parent.appendChild(document.createElement("tr"));
  for (const text of texts) row.appendChild(document.createElement(tag)).textContent = text;
  return row;
}

// Empties a table, gives it a heading, and returns its body.
function startTable(id, headings) {
  byId(id).replaceChildren();
  addRow(byId(id).createTHead(), headings, "th");
  return byId(id).createTBody();
}

function lanesOf(events) {
  const isRank = (lane) => Number(lane.startsWith("rank"));
  const lanes = [...new Set(events.map((event) => event.lane))].filter((lane) => lane !== "");
  lanes.sort((a, b) => isRank(b) - isRank(a) || a.localeCompare(b, "en", { numeric: true }));
  if (lanes.length > MOST_LANES) return [...lanes.slice(0, MOST_LANES - 1), "others"];
  return lanes.length > 0 ? lanes : [""];
}

function showEvents() {
  const lanes = lanesOf(shown.events);
  const body = startTable("events", ["ms", ...lanes]);
  byId("events").style.minWidth = `${84 + 150 * lanes.length}px`;
  const addWideRow = (time, text) => {
    const row = addRow(body, [time, text]);
    row.cells[1].colSpan = lanes.length;
    return row;
  };
  if (shown.omitted > 0) addWideRow("", `${shown.omitted} earlier events are left out`);
  const linkNumbers = new Map();
  rows = [];
  for (const event of shown.events) {
    if (byId("brief").checked && (event.kind === "call" || event.kind === "collective")) continue;
    const time = event.ms.toFixed(2);
    const wide = event.lane === "" || event.kind === "violation";
    const row = wide ? addWideRow(time, "") : addRow(body, [time, ...lanes.map(() => "")]);
    const lane = lanes.indexOf(event.lane);
    const cell = row.cells[wide ? 1 : lane < 0 ? lanes.length : lane + 1];
    if (event.link && !linkNumbers.has(event.link)) linkNumbers.set(event.link, linkNumbers.size);
    cell.className = event.kind;
    cell.textContent =
      (!wide && lane < 0 ? `${event.lane}: ` : "") +
      (event.link ? `\u21c4${linkNumbers.get(event.link) + 1} ` : "") +
      event.text;
    const entry = { row, event };
    row.addEventListener("click", () => select(entry));
    rows.push(entry);
  }
  select(rows.find(({ event }) => event.kind === "violation") ?? rows.at(-1));
}

function select(entry) {
  selected = entry;
  for (const { row, event } of rows) {
    row.classList.toggle("selected", event === entry.event);
    row.classList.toggle("linked", event.link !== "" && event.link === entry.event.link);
  }
  showStorage(shown.snapshots[entry?.event.snapshot]);
  entry?.row.scrollIntoView({ block: "nearest" });
}

function showStorage(snapshot) {
  const isEmpty = (one) => one.visible.length + one.durable.length === 0;
  byId("storage-section").hidden = shown.snapshots.every(isEmpty);
  const body = startTable("storage", ["path", "visible", "durable"]);
  const visible = new Map(snapshot?.visible);
  const durable = new Map(snapshot?.durable);
  const describe = (listing, path) => (listing.has(path) ? listing.get(path) || "yes" : "no");
  // The listed folders that hold the current path. An object store has none.
  let folders = [];
  for (const path of [...new Set([...visible.keys(), ...durable.keys()])].sort()) {
    folders = folders.filter((folder) => path.startsWith(folder));
    const name = path.slice(folders.at(-1)?.length ?? 0);
    const row = addRow(body, [name, describe(visible, path), describe(durable, path)]);
    row.cells[0].style.paddingLeft = `${8 + 14 * folders.length}px`;
    row.title = path;
    if (path.endsWith("/")) folders.push(path);
    row.classList.toggle("unsynced", visible.get(path) !== durable.get(path));
  }
}

function showUpdates() {
  byId("updates-section").hidden = shown.updates.length === 0;
  const numbers = shown.updates.flatMap((update) =>
    Object.keys({ ...update.expected, ...update.actual }),
  );
  const batches = [...new Set(numbers)].sort((a, b) => a - b);
  const body = startTable("updates", ["update", ...batches.map((batch) => `#${batch}`)]);
  for (const update of shown.updates) {
    const row = addRow(body, [update.label]);
    for (const batch of batches) {
      const expected = update.expected[batch] ?? 0;
      const actual = batch in update.actual ? (update.actual[batch] ?? NaN) : 0;
      const cell = row.insertCell();
      cell.textContent = actual === expected ? actual || "" : `${actual}, not ${expected}`;
      cell.classList.toggle("wrong", actual !== expected);
    }
  }
}

function showComparison() {
  const parts = ["batch", "rate", "optimizer", "weights"];
  byId("comparison-section").hidden = !shown.comparison?.length;
  const body = startTable("comparison", ["", "uninterrupted", "this run"]);
  const head = byId("comparison").tHead;
  head.rows[0].cells[1].colSpan = head.rows[0].cells[2].colSpan = parts.length;
  addRow(head, ["update", ...parts, ...parts], "th");
  for (const { label, uninterrupted, actual } of shown.comparison ?? []) {
    const padded = (cells) => parts.map((_, part) => cells[part] ?? "none");
    const row = addRow(body, [label, ...padded(uninterrupted), ...padded(actual)]);
    parts.forEach((_, part) => {
      row.cells[1 + parts.length + part].classList.toggle("wrong", uninterrupted[part] !== actual[part]);
    });
  }
}

function pictureOf({ picture }) {
  return picture ? drawings[picture.script](picture.data) : "";
}

function showHeading(verdict, name, isOverview) {
  byId("verdict").textContent = verdict.toUpperCase();
  byId("verdict").className = verdict;
  byId("name").textContent = name;
  byId("overview").hidden = !isOverview;
  byId("filter").hidden = document.querySelector("main").hidden = isOverview;
}

function showCase(index) {
  shown = report.cases[index];
  showHeading(shown.verdict, shown.name, false);
  byId("story").textContent = shown.story.join("\n") || shown.headline;
  showComparison();
  byId("picture").replaceChildren(pictureOf(shown));
  addEvidence(byId("picture"), shown);
  showUpdates();
  showEvents();
}

// The address says what is shown, so that Back works and a link can name one case.
function showAddressed() {
  const address = location.hash.slice(1) || home;
  const isCase = /^\d+$/.test(address) && address in report.cases;
  byId("case").value = isCase ? address : "all";
  if (isCase) showCase(Number(address));
  else showOverview();
}

const firstFailure = report.cases.findIndex((entry) => ["failed", "error"].includes(entry.verdict));
const home = report.overview ? "all" : String(Math.max(0, firstFailure));

document.title = report.title;
byId("subject").textContent = report.subject;
byId("subject").hidden = !report.subject;
report.cases.forEach((entry, index) => {
  const label = `${entry.verdict}: ${entry.group}, ${entry.name}`;
  byId("case").add(new Option(label, index));
});
byId("case").add(new Option("overview", "all"));
byId("case").hidden = report.cases.length < 2 && !report.overview;
byId("case").addEventListener("change", () => {
  location.hash = byId("case").value;
  showAddressed();
});
byId("brief").addEventListener("change", () => shown && showEvents());
byId("timeline").addEventListener("keydown", (key) => {
  const step = { ArrowDown: 1, ArrowUp: -1 }[key.key];
  const next = rows[rows.indexOf(selected) + step];
  if (!next) return;
  key.preventDefault();
  select(next);
});

function start(functions) {
  drawings = functions;
  if (report.cases.length > 0) {
    window.addEventListener("hashchange", showAddressed);
    showAddressed();
  } else {
    byId("name").textContent = `${report.title}: nothing failed`;
    document.querySelector("main").hidden = true;
  }
}
