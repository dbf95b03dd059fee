"""Take docs/demo.png, the first screen of the page that `herdlab demo` writes."""

import subprocess
import sys
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

DOCS = Path(__file__).parent
sys.path.insert(0, str(DOCS.parent / "tests"))

WIDTH, HEIGHT, SCALE = 1520, 1400, 1.25
URL_FRAGMENT = "#trader=crowd-follower-3"


def get_bottom(element):
    box = element.bounding_box()
    return box["y"] + box["height"]


def main():
    from helpers.browser import launch_browser, wait_until_drawn

    with TemporaryDirectory() as temp_path, launch_browser() as browser:
        path = Path(temp_path, "demo.html")
        subprocess.run([sys.executable, "-m", "herdlab", "demo", "--out", path], check=True)
        size = {"width": WIDTH, "height": HEIGHT}
        page = browser.new_page(viewport=size, device_scale_factor=SCALE)
        page.goto(path.as_uri() + URL_FRAGMENT)
        wait_until_drawn(page)
        page.locator("#main-panels .panel").last.locator(".js-line").first.wait_for()
        page.locator(".probabilities").wait_for()
        # The picture ends under the trader's answer, at the bottom of a chart.
        answer = get_bottom(page.locator(".probabilities"))
        bottoms = map(get_bottom, page.locator("#main-panels .panel").all())
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": min(y for y in bottoms if y > answer) + 6}
        picture = Image.open(BytesIO(page.screenshot(clip=clip))).convert("RGB")
    picture.quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2).save(
        DOCS / "demo.png", optimize=True
    )


if __name__ == "__main__":
    main()
