// Loads Plotly, and draws its charts without blocking the page: on screen, and before printing.

const FONT = { family: getComputedStyle(document.body).fontFamily, size: 11, color: "#56606b" };
const AXIS_STYLE = { gridcolor: "#eceff1", linecolor: "#c4c8cc", zeroline: false };
// The page handles the pointer itself, so that no chart has a range of its own.
const PLOTLY_CONFIG = { displayModeBar: false, showTips: false, staticPlot: true };
const MAX_NARROW_WIDTH = 860;
const DRAW_SLICE_MILLISECONDS = 40;

/** Plotly interprets some HTML tags and %{...} templates in any label. */
const escapePlotlyText = (text) =>
  String(text).replace(/[&<>%]/g, (character) => `&#${character.charCodeAt(0)};`);

const pendingDraws = new Map();
let isDrawScheduled = false;
/** Redraws everything whose size depends on the width of the page. */
let onLayoutChange = () => {};

/** Runs the pending draws of the charts that are not collapsed, until `deadline`. */
function runPendingDraws(deadline = Infinity) {
  for (const [node, draw] of pendingDraws) {
    if (!node.isConnected) pendingDraws.delete(node);
    if (node.closest("details:not([open])") || !node.clientWidth) continue;
    if (performance.now() > deadline) return schedulePendingDraws();
    if (!window.Plotly) document.head.append(html.script({ text: getElement("plotly").text }));
    pendingDraws.delete(node);
    draw();
  }
}

/** Plotly takes most of a second to start, so the rest of the page is painted first. */
function schedulePendingDraws() {
  if (isDrawScheduled) return;
  isDrawScheduled = true;
  const run = () => {
    isDrawScheduled = false;
    runPendingDraws(performance.now() + DRAW_SLICE_MILLISECONDS);
  };
  requestAnimationFrame(() => setTimeout(run));
}

function scheduleDraw(node, draw) {
  pendingDraws.set(node, draw);
  schedulePendingDraws();
}

function initLayout() {
  const root = document.documentElement;
  let [width, isPrinting] = [root.clientWidth, false];
  const updateLayout = () => {
    width = root.clientWidth;
    root.classList.toggle("printing", isPrinting);
    root.classList.toggle("narrow", isPrinting || width <= MAX_NARROW_WIDTH);
    onLayoutChange();
  };
  updateLayout();
  new ResizeObserver(() => {
    if (!isPrinting && width !== root.clientWidth) requestAnimationFrame(updateLayout);
  }).observe(root);
  document.addEventListener("toggle", schedulePendingDraws, true);
  for (const name of ["beforeprint", "afterprint"]) {
    addEventListener(name, () => {
      isPrinting = name === "beforeprint";
      updateLayout();
      runPendingDraws();
    });
  }
}
