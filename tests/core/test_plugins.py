"""A plugin file imports the modules beside it, as a script does."""

import sys

import pytest

import herdlab
from herdlab.core import plugin_files

BUYER = """
import herdlab
from sizing.rules import SIZE

class SiblingBuyer(herdlab.Trader):
    def decide(self, view):
        import scaling
        return view.market.buy(SIZE * scaling.FACTOR)
"""
SCENARIO = 'steps = 1\n[[agents]]\narchetype = "sibling-buyer"\n'


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "sizing").mkdir()
    (tmp_path / "sizing/rules.py").write_text("from .base import SIZE")
    (tmp_path / "sizing/base.py").write_text("SIZE = 2")
    (tmp_path / "scaling.py").write_text("FACTOR = 3")
    (tmp_path / "sibling_buyer.py").write_text(BUYER)
    (tmp_path / "scenario.toml").write_text(SCENARIO)
    return tmp_path


def run_order_sizes(directory):
    run = herdlab.run(directory / "scenario.toml", directory / "run.db", overwrite=True)
    return run.actions["size"].tolist()


def test_siblings_are_imported_and_an_edit_to_one_applies_immediately(directory):
    assert run_order_sizes(directory) == [6]
    (directory / "sizing/base.py").write_text("SIZE = 5")
    assert run_order_sizes(directory) == [15]
    assert not list(directory.rglob("__pycache__"))


def test_one_plugin_builds_on_another_that_the_scenario_also_uses(directory):
    (directory / "derived.py").write_text(
        "import sibling_buyer as s\nclass Derived(s.SiblingBuyer): ..."
    )
    (directory / "scenario.toml").write_text(SCENARIO + '[[agents]]\narchetype = "derived"')
    assert run_order_sizes(directory) == [6, 6]


def test_a_sibling_shadows_no_installed_module_and_other_files_are_not_importable(directory):
    for name in "colorsys", "never_imported":
        (directory / f"{name}.py").write_text("raise SystemExit")
    sys.modules.pop("colorsys", None)
    (directory / "colourful.py").write_text("from colorsys import rgb_to_hsv")
    plugin_files.load_plugin_file(directory / "colourful.py")
    with pytest.raises(ModuleNotFoundError):
        import never_imported  # noqa: F401


def test_an_error_names_the_siblings_line(directory):
    (directory / "sizing/base.py").write_text("\nSIZE = 1 / 0")
    with pytest.raises(herdlab.InputError, match=r"base\.py, line 2: ZeroDivisionError"):
        run_order_sizes(directory)


def test_siblings_are_sent_to_a_sweeps_workers_and_an_edit_is_noticed(directory):
    def run_sweep(progress):
        return herdlab.sweep(
            directory / "scenario.toml",
            seeds=1,
            workers=2,
            analyze=False,
            out=directory / "swept",
            progress=progress,
        )

    def edit_sibling(*_):
        (directory / "scaling.py").write_text("FACTOR = 4")

    assert run_sweep(progress=edit_sibling).runs["volume"].tolist() == [6]
    with pytest.raises(herdlab.InputError, match="holds another sweep"):
        run_sweep(progress=edit_sibling)
