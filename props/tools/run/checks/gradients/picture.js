// Draws the account of the gradients check on the HTML page, whose addRow it uses.
(account) => {
  if (account.rows.length === 0) return "";
  const style = `
    .gradients { margin-top: 12px; }
    .gradients caption { text-align: left; color: var(--faint); padding: 4px 8px; }
    .gradients td { vertical-align: middle; }
    .share {
      --fill: var(--chosen);
      display: inline-block; min-width: 28px; margin: 1px; padding: 3px 2px; text-align: center;
      border-bottom: 2px solid var(--link);
      background: linear-gradient(to top, var(--fill) var(--height), transparent var(--height));
    }
    .share:not(.known) { color: var(--faint); border-color: var(--line); }
    .share.faulty {
      --fill: var(--bad-soft);
      color: var(--bad); font-weight: 700; border-color: var(--bad); outline: 1px solid var(--bad);
    }`;

  // A bar for each backward: full at a weight of 1.
  function addShare(cell, share, title) {
    const bar = cell.appendChild(document.createElement("span"));
    const mark = { none: "\u00b7", unknown: "?", excused: "\u2013" }[share.kind];
    bar.className = `share ${share.kind}${share.cause ? " faulty" : ""}`;
    bar.textContent = mark ?? share.weight;
    bar.title = `${title}: ${share.cause ?? share.kind}`;
    bar.style.setProperty("--height", `${100 * Math.min(1, Math.abs(share.weight ?? 0))}%`);
  }

  const table = Object.assign(document.createElement("table"), { className: "gradients" });
  const ranks = (account.rows[0]?.ranks ?? []).map((_, rank) => `rank ${rank}`);
  addRow(table.createTHead(), ["update", "parameters", ...ranks, "earlier"], "th");
  const body = table.createTBody();
  const lines = account.rows.flatMap((row) => row.updates.map((update) => ({ update, row })));
  for (const { update, row } of lines.sort((a, b) => a.update - b.update)) {
    const line = addRow(body, [update, ""]);
    const names = line.cells[1].appendChild(document.createElement("details"));
    const more = row.parameters.length > 1 ? ` and ${row.parameters.length - 1} more` : "";
    names.appendChild(document.createElement("summary")).textContent =
      row.parameters[0] + more + ("on_rank" in row ? `, on rank ${row.on_rank}` : "");
    names.append(row.parameters.join(", "));
    for (const shares of row.ranks) {
      const cell = line.insertCell();
      shares.forEach((share, index) => addShare(cell, share, `backward ${index + 1}`));
    }
    addShare(line.insertCell(), row.earlier, "earlier backward passes");
  }
  table.createCaption().textContent =
    "The weight of each backward in its update: 1 counted once, ? cannot tell, " +
    "\u00b7 no gradient, \u2013 not owed";
  table.appendChild(document.createElement("style")).textContent = style;
  return table;
}
