import pytest
from helpers.llm_fixtures import isolated_environment  # noqa: F401

import herdlab


@pytest.fixture(autouse=True)
def skip_figures(request, monkeypatch):
    """Drawing takes longer than these sweeps do, so only tests that use `with_outputs` do it."""
    if "with_outputs" not in request.fixturenames:
        monkeypatch.setattr(herdlab.Sweep, "write_outputs", lambda self: None)
        monkeypatch.setattr(herdlab.Explanation, "figure", lambda self: None)


@pytest.fixture
def with_outputs():
    """See `skip_figures`."""
