"""Real files that are not ours to ship. Tests that need them skip where they are absent."""

from pathlib import Path

import pytest


def get_shared_file(name):
    path = Path(__file__).parents[3] / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"needs the external data file ../shared/data/{name}")
    return path
