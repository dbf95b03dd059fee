"""The page's address, zoom, axes and printing, in a real browser."""

import re
from itertools import pairwise

import pandas as pd
import pytest
from helpers.browser import (
    LAPTOP,
    PHONE,
    drag_across,
    locate_field,
    select_step,
    wait_until_drawn,
)
from helpers.report_inputs import LEADER, START_TIME

expect = pytest.importorskip("playwright.sync_api").expect

CHARTS_MATCH_SLIDER = """() => {
  const { min, max } = document.getElementById("slider");
  const charts = [...document.querySelectorAll("#main-panels .chart")];
  const hasRange = (chart) => `${chart.layout?.xaxis.range}` === `${min},${max}`;
  return charts.length > 2 && charts.every(hasRange);
}"""
TICKS = """(charts) => charts.map((chart) => {
  const getBox = (node) => node.getBoundingClientRect().toJSON();
  const list = (selector) => [...chart.querySelectorAll(selector)].map(
    (node) => ({ text: node.dataset.unformatted, ...getBox(node) })).filter((n) => n.width);
  return { box: getBox(chart), x: list(".xtick text"), y: list(".ytick text"),
           steps: chart.layout.xaxis.tickvals, names: list(".annotation-text") };
})"""


def wait_for_shared_range(page):
    """Return the slider's range, once every chart has it."""
    expect(page.locator("#main-panels .chart .main-svg").first).to_be_attached()
    for _ in range(600):
        if page.evaluate(CHARTS_MATCH_SLIDER):
            return [int(page.locator("#slider").get_attribute(end)) for end in ("min", "max")]
        page.wait_for_timeout(50)
    raise AssertionError("a chart's range differs from the slider's")


def assert_labels_are_whole(chart):
    box = chart["box"]
    assert len(chart["x"]) >= 2 and len(chart["y"]) >= 2
    for label in chart["x"] + chart["y"]:
        assert box["left"] <= label["left"] and label["right"] <= box["right"] + 0.5, label
    unit, axis_name, *_ = chart["names"]
    assert all(a["right"] < b["left"] for a, b in pairwise([axis_name, *chart["x"]]))
    assert all(unit["right"] <= label["left"] + 1 for label in chart["y"])
    assert len({label["text"] for label in chart["y"]}) == len(chart["y"])


def test_page_follows_address_and_back_button(open_page, herd_report):
    page = open_page(herd_report, fragment="#step=300", with_charts=False)
    expect(page.locator("#now")).to_have_text("Step 300")
    page.goto(page.url.replace("step=300", "step=555&trader=t003"))
    expect(page.locator("#now")).to_have_text("Step 555")
    expect(page.locator("#picker")).to_have_value("t003")
    page.go_back()
    expect(page.locator("#now")).to_have_text("Step 300")
    expect(page.locator("#trader article")).to_have_count(0)
    page.go_forward()
    expect(page.locator("#now")).to_have_text("Step 555")
    page.evaluate("location.hash = 'step=9999&trader=nobody&group=constructor&from=x'")
    expect(page.locator("#now")).to_have_text("Step 699")
    expect(page).to_have_url(re.compile("#step=699$"))


def test_link_restores_asset_and_zoom(open_page, swap_report):
    page = open_page(swap_report)
    page.get_by_label("Asset").select_option("WETH")
    page.locator("#picker").select_option(LEADER)
    drag_across(page, ".raster .actions", 0.4, 0.6)
    select_step(page, 333)
    expect(page).to_have_url(re.compile(f"step=333&trader={LEADER}&asset=WETH&from="))
    shared = open_page(page.url.partition("#")[0], fragment="#" + page.url.partition("#")[2])
    expect(shared.get_by_label("Asset")).to_have_value("WETH")
    expect(locate_field(shared, "Action in WETH")).to_be_visible()
    expect(shared.locator("#trader .facts")).to_have_text(page.locator(".facts").text_content())
    assert wait_for_shared_range(shared) == wait_for_shared_range(page) != [0, 599]


