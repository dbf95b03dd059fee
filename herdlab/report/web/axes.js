// Tick positions and labels. Plotly's own can fall between steps, or overflow the fixed margins.

const [MINUTE, HOUR, DAY] = [60e3, 3600e3, 86400e3];
const CLOCK_INTERVALS = [
  ...[1, 10, 100, 1e3, 5e3, 15e3],
  ...[1, 2, 5, 10, 15, 30].map((count) => count * MINUTE),
  ...[1, 2, 3, 6, 12].map((count) => count * HOUR),
];
const TICK_GAP = 14;
/** The width of the axis name at the left of the step labels. */
const AXIS_NAME_WIDTH = 30;
/** The width of the rotated unit at the left of the value labels. */
const UNIT_WIDTH = 18;

const textContext = html.canvas().getContext("2d");
textContext.font = `${FONT.size}px ${FONT.family}`;
const measureText = (text) =>
  Math.max(...text.split("<br>").map((line) => textContext.measureText(line).width));

/** Returns the smallest of 1, 2 and 5 times a power of ten that is at least `value`. */
function roundUpInterval(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * ([1, 2, 5].find((factor) => factor * power >= value * (1 - 1e-9)) ?? 10);
}

function listMultiples(low, high, interval) {
  const first = Math.ceil(low / interval - 1e-9);
  const length = Math.floor(high / interval + 1e-9) + 1 - first;
  return Array.from({ length }, (_, i) => Number(((first + i) * interval).toPrecision(15)));
}

const listRoundValues = (low, high, maxCount) =>
  listMultiples(low, high, roundUpInterval((high - low) / maxCount));

/** Keeps the ticks whose labels overlap no earlier one and lie within the pixel bounds. */
function dropCrowdedTicks(ticks, toPixel, left = -Infinity, right = Infinity) {
  const kept = ticks.filter(({ value, text }) => {
    const [x, halfWidth] = [toPixel(value), measureText(text) / 2];
    const isFitting = x - halfWidth >= left && x + halfWidth <= right;
    if (isFitting) left = x + halfWidth + TICK_GAP;
    return isFitting;
  });
  return { tickvals: kept.map(({ value }) => value), ticktext: kept.map(({ text }) => text) };
}

/** Steps without a trade are skipped, so each tick is the first step after a round time. */
function listClockTicks({ steps, times }, maxCount) {
  const [first, last] = getVisibleRange();
  const [start, end] = [findFloorIndex(steps, first - 1) + 1, findFloorIndex(steps, last)];
  if (end < start) return [];
  const minInterval = (times[end] - times[start]) / maxCount;
  const interval =
    CLOCK_INTERVALS.find((each) => each >= minInterval) ??
    DAY * roundUpInterval(Math.max(minInterval / DAY, 1));
  const boundaries = listMultiples(times[start], times[end], interval);
  let indices = [...new Set(boundaries.map((time) => findFloorIndex(times, time - 0.5) + 1))];
  // A label near either end may have no room.
  const isInner = (index) => Math.abs(stepToFraction(steps[index]) - 0.5) < 0.42;
  const toIndex = (fraction) => Math.round(start + fraction * (end - start));
  if (indices.filter(isInner).length < 2) indices = [...new Set([0.15, 0.5, 0.85].map(toIndex))];
  const isMultipleOf = (unit) => indices.every((index) => times[index] % unit === 0);
  const timeLength = isMultipleOf(MINUTE) ? 5 : isMultipleOf(1e3) ? 8 : 12;
  return indices.map((index) => {
    const [date, time] = new Date(times[index]).toISOString().split("T");
    const text = isMultipleOf(DAY) ? date : `${time.slice(0, timeLength)}<br>${date}`;
    return { value: steps[index], text };
  });
}

/** Returns ticks at whole steps, labelled with clock times if the input has them. */
function buildStepTicks(width, leftMargin, rightMargin) {
  const { clock } = view.report;
  const [first, last] = getVisibleRange();
  const labelWidth = measureText(clock ? "2000-00-00" : formatInteger(last));
  const maxCount = Math.max(width / (labelWidth + 2 * TICK_GAP), 3.5);
  const interval = roundUpInterval(Math.max((last - first) / maxCount, 1));
  const ticks = clock
    ? listClockTicks(clock, maxCount)
    : listMultiples(first, last, interval).map((value) => ({ value, text: formatInteger(value) }));
  const toPixel = (step) => stepToFraction(step) * width;
  return dropCrowdedTicks(ticks, toPixel, AXIS_NAME_WIDTH - leftMargin, width + rightMargin);
}

function formatCompact(value) {
  const size = Math.abs(value);
  if (size && (size < 1e-3 || size >= 1e15))
    return Number(value.toPrecision(10)).toExponential().replace("+", "");
  const notation = size >= 1e4 ? "compact" : "standard";
  return (value || 0).toLocaleString("en-US", { notation, maximumSignificantDigits: 10 });
}

/** Returns ticks whose labels fit `margin`. If needed, they are relative to a returned `offset`. */
function buildValueTicks(low, high, margin) {
  const tickvals = listRoundValues(low, high, 4.5);
  const ticktext = tickvals.map(formatCompact);
  if (ticktext.every((text) => measureText(text) <= margin - UNIT_WIDTH))
    return { ticks: { tickvals, ticktext }, offset: null };
  const formatGap = (value) => formatCompact(Number((value - tickvals[0]).toPrecision(2)));
  return { ticks: { tickvals, ticktext: tickvals.map(formatGap) }, offset: tickvals[0] };
}
