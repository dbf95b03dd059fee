// The view state, and the controls that change it: slider, play button and flags.

const view = {
  report: null,
  step: 0,
  span: [0, 0],
  zoom: null,
  trader: null,
  asset: null,
  grouping: null,
  // In a live view: whether the cursor advances to each new step.
  isFollowing: false,
  // In a live view: whether the address names a step that has not arrived yet.
  isLinkPending: false,
};
const listeners = { report: [], range: [], step: [], trader: [] };
const subscribe = (changes, listener) =>
  changes.split(" ").forEach((c) => listeners[c].push(listener));
const emitChange = (change) => listeners[change].forEach((listener) => listener());

const emitAllChanges = () => Object.keys(listeners).forEach(emitChange);

const PLAY_SECONDS = 20;
const MARK_LINE_STYLES = { alarm: "solid", onset: "dashed", event: "dotted" };
const MIN_ZOOM_STEPS = 2;
const FLAG_LANES = 3;
const FLAG_HEIGHT = 17;

const getReports = () => view.report.reports;
const isComparison = () => getReports().length > 1;
const getVisibleRange = () => view.zoom ?? [view.span[0], Math.max(view.span[1], view.span[0] + 1)];
const stepToFraction = (step) =>
  (step - getVisibleRange()[0]) / (getVisibleRange()[1] - getVisibleRange()[0]);
const fractionToStep = (fraction) =>
  getVisibleRange()[0] + fraction * (getVisibleRange()[1] - getVisibleRange()[0]);

function renderBadge(report) {
  if (!isComparison()) return null;
  const index = getReports().indexOf(report);
  const background = view.report.colours.compared[index];
  return html.span({ className: "letter", style: { background } }, "AB"[index]);
}

function setStep(step) {
  view.step = clamp(Math.round(step), ...(view.zoom ?? view.span));
  view.isLinkPending = false;
  view.isFollowing = view.step === view.span[1] && !view.zoom;
  emitChange("step");
}

/** Returns a range of whole steps within the input, or null if that is all of it. */
function normalizeZoom(bounds) {
  const [first, last] = view.span;
  if (!bounds || last - first <= MIN_ZOOM_STEPS) return null;
  const low = clamp(Math.round(bounds[0]), first, last - MIN_ZOOM_STEPS);
  const high = clamp(Math.round(bounds[1]), low + MIN_ZOOM_STEPS, last);
  return low === first && high === last ? null : [low, high];
}

function setZoom(bounds) {
  view.zoom = normalizeZoom(bounds);
  emitChange("range");
  setStep(view.step);
}

/** A drag across `target` zooms every chart. A click moves the cursor, and calls `onClick`. */
function attachBrush(target, overlay, onClick) {
  const brush = html.i({ className: "brush", hidden: true });
  overlay.append(brush);
  const locate = ({ clientX }) => {
    const box = overlay.getBoundingClientRect();
    return { x: clientX, fraction: clamp((clientX - box.left) / box.width, 0, 1) };
  };
  let start = null;
  const isDragging = (pointer) => start && Math.abs(pointer.x - start.x) > 8;
  const listFractions = (pointer) => [pointer.fraction, start.fraction].sort((a, b) => a - b);
  const endDrag = () => ([start, brush.hidden] = [null, true]);
  target.onpointerdown = (event) => {
    if (event.button) return;
    start = locate(event);
    target.setPointerCapture(event.pointerId);
  };
  target.addEventListener("pointermove", (event) => {
    brush.hidden = !isDragging(locate(event));
    if (brush.hidden) return;
    const [low, high] = listFractions(locate(event));
    Object.assign(brush.style, { left: formatPercent(low), width: formatPercent(high - low) });
  });
  target.onpointerup = (event) => {
    const pointer = locate(event);
    if (isDragging(pointer)) {
      setZoom(listFractions(pointer).map(fractionToStep));
    } else if (start) {
      jumpToStep(fractionToStep(pointer.fraction));
      onClick?.(event);
    }
    endDrag();
  };
  target.onpointercancel = endDrag;
}

