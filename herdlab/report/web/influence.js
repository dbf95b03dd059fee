// Who follows whom: the ranked leaders, the arrows in the graph and the selected trader's links.

const MAX_ARROWS = 200;
const MAX_LAG_LABELS = 12;
const MAX_DRAWN_LEADERS = 3;

/** Returns the selected trader's links, or else those from the top leaders to flagged traders. */
function listVisibleInfluences(report) {
  const selected = report.traders.indexOf(view.trader);
  const flagged = getFlaggedTraders(report);
  const leaders = [...new Set(report.influence.map((row) => row.leader))].slice(
    0,
    MAX_DRAWN_LEADERS,
  );
  const isVisible = ({ leader, follower }) =>
    selected < 0
      ? leaders.includes(leader) && flagged.has(follower)
      : leader === selected || follower === selected;
  return report.influence.filter(isVisible).slice(0, MAX_ARROWS);
}

function drawArrows(context, influences, { locate, radius }, selected) {
  const hasLabels = selected >= 0 && influences.length <= MAX_LAG_LABELS;
  const headLength = clamp(1.4 * radius, 6, 10);
  context.save();
  Object.assign(context, { font: `600 11px ${FONT.family}`, textAlign: "center" });
  context.globalAlpha = influences.length > 40 ? 0.5 : 0.9;
  for (const { leader, follower, lag } of influences) {
    const [[x0, y0], [x1, y1]] = [locate(leader), locate(follower)];
    const tip = Math.hypot(x1 - x0, y1 - y0) - 1.4 * radius;
    context.save();
    context.translate(x0, y0);
    context.rotate(Math.atan2(y1 - y0, x1 - x0));
    Object.assign(context, {
      fillStyle: TEXT_COLOR,
      strokeStyle: TEXT_COLOR,
      lineWidth: influences.length > 40 ? 1 : 1.6,
    });
    context.stroke(new Path2D(`M${1.4 * radius} 0H${tip}`));
    context.fill(new Path2D(`M${tip} 0l${-headLength} ${headLength / 2.5}v${-headLength / 1.25}z`));
    context.restore();
    if (!hasLabels) continue;
    const label = [String(lag), x0 + 0.6 * (x1 - x0), y0 + 0.6 * (y1 - y0) + 4];
    Object.assign(context, { fillStyle: TEXT_COLOR, strokeStyle: "white", lineWidth: 3 });
    context.strokeText(...label);
    context.fillText(...label);
  }
  context.restore();
}

function renderLeaders(report) {
  const renderLag = ([lag, rows]) =>
    createDiv(
      "arrow-row",
      html.span({ className: "lag" }, `after ${formatCount(lag, "step")} →`),
      renderTraderLinks(
        report,
        rows.map((row) => row.follower),
        6,
      ),
    );
  const renderLeader = ([leader, rows], rank) =>
    html.li(
      {},
      html.b({}, `${rank + 1}. `, createTraderLink(report.traders[leader])),
      createNote(` ${formatCount(rows.length, "follower")}`),
      [...groupBy(rows, (row) => row.lag)].sort(([a], [b]) => a - b).map(renderLag),
    );
  const note = createNote("Strongest first. Tested over the whole input, not up to the cursor.");
  return [
    createHeading([renderBadge(report), "Leaders"], note),
    html.ol({}, [...groupBy(report.influence, (row) => row.leader)].map(renderLeader)),
  ];
}

/** Renders whom `trader` follows, and who follows it. */
function renderInfluences(report, trader) {
  const renderTable = (title, ownRole, otherRole) => {
    const rows = report.influence.filter((row) => row[ownRole] === trader);
    const renderRow = (row) => [
      createTraderLink(report.traders[row[otherRole]]),
      formatCount(row.lag, "step"),
      formatNumber(row.strength, 2),
      formatNumber(row.q_value, 2),
    ];
    const table = createTable(
      [title, "lag", "strength", "q"],
      rows.map(renderRow),
      `${otherRole}s`,
    );
    return rows.length && createDiv("scroll", table);
  };
  const tables = flattenTruthy([
    renderTable("Follows", "follower", "leader"),
    renderTable("Followed by", "leader", "follower"),
  ]);
  if (tables.length || !report.influence.length) return tables;
  return createNoteParagraph("It follows no leader significantly, and has no follower.");
}

function initLeaders() {
  subscribe("report", () => {
    const reports = getReports().filter((report) => report.influence.length);
    getElement("leaders").hidden = !reports.length;
    updateChildren(getElement("leaders"), reports.map(renderLeaders));
  });
}
