// The view in the URL fragment, so that a link, a reload and the Back button restore it.

function getDefaultStep() {
  const [first] = getReports();
  if (view.report.live || first.saved) return view.span[1];
  const findMarkStep = (kind) => first.marks.find((mark) => mark.kind === kind)?.step;
  const steps = [findMarkStep("onset"), getGrouping(first).main?.step].filter(Number.isFinite);
  return steps.length ? Math.max(...steps) : (findMarkStep("alarm") ?? view.span[1]);
}

/** Sets the view from the fragment. An absent or invalid value gives the default. */
function applyFragment() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  const readName = (key, listNames) => {
    const name = parameters.get(key);
    return getReports().some((report) => listNames(report).includes(name)) ? name : null;
  };
  view.trader = readName("trader", (report) => report.traders);
  view.asset = readName("asset", (report) => report.raster?.assets ?? []);
  view.grouping = readName("group", (report) => Object.keys(report.groupings));
  const step = parseInt(parameters.get("step")?.replaceAll(",", ""));
  const bounds = ["from", "to"].map((key) => parseInt(parameters.get(key)));
  const isZoomed = bounds.every(Number.isFinite) && !(step < bounds[0] || step > bounds[1]);
  view.zoom = normalizeZoom(isZoomed ? bounds : null);
  view.step = clamp(Number.isFinite(step) ? step : getDefaultStep(), ...(view.zoom ?? view.span));
  view.isFollowing = !Number.isFinite(step) && !view.zoom;
  view.isLinkPending = isLive() && Math.max(step || 0, bounds[1] || 0) > view.span[1];
  emitAllChanges();
}

/** A live view that follows the run omits the step, so its link follows the run too. */
function formatFragment() {
  const entries = Object.entries({
    step: isLive() && view.isFollowing ? null : view.step,
    trader: view.trader,
    asset: view.asset,
    group: view.grouping,
    from: view.zoom?.[0],
    to: view.zoom?.[1],
  });
  return `#${new URLSearchParams(entries.filter(([, value]) => (value ?? null) !== null))}`;
}

function initAddress() {
  applyFragment();
  // A page embedded in a notebook has no address.
  if (location.protocol === "about:") return;
  let timer = null;
  let knownHash = location.hash;
  const writeFragment = () => {
    timer = null;
    // If the hash differs, the address was edited and `hashchange` has yet to fire.
    if (location.hash !== knownHash || view.isLinkPending) return;
    history.replaceState(null, "", formatFragment());
    knownHash = location.hash;
  };
  // Browsers limit the rate of history updates.
  subscribe("step trader", () => (timer ??= setTimeout(writeFragment, 350)));
  addEventListener("hashchange", () => {
    knownHash = location.hash;
    pausePlayback();
    applyFragment();
  });
}
