// The live view: the run's status, and polling for new steps.

const POLL_MILLISECONDS = 500;
const STATUS_LABELS = { running: "Live", failed: "Not updating" };

const isLive = () => !["finished", "failed", undefined].includes(view.report.live?.status);

/** A saved page has a status only if its run had stopped. */
function renderStatus({ run }) {
  const { status, reason } = view.report.live ?? { status: run?.stop && "stopped" };
  if (!status) return null;
  const stop = status === "stopped" && run?.stop;
  const label = stop?.label ?? STATUS_LABELS[status] ?? status[0].toUpperCase() + status.slice(1);
  const text = flattenTruthy([label, stop ? stop.reason : reason]).join(": ");
  return html.p(
    {},
    html.span({ id: "status", className: status === "running" ? status : "" }, text),
    stop && ["Continue it with ", html.code({ id: "resume" }, stop.command)],
  );
}

async function pollLiveRun() {
  let lastUpdateTime = Date.now();
  while (isLive()) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MILLISECONDS));
    let payload;
    try {
      payload = await (await fetch(`data/${view.report.live.version}`)).json();
    } catch {
      view.report.live = { status: "failed", reason: "herdlab watch has ended" };
      return emitAllChanges();
    }
    if (!payload) {
      // A run that was killed leaves its file marked as running.
      const minutes = Math.floor((Date.now() - lastUpdateTime) / 60_000);
      if (minutes && view.report.live.status === "running") {
        view.report.live.reason = `no new step for ${formatCount(minutes, "minute")}`;
        showFindings();
      }
      continue;
    }
    lastUpdateTime = Date.now();
    await loadPayload(payload);
    if (view.isFollowing) view.step = view.span[1];
    if (view.isLinkPending) applyFragment();
    else emitAllChanges();
  }
}

function initLiveView() {
  const button = getElement("go-live");
  button.onclick = () => {
    pausePlayback();
    setZoom(null);
    setStep(view.span[1]);
  };
  subscribe("step", () => (button.hidden = !isLive() || view.isFollowing));
}
