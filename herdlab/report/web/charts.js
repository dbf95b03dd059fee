// The line charts on the time axis.

const BORDER_STYLES = { solid: "solid", dot: "dotted", dash: "dashed" };
const getCssPixels = (name) => parseFloat(getComputedStyle(document.body).getPropertyValue(name));

function buildTrace({ steps, values, margin, colour: color, dash }) {
  const isDefined = (i) => Number.isFinite(values[i]);
  // A value with no neighbour would be invisible on a line.
  const markerSizes = Array.from(values, (_, i) =>
    isDefined(i) && !isDefined(i - 1) && !isDefined(i + 1) ? 6 : 0,
  );
  return {
    x: steps,
    y: values,
    mode: markerSizes.some(Boolean) ? "lines+markers" : "lines",
    marker: { size: markerSizes, color, opacity: 1 },
    line: { color, width: 1.4, dash },
    error_y: { visible: Boolean(margin), array: margin ?? [], thickness: 0.5, width: 0, color },
    hoverinfo: "skip",
  };
}

/** Returns the padded range of the visible values. Plotly's autorange ignores the zoom. */
function computeYRange({ lines, level }) {
  let [low, high] = level ? [level[0], level[0]] : [Infinity, -Infinity];
  for (const { steps, values } of lines) {
    const end = Math.min(findFloorIndex(steps, getVisibleRange()[1]) + 1, steps.length - 1);
    for (let i = Math.max(findFloorIndex(steps, getVisibleRange()[0]), 0); i <= end; i++) {
      if (values[i] < low) low = values[i];
      if (values[i] > high) high = values[i];
    }
  }
  if (low > high) return [0, 1];
  // A difference at the level of rounding errors is drawn as a flat line.
  const isFlat = high - low <= 1e-11 * Math.abs(high);
  const padding = isFlat ? 0.01 * Math.abs(high) || 1 : 0.08 * (high - low);
  return [low - padding, high + padding];
}

function buildLayout(panel, node) {
  const levels = panel.level ? [panel.level[0]] : [];
  const horizontalLine = { xref: "paper", x0: 0, x1: 1, type: "line", layer: "above" };
  const annotation = { xref: "paper", x: 0, xanchor: "left", yref: "paper", showarrow: false };
  const [low, high] = computeYRange(panel);
  const [left, right, bottom] = ["--left", "--right", "--bottom"].map(getCssPixels);
  const { ticks, offset } = buildValueTicks(low, high, left);
  const axisName = view.report.clock ? "UTC" : "step";
  return {
    width: node.clientWidth,
    height: node.clientHeight,
    font: FONT,
    showlegend: false,
    hovermode: false,
    margin: { l: left, r: right, t: 4, b: bottom, autoexpand: false },
    xaxis: {
      ...AXIS_STYLE,
      ...buildStepTicks(node.clientWidth - left - right, left, right),
      range: [...getVisibleRange()],
      showgrid: false,
      showline: true,
      ticks: "outside",
      ticklen: 3,
      tickangle: 0,
    },
    yaxis: { ...AXIS_STYLE, ...ticks, range: [low, high] },
    shapes: levels.map((y) => ({
      ...horizontalLine,
      y0: y,
      y1: y,
      line: { color: "#56606b", width: 1, dash: "dash" },
    })),
    annotations: flattenTruthy([
      {
        ...annotation,
        xshift: 7 - left,
        xanchor: "center",
        y: 0.5,
        textangle: -90,
        text: panel.unit,
      },
      { ...annotation, xshift: -left, y: 0, yanchor: "top", yshift: -3, text: axisName },
      offset !== null && {
        ...annotation,
        y: 1,
        yanchor: "top",
        bgcolor: "#ffffffcc",
        text: `axis: difference from ${formatNumber(offset, 14)}`,
      },
      levels.map((y) => ({
        ...annotation,
        yref: "y",
        y,
        yanchor: y > (low + 3 * high) / 4 ? "top" : "bottom",
        text: `${panel.level[1]} level`,
      })),
    ]),
  };
}

