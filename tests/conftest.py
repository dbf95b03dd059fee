import signal

import pytest

# A shell's background job inherits an ignored Ctrl-C, and would pass that on to the commands that
# tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def builtin_archetypes_only(monkeypatch):
    """Hide the archetypes that other tests have registered, some of which are invalid."""
    from herdlab.agents.trader import archetypes

    archetypes.list_names()
    builtin = {
        name: {module: item}
        for name, by_module in archetypes._by_name.items()
        for module, item in by_module.items()
        if module.startswith("herdlab.")
    }
    monkeypatch.setattr(archetypes, "_by_name", builtin)
