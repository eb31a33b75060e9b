// The overview: what ran, what was and was not tested, and each finding with its evidence.

function addListing(parent, { title, lines }, kind, isOpen) {
  const details = add(parent, "details", { className: `listing ${kind}`, open: isOpen });
  add(details, "summary", { textContent: title });
  const block = add(details, "pre");
  lines.forEach(({ number, text, marked }, index) => {
    if (index > 0 && number > lines[index - 1].number + 1) add(block, "div", { className: "gap" });
    const line = add(block, marked ? "mark" : "div");
    if (number) add(line, "span", { textContent: `${marked ? "\u25b6 " : ""}${number}` });
    line.append(text || " ");
  });
}

function addEvidence(parent, { charts = [], sources = [], outputs = [] }) {
  for (const chart of charts) addChart(parent, chart);
  for (const source of sources) addListing(parent, source, "source", true);
  outputs
    .filter((output) => output.lines.length > 0)
    .forEach((output, index) => addListing(parent, output, "output", index === 0));
}

function addScope(parent) {
  const facts = add(parent, "dl", { id: "facts" });
  for (const { name, value } of report.facts) {
    add(facts, "dt", { textContent: name });
    add(facts, "dd", { textContent: value });
  }
  if (report.tested.length + report.not_tested.length === 0) return;
  const scope = add(parent, "div", { id: "scope" });
  for (const [id, heading] of [["tested", "Tested"], ["not_tested", "Not tested"]]) {
    const section = add(scope, "section", { id });
    add(section, "h2", { textContent: heading });
    const list = add(section, "ul");
    for (const sentence of report[id]) add(list, "li", { textContent: sentence });
    section.hidden = report[id].length === 0;
  }
}

function addCase(parent, index, withPicture) {
  const { verdict, group, name, story, headline, events } = report.cases[index];
  const article = add(parent, "article");
  const heading = add(article, "h2");
  add(heading, "span", { className: verdict, textContent: verdict.toUpperCase() });
  const link = add(heading, "a", { textContent: `${group}: ${name}` });
  if (events.length > 0) link.href = `#${index}`;
  add(article, "pre", { textContent: story.join("\n") || headline });
  if (withPicture) article.append(pictureOf(report.cases[index]));
  addEvidence(article, report.cases[index]);
}

function showOverview() {
  const worst = ["failed", "error", "partial", "passed", "skipped"];
  const order = (index) => worst.indexOf(report.cases[index].verdict);
  const indexes = [...report.cases.keys()].sort((a, b) => order(a) - order(b));
  showHeading(worst[order(indexes[0])], report.title, true);
  const overview = byId("overview");
  overview.replaceChildren();
  addScope(overview);
  // Cases that have the same picture show it once, below the last of them.
  const pictured = new Map(indexes.map((index) => [report.cases[index].picture?.script, index]));
  const addCases = (wanted) => {
    for (const index of indexes.filter((each) => wanted(report.cases[each]))) {
      addCase(overview, index, index === pictured.get(report.cases[index].picture?.script));
    }
  };
  const isWrong = ({ verdict }) => verdict === "failed" || verdict === "error";
  // A case with nothing but a headline is in the two lists already.
  const isListed = report.overview && byId("scope");
  const saysMore = ({ story, picture }) => !isListed || story.length > 0 || picture;
  addCases(isWrong);
  for (const chart of report.charts) addChart(add(overview, "article"), chart);
  addCases((entry) => !isWrong(entry) && saysMore(entry));
}