/** Returns a line's value at the cursor, or NaN past its end, where a compared run may continue. */
function getCursorValue({ steps, values, is_interpolated }) {
  const i = findFloorIndex(steps, view.step);
  if (steps[i] === view.step) return values[i];
  if (is_interpolated) {
    const fraction = (view.step - steps[i]) / (steps[i + 1] - steps[i]);
    return values[i] + fraction * (values[i + 1] - values[i]);
  }
  const stride = steps.length > 1 ? steps[1] - steps[0] : 1;
  return view.step >= steps.at(-1) + stride ? NaN : values[i];
}

function renderLegendEntry(line, digits) {
  const style = { borderColor: line.colour, borderTopStyle: BORDER_STYLES[line.dash] };
  const stroke = line.label && html.i({ className: "stroke", style });
  const value = html.b({}, formatNumber(getCursorValue(line), digits));
  return html.span({}, stroke, `${line.label} `, value);
}

/** `getPanel` returns the current data, or nothing while the panel is not on the page. */
function createChartPanel(key, getPanel) {
  const [title, legend] = [createDiv("title"), createDiv("keys")];
  const chart = html.div({ className: "chart", role: "img" });
  const overlay = createOverlay();
  const plot = createDiv("plot", chart, overlay);
  attachBrush(plot, overlay);
  const drawChart = () => {
    const panel = getPanel();
    if (!panel) return;
    Plotly.react(chart, panel.lines.map(buildTrace), buildLayout(panel, chart), PLOTLY_CONFIG);
  };
  subscribe("range", () => {
    const panel = getPanel();
    if (!panel) return;
    plot.hidden = !panel.lines.length;
    chart.ariaLabel = panel.title;
    updateChildren(title, html.h2({}, panel.title), createNote(panel.note));
    scheduleDraw(chart, drawChart);
  });
  subscribe("step", () => {
    const digits = /price|forecast|record/.test(key) ? 5 : 3;
    const entries = getPanel()?.lines.map((line) => renderLegendEntry(line, digits));
    setChildren(legend, entries?.length ? entries : createNote("undefined, or not measured"));
  });
  const heading = createDiv("heading", title, legend);
  return html.section({ className: "panel", id: `panel-${key}` }, heading, plot);
}

function initPanels() {
  const nodeByKey = new Map();
  const rasters = getReports().map((_, index) => createRasterPanel(index));
  let [panels, recordPanels] = [[], []];
  const getNode = ({ key }) => {
    const getPanel = () => panels.find((panel) => panel.key === key);
    if (!nodeByKey.has(key)) nodeByKey.set(key, createChartPanel(key, getPanel));
    return nodeByKey.get(key);
  };
  // An update of a live run, or another selected trader, can add or move panels.
  const arrangePanels = () => {
    recordPanels = buildRecordPanels();
    panels = [...view.report.panels, ...recordPanels];
    const isLeading = ({ key }) => ["price", "forecasts"].includes(key) || key.startsWith("record");
    const isMain = ({ main, lines }) => main && lines.length > 0;
    const listNodes = (predicate) => panels.filter(predicate).map(getNode);
    const main = [
      ...listNodes((panel) => isMain(panel) && isLeading(panel)),
      ...rasters,
      ...listNodes((panel) => isMain(panel) && !isLeading(panel)),
    ];
    for (const [container, nodes] of [
      [getElement("main-panels"), main],
      [getElement("more-panels"), listNodes((panel) => !isMain(panel))],
    ]) {
      const isChanged = nodes.some((node, i) => container.children[i] !== node);
      if (isChanged || nodes.length !== container.children.length) setChildren(container, nodes);
    }
  };
  let arrangedTrader = null;
  subscribe("report", () => {
    document.body.classList.toggle("has-clock", Boolean(view.report.clock));
    arrangedTrader = view.trader;
    arrangePanels();
  });
  subscribe("trader", () => {
    if (arrangedTrader === view.trader) return;
    const hadRecordPanels = recordPanels.length > 0;
    arrangedTrader = view.trader;
    arrangePanels();
    if (hadRecordPanels || recordPanels.length) ["range", "step"].forEach(emitChange);
  });
}