def test_zoom_during_playback_is_shared(open_page, herd_report):
    # A fake clock applies to a whole context, so this page has a device of its own.
    page = open_page(herd_report, {"viewport": {"width": 1300, "height": 800}}, "#step=0")
    wait_until_drawn(page)
    page.clock.install()
    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 3600)
    page.get_by_label("Play").click()
    page.clock.run_for(300)
    drag_across(page, "#panel-order_parameter .overlay", 0.5, 0.75)
    page.clock.run_for(1000)
    first, last = (int(page.locator("#slider").get_attribute(end)) for end in ("min", "max"))
    assert (first, last) == pytest.approx((350, 524), abs=2)
    expect(page.get_by_label("Pause")).to_be_visible()
    step = int(page.locator("#slider").input_value())
    assert first < step < first + 20 and page.locator("#now").inner_text() == f"Step {step}"
    page.get_by_label("Pause").click()
    page.clock.resume()
    assert wait_for_shared_range(page) == [first, last]


def test_tape_zooms_at_phone_width_with_clock_axis(open_page, swap_report):
    page = open_page(swap_report, PHONE)
    wait_for_shared_range(page)
    assert_labels_are_whole(page.locator("#panel-price .chart").evaluate_all(TICKS)[0])
    drag_across(page, ".raster .actions", 0.3, 0.6)
    first, last = wait_for_shared_range(page)
    assert (first, last) == pytest.approx((180, 359), abs=3)
    select_step(page, 200)
    expect(page.locator("#time")).to_have_text("2025-03-01 03:20:00 UTC")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    play, slider, unzoom = (
        page.locator(f"#{n}").bounding_box() for n in ("play", "slider", "unzoom")
    )
    assert play["y"] + play["height"] / 2 == pytest.approx(
        slider["y"] + slider["height"] / 2, abs=2
    )
    assert unzoom["height"] < 25 and unzoom["x"] + unzoom["width"] <= 390
    for chart in page.locator("#main-panels .chart").evaluate_all(TICKS):
        assert_labels_are_whole(chart)
        times = START_TIME + pd.to_timedelta(chart["steps"], "min")
        assert [tick["text"] for tick in chart["x"]] == list(times.strftime("%H:%M<br>%Y-%m-%d"))


@pytest.mark.parametrize("device", [LAPTOP, PHONE], ids=["laptop", "phone"])
def test_few_steps_have_whole_ticks_and_labels(open_page, ramp_report, device):
    page = open_page(ramp_report, device, "#from=101&to=104")
    for first, last in ((101, 104), (477, 479)):
        page.evaluate(f"location.hash = 'from={first}&to={last}'")
        expect(page.locator("#slider")).to_have_attribute("max", str(last))
        wait_for_shared_range(page)
        for chart in page.locator("#main-panels .chart").evaluate_all(TICKS):
            assert_labels_are_whole(chart)
            assert {tick["text"] for tick in chart["x"]} <= set(map(str, range(first, last + 1)))


def test_printed_page_has_every_chart(open_page, herd_report):
    page = open_page(herd_report)
    # This listener is added after the page's, so it sees what is printed.
    page.evaluate(
        """addEventListener("beforeprint", () => (window.printed = [
          ...document.querySelectorAll("#main-panels .chart"),
        ].map((chart) => [
          chart.querySelector(".scatterlayer")?.getBoundingClientRect().width,
          chart.querySelector(".main-svg")?.getBoundingClientRect().right
            - document.body.getBoundingClientRect().left,
        ])))"""
    )
    assert page.pdf(format="A4").startswith(b"%PDF")
    charts = page.evaluate("printed")
    assert len(charts) == 5
    for line_width, right in charts:
        assert line_width > 100 and right <= 680
    chart = page.locator("#panel-price .chart")
    assert chart.locator(".main-svg").first.bounding_box()["width"] > 700