/** Creates a button that selects a trader. */
const createTraderLink = (name) =>
  html.button({ className: "link name", title: name, onclick: () => selectTrader(name) }, name);

/** Lists traders as links, with all but the first few collapsed. */
function renderTraderLinks(report, traders, maxCount) {
  const toLinks = (indices) => indices.map((i) => createTraderLink(report.traders[i] ?? "unknown"));
  const rest = traders.slice(maxCount);
  const more = createLink(`and ${formatInteger(rest.length)} more`, () =>
    more.replaceWith(...toLinks(rest)),
  );
  return html.span(
    { className: "names" },
    toLinks(traders.slice(0, maxCount)),
    rest.length && more,
  );
}

function selectTrader(trader) {
  view.trader = trader;
  view.isLinkPending = false;
  emitChange("trader");
}

function collectMarks(reports = getReports()) {
  const { compared, marks } = view.report.colours;
  const allMarks = reports.flatMap((report) => {
    const index = getReports().indexOf(report);
    return report.marks.map((mark, rank) => ({
      ...mark,
      rank,
      owner: isComparison() ? index : null,
      prefix: isComparison() ? `${"AB"[index]} ` : "",
      colour: isComparison() && mark.kind !== "event" ? compared[index] : marks[mark.kind],
    }));
  });
  // A mark that both runs have is shown once.
  const markByKey = new Map();
  for (const mark of allMarks.sort((a, b) => a.rank - b.rank)) {
    const key = `${mark.step} ${mark.text}`;
    const duplicate = markByKey.get(key);
    const shared = { owner: null, prefix: "", colour: marks[mark.kind] };
    markByKey.set(key, duplicate ? { ...duplicate, ...shared } : mark);
  }
  return [...markByKey.values()];
}

/** Creates the layer that shows the marks and the cursor over one plot. */
function createOverlay(getShownReports = () => getReports()) {
  const marks = html.div();
  const cursor = html.i({ className: "cursor" });
  const node = createDiv("overlay", marks, cursor);
  const renderMark = ({ step, until, kind, colour, owner }) => {
    const left = formatPercent(stepToFraction(step));
    const right = formatPercent(1 - stepToFraction(until));
    const line = html.i({
      style: { left, borderLeft: `1.5px ${MARK_LINE_STYLES[kind]} ${colour}` },
    });
    if (!until) return line;
    // An interval that only one of two runs has is a bar in that run's colour and lane.
    const lane = owner !== null && {
      top: `${5 * owner}px`,
      height: "4px",
      background: view.report.colours.compared[owner],
    };
    const ramp = html.i({ className: "ramp", style: { left, right, ...lane } });
    return [ramp, line];
  };
  const updateMarks = () => setChildren(marks, collectMarks(getShownReports()).map(renderMark));
  const updateCursor = () => (cursor.style.left = formatPercent(stepToFraction(view.step)));
  subscribe("range", updateMarks);
  subscribe("step range", updateCursor);
  return node;
}

