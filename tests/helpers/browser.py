"""The system's Chromium, driven by Playwright, with network access limited to loopback."""

import shutil
from base64 import b64decode
from contextlib import contextmanager
from io import BytesIO

import numpy as np
from PIL import Image

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("google-chrome")
FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
LAPTOP = {"viewport": {"width": 1366, "height": 800}}
PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}


@contextmanager
def launch_browser():
    from playwright.sync_api import sync_playwright

    if not CHROMIUM_PATH:
        raise SystemExit("this needs chromium or google-chrome on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM_PATH, args=FLAGS)
        yield browser
        browser.close()


def wait_until_drawn(page):
    """Wait until the script has run and the first chart, which is drawn last, exists."""
    page.locator("body[data-ready]").wait_for()
    page.locator(".chart .main-svg").first.wait_for()


def select_step(page, step):
    page.locator("#slider").fill(str(step))
    page.locator("#now").get_by_text(f"Step {step:,}", exact=True).wait_for()


def locate_field(page, name):
    """Locate a value of the selected trader's account."""
    return page.locator(".facts div", has=page.get_by_text(name, exact=True)).locator("dd")


def drag_across(page, selector, start, stop):
    """Drag between two fractions of an element's width."""
    page.locator(selector).scroll_into_view_if_needed()
    box = page.locator(selector).bounding_box()
    y = box["y"] + box["height"] / 2
    page.mouse.move(box["x"] + start * box["width"], y)
    page.mouse.down()
    page.mouse.move(box["x"] + stop * box["width"], y, steps=2)
    page.mouse.up()


def read_pixels(canvas):
    """Return a canvas as RGBA, shape (height, width, 4)."""
    url = canvas.evaluate("(canvas) => canvas.toDataURL()")
    return np.asarray(Image.open(BytesIO(b64decode(url.partition(",")[2]))).convert("RGBA"))


def read_rows(table):
    return table.evaluate(
        "(table) => [...table.tBodies[0].rows].map((r) => [...r.cells].map((c) => c.innerText))"
    )
