// The supply and demand curves of a call market's auction at the cursor.

/** Returns each side's price levels in priority order, with the cumulative quantity. */
function buildAuctionCurves(report) {
  const { auctions } = report.run;
  const rows = findEqualIndices(auctions.step, view.step).filter(
    (row) => auctions.asset[row] === getAssetIndex(report),
  );
  return [1, -1].map((side) => {
    let total = 0;
    // An order without a limit accepts any price.
    const getPrice = (row) => auctions.price[row] || side * Infinity;
    return rows
      .filter((row) => auctions.side[row] === side)
      .sort((a, b) => side * (getPrice(b) - getPrice(a)))
      .map((row) => ({ price: getPrice(row), total: (total += auctions.quantity[row]) }));
  });
}

function getAuctionResult(report) {
  const { stepCount, prices, volumes } = report.run.auctions;
  const index = view.step * report.raster.allAssets + getAssetIndex(report);
  return view.step < stepCount ? { price: prices[index], volume: volumes[index] } : null;
}

function drawAuction(chart, report) {
  const result = getAuctionResult(report);
  if (!result) return;
  const curves = buildAuctionCurves(report);
  const prices = [result.price, ...curves.flat().map(({ price }) => price)].filter(Number.isFinite);
  // A few orders far from the market would flatten the part where the curves cross.
  const low = Math.max(
    prices.reduce((a, b) => Math.min(a, b)),
    result.price / 3,
  );
  const high = Math.min(
    prices.reduce((a, b) => Math.max(a, b)),
    result.price * 3,
  );
  const padding = 0.12 * (high - low) || 0.1 * high;
  const range = [Math.max(low - padding, 0), high + padding];
  const { buy, sell } = view.report.colours.actions;
  const traces = curves.map((levels, index) => {
    const y = levels.map(({ price }) => clamp(price, ...range));
    return {
      x: [0, ...levels.map(({ total }) => total)],
      y: [...y, range[index]],
      mode: "lines",
      line: { shape: "hv", color: [buy, sell][index], width: 2 },
    };
  });
  const point = { x: [result.volume], y: [result.price], mode: "markers", cliponaxis: false };
  const buildAxis = (text) => ({ ...AXIS_STYLE, title: { text, standoff: 4 }, automargin: true });
  const layout = {
    width: chart.clientWidth,
    height: chart.clientHeight,
    font: FONT,
    showlegend: false,
    margin: { l: 44, r: 12, t: 6, b: 34 },
    xaxis: { ...buildAxis("units"), rangemode: "tozero", showline: true },
    yaxis: { ...buildAxis("limit price"), range },
  };
  const marker = { color: TEXT_COLOR, size: 8 };
  Plotly.react(chart, [...traces, { ...point, marker }], layout, PLOTLY_CONFIG);
}

function formatAuctionCaption(report) {
  const result = getAuctionResult(report);
  if (view.step > report.span[1]) return "This run has ended.";
  if (!result)
    return `The page has the first ${formatCount(report.run.auctions.stepCount, "auction")}.`;
  const [demand, supply] = buildAuctionCurves(report).map((levels) => levels.at(-1)?.total ?? 0);
  const outcome = result.volume
    ? `${formatNumber(result.volume, 6)} traded at ${formatNumber(result.price, 6)}`
    : "no trade";
  const asset = report.raster.allAssets > 1 ? ` of ${getAssetName(report)}` : "";
  return `Bids for ${formatNumber(demand, 6)} units${asset} and offers of ${formatNumber(supply, 6)}: ${outcome}.`;
}

function initAuction() {
  const { buy, sell } = view.report.colours.actions;
  const createFigure = (index) => {
    const chart = html.div({ className: "chart", role: "img", ariaLabel: "Supply and demand" });
    const caption = createNoteParagraph();
    subscribe("step", () => {
      const report = getReports()[index];
      if (!report.raster || !report.run?.auctions) return;
      getElement("auction").hidden = false;
      chart.hidden = !getAuctionResult(report);
      setChildren(caption, renderBadge(report), formatAuctionCaption(report));
      scheduleDraw(chart, () => drawAuction(chart, getReports()[index]));
    });
    return getReports()[index].run?.auctions && [chart, caption];
  };
  const legend = createDiv(
    "keys",
    html.span({}, createSwatch(buy), "demand"),
    html.span({}, createSwatch(sell), "supply"),
  );
  const figures = getReports().map((_, index) => createFigure(index));
  setChildren(getElement("auction"), createHeading("Call auction", legend), figures);
}
