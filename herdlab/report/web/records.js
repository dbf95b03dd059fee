// The selected trader's recorded variables, as values at the cursor and as charts.

const MAX_RECORD_PANELS = 12;
const MAX_MAIN_RECORD_PANELS = 3;
const MAX_FORECAST_LINES = 6;

/** Returns the rows of each variable that `trader` recorded, in step order. */
function groupRecordRows({ run }, trader) {
  if (!run) return new Map();
  const { records } = run;
  return groupBy(
    findEqualIndices(records.trader, trader),
    (row) => records.names[records.name[row]],
  );
}

function buildRecordLine(report, rows, style, shift = 0) {
  const { step, number } = report.run.records;
  const index = getReports().indexOf(report);
  return {
    label: "",
    dash: "solid",
    steps: rows.map((row) => step[row] + shift),
    values: rows.map((row) => number[row]),
    ...style,
    colour: isComparison() || !style.colour ? view.report.colours.compared[index] : style.colour,
    ...(isComparison() && { label: `${"AB"[index]} ${style.label ?? ""}` }),
  };
}

/** Returns a panel for each numeric variable, and one of the forecasts against the price. */
function buildRecordPanels() {
  const [forecasts, variables] = [[], []];
  for (const report of getReports().filter(({ run }) => run)) {
    const rowsByName = groupRecordRows(report, report.traders.indexOf(view.trader));
    const horizons = report.run.records.horizons.filter(([name]) => rowsByName.has(name));
    // A comparison tells lines apart by dashes alone.
    const shown = isComparison() ? horizons.slice(-1) : horizons.slice(0, MAX_FORECAST_LINES);
    shown.forEach(([name, horizon], i) => {
      const style = {
        label: `${horizon} ahead`,
        colour: view.report.colours.cycle[i],
        dash: "dot",
      };
      forecasts.push(buildRecordLine(report, rowsByName.get(name), style, horizon));
    });
    horizons.forEach(([name]) => rowsByName.delete(name));
    for (const [name, rows] of rowsByName)
      variables.push([name, buildRecordLine(report, rows, {})]);
  }
  const numeric = variables.filter(([, line]) => line.values.some(Number.isFinite));
  const panels = [...groupBy(numeric, ([name]) => name)].map(([name, entries], i) => ({
    key: `record-${i + 1}`,
    title: name,
    note: `Recorded by ${view.trader}.`,
    unit: "value",
    lines: entries.map(([, line]) => line),
    main: i < MAX_MAIN_RECORD_PANELS,
  }));
  const meanPanel = view.report.panels.find(({ key }) => key === "forecasts");
  const forecastPanel = forecasts.length && {
    ...meanPanel,
    key: "record-forecasts",
    title: `Forecasts of ${view.trader}`,
    note: "Each is drawn at the step that it predicts.",
    lines: [...meanPanel.lines.filter(({ dash }) => dash === "solid"), ...forecasts],
  };
  return flattenTruthy([forecastPanel, panels.slice(0, MAX_RECORD_PANELS)]);
}

/** Renders the latest value of each variable, with its step if that is not the cursor's. */
function renderRecords(report, trader) {
  const rows = [...groupRecordRows(report, trader)].flatMap(([name, rows]) => {
    const { step, number, text, texts } = report.run.records;
    const row = rows.findLast((each) => step[each] <= view.step);
    if (row === undefined) return [];
    const value = text[row] < 0 ? formatNumber(number[row], 8) : texts[text[row]];
    const suffix = step[row] !== view.step && createNote(` at step ${formatInteger(step[row])}`);
    return [[[name, suffix], value]];
  });
  return rows.length && createDiv("scroll", createTable(["Recorded", "value"], rows, "records"));
}