/** Labels as many marks as fit, each in the lowest lane where it overlaps no other label. */
function drawFlags() {
  const container = getElement("flags");
  const width = container.clientWidth;
  const placed = [];
  setChildren(container);
  const marks = collectMarks().slice(0, 30);
  const priorityXs = marks.slice(0, 6).map((mark) => stepToFraction(mark.step) * width);
  const countCoveredMarks = ({ left, right }) =>
    priorityXs.filter((x) => left < x && x < right).length;
  for (const mark of marks) {
    const x = stepToFraction(mark.step) * width;
    if (x < 0 || x > width) continue;
    const label = html.span({}, `${mark.prefix}${mark.label} ${formatInteger(mark.step)}`);
    const flag = html.button({ className: `flag ${mark.kind}`, title: mark.text }, label);
    container.append(flag);
    const flagWidth = flag.offsetWidth + 4;
    const candidates = Array.from({ length: FLAG_LANES }, (_, lane) => [
      { lane, x, left: x, right: x + flagWidth },
      { lane, x, left: x - flagWidth, right: x },
    ]).flat();
    // A label in the lowest lane would leave no position for a mark that it covers.
    const getCost = (p) => (!p.lane && countCoveredMarks(p) ? FLAG_LANES : p.lane);
    candidates.sort(
      (a, b) => getCost(a) - getCost(b) || countCoveredMarks(a) - countCoveredMarks(b),
    );
    const areDisjoint = (a, b) => {
      if (a.lane === b.lane) return a.right <= b.left || a.left >= b.right;
      const [lower, upper] = a.lane < b.lane ? [a, b] : [b, a];
      return upper.x <= lower.left || upper.x >= lower.right;
    };
    const position = candidates.find(
      (p) => p.left >= 0 && p.right <= width && placed.every((o) => areDisjoint(p, o)),
    );
    if (!position) {
      flag.remove();
      continue;
    }
    placed.push(position);
    const border = `1.5px ${MARK_LINE_STYLES[mark.kind]} ${mark.colour}`;
    const anchor =
      position.left === x
        ? { left: `${x}px`, borderLeft: border }
        : { right: `${width - x}px`, borderRight: border };
    Object.assign(flag.style, anchor, { height: `${(position.lane + 1) * FLAG_HEIGHT}px` });
    flag.onclick = () => jumpToStep(mark.step);
  }
  container.style.height = `${FLAG_HEIGHT * (1 + Math.max(0, ...placed.map((position) => position.lane)))}px`;
}

const createStepLink = (step) => createLink(`Step ${formatInteger(step)}`, () => jumpToStep(step));

function showEventList() {
  const marks = collectMarks().sort((a, b) => a.step - b.step);
  const renderItem = (mark) =>
    html.li({}, createStepLink(mark.step), ` ${mark.prefix}${mark.text}`);
  getElement("events").hidden = !marks.length;
  setChildren(getElement("events").querySelector("ol"), marks.map(renderItem));
}

let animationFrameId = null;

function pausePlayback() {
  cancelAnimationFrame(animationFrameId);
  animationFrameId = null;
  Object.assign(getElement("play"), { className: "", ariaLabel: "Play" });
}

function startPlayback() {
  let position = view.step >= getVisibleRange()[1] ? getVisibleRange()[0] : view.step;
  let previousTime = performance.now();
  let lastDrawTime = 0;
  const advanceFrame = (now) => {
    const [first, last] = getVisibleRange();
    position = clamp(position, first, last);
    position +=
      (Math.max(now - previousTime, 0) / 1000) * Math.max((last - first) / PLAY_SECONDS, 4);
    previousTime = now;
    // All nodes of a herd change colour together, so the redraw rate is limited to avoid flashing.
    if (now - lastDrawTime > 120 || position >= last) {
      lastDrawTime = now;
      setStep(Math.min(position, last));
    }
    if (position >= last) pausePlayback();
    else animationFrameId = requestAnimationFrame(advanceFrame);
  };
  Object.assign(getElement("play"), { className: "playing", ariaLabel: "Pause" });
  animationFrameId = requestAnimationFrame(advanceFrame);
}

function jumpToStep(step) {
  pausePlayback();
  if (step < getVisibleRange()[0] || step > getVisibleRange()[1]) setZoom(null);
  setStep(step);
}

function initControls() {
  const slider = getElement("slider");
  slider.oninput = () => jumpToStep(slider.valueAsNumber);
  getElement("play").onclick = () =>
    animationFrameId === null ? startPlayback() : pausePlayback();
  getElement("unzoom").onclick = () => setZoom(null);
  subscribe("report", showEventList);
  subscribe("range", () => {
    [slider.min, slider.max] = getVisibleRange();
    getElement("unzoom").hidden = !view.zoom;
    getElement("hint").textContent = view.zoom
      ? ""
      : "Click a chart to go to a step; drag across it to zoom.";
    drawFlags();
  });
  subscribe("step", () => {
    const { clock } = view.report;
    const index = clock ? findFloorIndex(clock.steps, view.step) : -1;
    const qualifier = clock?.steps[index] === view.step ? "" : "after ";
    slider.value = view.step;
    getElement("now").value = `Step ${formatInteger(view.step)}`;
    getElement("time").value = index < 0 ? "" : qualifier + formatTime(clock.times[index]);
  });
}
