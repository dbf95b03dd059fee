// Entry point: builds the page.

function showFindings() {
  const { divergence } = view.report;
  getElement("finding").className = isComparison() ? "two" : "";
  updateChildren(
    getElement("finding"),
    getReports().map((each) => renderFinding(each.finding, renderBadge(each), renderStatus(each))),
    divergence && html.p({}, html.b({}, divergence)),
  );
}

async function loadPayload({ transcripts, ...payload }) {
  view.report = { ...(await decodeArrays(payload)), transcripts };
  view.span = [
    Math.min(...getReports().map((report) => report.span[0])),
    Math.max(...getReports().map((report) => report.span[1])),
  ];
}

async function showReports(payload) {
  await loadPayload(payload);
  getElement("stage").hidden = false;
  subscribe("report", showFindings);
  subscribe("report", showSummaryCards);
  initControls();
  initPanels();
  initAuction();
  initGraphs();
  initTraderPanel();
  initLeaders();
  initFeed();
  initLiveView();
  initAddress();
  onLayoutChange = () => ["range", "step"].forEach(emitChange);
  pollLiveRun();
}

initLayout();
const initialPayload = JSON.parse(getElement("data").textContent);
await (initialPayload.kind === "sweep" ? showSweep(initialPayload) : showReports(initialPayload));
document.body.dataset.ready = "";
