import logging
import sys

import pytest

from herdlab.cli import output
from herdlab.core.progress import STATUS_LOGGER_NAME


@pytest.mark.parametrize(
    ("is_terminal", "interval", "is_shown"),
    [(True, 60, True), (False, 0, True), (False, 60, False)],
)
def test_the_status_of_a_slow_step_is_shown(is_terminal, interval, is_shown, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    monkeypatch.setattr(output, "LOG_INTERVAL_SECONDS", interval)
    monkeypatch.setenv("TERM", "xterm")
    with output.show_progress() as progress:
        progress("Running", 0, 10)
        logging.getLogger(STATUS_LOGGER_NAME).info("12 tokens/s")
    assert ("12 tokens/s" in capsys.readouterr().err) == is_shown
