"""The size of the report's page, and the time until it is usable in Chromium.

python benchmarks/page.py [PAGE.html ...]    # the demo's page, then these
"""

import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from helpers.browser import LAPTOP, launch_browser, wait_until_drawn

LOADS, MOVES = 5, 20
SCRUB = """async (moves) => {
  const slider = document.getElementById("slider");
  for (let move = 1; move <= moves; move++) {
    slider.value = (slider.max * move) / moves;
    slider.dispatchEvent(new Event("input"));
    await new Promise(requestAnimationFrame);
  }
}"""


def measure_load(browser, path):
    """Seconds until the charts are drawn; the CPU seconds of that; milliseconds a slider move."""
    page = browser.new_page(**LAPTOP)
    cdp_session = page.context.new_cdp_session(page)
    cdp_session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def read_metric(name):
        metrics = cdp_session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == name)

    started = time.perf_counter()
    page.goto(path.as_uri(), wait_until="commit")
    wait_until_drawn(page)
    seconds, cpu_seconds, before = (
        time.perf_counter() - started,
        read_metric("ProcessTime"),
        read_metric("ThreadTime"),
    )
    page.evaluate(SCRUB, MOVES)
    move = 1000 * (read_metric("ThreadTime") - before) / MOVES
    page.close()
    return seconds, cpu_seconds, move


def print_measurements(browser, path):
    loads = [measure_load(browser, path) for _ in range(LOADS)]
    seconds, cpu_seconds, move = map(median, zip(*loads, strict=True))
    size = path.stat().st_size / 1e6
    print(
        f"| {path.name} | {size:.1f} | {seconds:.1f} | {cpu_seconds:.1f} | {move:.0f} |", flush=True
    )


if __name__ == "__main__":
    print("| Page | MB | Opens in, s | Of CPU, s | A slider move, CPU ms |\n" + "|---" * 5 + "|")
    with TemporaryDirectory() as temp_path, launch_browser() as browser:
        demo = Path(temp_path, "demo.html")
        command = [sys.executable, "-m", "herdlab", "demo", "--out", demo]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        for path in (demo, *map(Path, sys.argv[1:])):
            print_measurements(browser, path.resolve())
