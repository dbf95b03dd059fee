import json
import sqlite3
from contextlib import closing
from functools import cache

import pytest
from helpers.browser import CHROMIUM_PATH, LAPTOP, launch_browser
from helpers.report_inputs import (
    EXCLUDED,
    FORK_COUPLING,
    FORK_STEP,
    RAMP,
    generate_swap_tape,
)
from helpers.synthetic_actions import generate_herding_sides, write_run

import herdlab
from herdlab.storage.transcript import UNUSABLE, USABLE, Attempt, write_attempts
from herdlab.storage.writer import RunWriter

TIMEOUT_MILLISECONDS = 90_000
MARKET = {
    "steps": 160,
    "agents": [{"archetype": "herder", "count": 6}, {"archetype": "maker", "count": 1}],
    "events": [{"at": 40, "shock": -0.02, "headline": "Bad news"}],
}


@pytest.fixture(scope="session")
def markup_strings():
    return [
        "</script><script>document.title='x'</script>",
        "<img src=x onerror=document.title='x'>",
        '<a href="javascript:1">%{x}</a> $data $\\frac$ <!-- \x1b[2J',
    ]


@pytest.fixture(scope="session")
def sides():
    """Traders 2 to 12 of 14 form a herd."""
    return generate_herding_sides(700, 14, [range(2, 13)], start=400, ramp=100, coupling=3)


@pytest.fixture(scope="session")
def herd_run(tmp_path_factory, sides):
    return write_run(tmp_path_factory.mktemp("herd") / "herd.db", sides)


@pytest.fixture(scope="session")
def herd_report(herd_run):
    return herdlab.Report(herd_run)


@pytest.fixture(scope="session")
def market(tmp_path_factory):
    return herdlab.run(MARKET, tmp_path_factory.mktemp("market") / "parent.db")


@pytest.fixture(scope="session")
def fork(market):
    overrides = {"agents.herder.coupling": 5}
    return herdlab.fork(market, at=120, set=overrides, out=market.path.with_name("fork.db"))


@pytest.fixture(scope="session")
def transcript_run(tmp_path_factory, markup_strings, sides):
    """A run with markup in every text field, and a transcript whose texts contain their step."""
    script, image, link = markup_strings
    path = write_run(
        tmp_path_factory.mktemp("transcript") / "<b>.db", sides[:130, :3], names=markup_strings
    )
    request = json.dumps({"model": image})
    with RunWriter(path) as writer:
        writer.reopen()
        for step in range(130):
            request_fields = (0, request, image, f"prompt {step} {link}")
            write_attempts(
                writer,
                [
                    Attempt(
                        step, 0, 0, 1, USABLE, *request_fields, f"reply {step} {script}", cost=0.01
                    ),
                    Attempt(step, 1, 0, 1, UNUSABLE, *request_fields, "eh?", f"not JSON {image}"),
                ],
            )
        writer.write_metadata(scenario={"description": script, "steps": 130})
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("UPDATE traders SET persona = ?, group_name = ?", (script, image))
        db.execute("INSERT INTO inputs VALUES (?, ?)", (script, f"description = '''{image} '''"))
        headline = json.dumps({"text": image})
        db.execute("INSERT INTO event_rows VALUES (5, 'headline', -1, -1, ?)", [headline])
    return path


@pytest.fixture(scope="session")
def ramp_report(tmp_path_factory):
    """A run in which a ramp makes a herd, compared with a fork that ends the ramp."""
    parent = herdlab.run(RAMP, tmp_path_factory.mktemp("ramp") / "ramp.db")
    overrides = {"agents.herder.coupling": FORK_COUPLING}
    fork = herdlab.fork(parent, at=FORK_STEP, set=overrides, out=parent.path.with_name("fork.db"))
    return herdlab.Report(parent, compare=fork)


@pytest.fixture(scope="session")
def swap_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("swaps") / "swaps.csv"
    generate_swap_tape().to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def swap_report(swap_file):
    return herdlab.Report(swap_file, bucket="1min", exclude=EXCLUDED)


@pytest.fixture(scope="session")
def get_page_url(tmp_path_factory):
    """Save each report's page once."""

    @cache
    def save_page(report):
        return report.save(tmp_path_factory.mktemp("page") / "page.html").as_uri()

    return save_page


@pytest.fixture(scope="module")
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    if not CHROMIUM_PATH:
        pytest.skip("needs chromium or google-chrome on PATH")
    playwright.expect.set_options(timeout=TIMEOUT_MILLISECONDS)
    with launch_browser() as browser:
        yield browser


@pytest.fixture(scope="module")
def get_context(chromium):
    """Share a window among the pages of each device, since a new one starts several processes."""
    contexts = {}

    def get_device_context(device):
        if (key := repr(device)) not in contexts:
            contexts[key] = chromium.new_context(**device)
            contexts[key].new_page()
        return contexts[key]

    return get_device_context


@pytest.fixture
def open_page(get_context, get_page_url):
    """Open a report or a URL. A console message or an external request fails the test."""
    errors, pages = [], []

    def open_target(target, device=LAPTOP, fragment="", with_charts=True):
        if not isinstance(target, str):
            target = get_page_url(target)
        page = get_context(device).new_page()
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        pages.append(page)
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on(
            "request", lambda request: request.url.startswith(target) or errors.append(request.url)
        )
        if not with_charts:
            # Starting Plotly is most of the cost of a page.
            page.add_init_script("window.Plotly = { react() {} }")
        page.goto(target + fragment)
        page.locator("body[data-ready]").wait_for()
        return page

    yield open_target
    for page in pages:
        page.close()
    assert errors == []
