import pytest
from helpers.synthetic_actions import as_tape, generate_herding_sides

import herdlab
from herdlab.detect.baselines.registry import BASELINES
from herdlab.detect.factory import DETECTORS, create_detector

PLUGIN = """
from herdlab.detect.alarms import Alarm, Detector, Verdict
from herdlab.detect.factory import register_detector


@register_detector({name!r})
class FixedStepDetector(Detector):
    method = dict(name="fixed", label="a fixed step", caveat="")
    verdict = Verdict("alarm")

    def update(self, snapshot, signals):
        return [Alarm(109, "edge_density", 1.0)] if snapshot.step == 109 else []
"""


@pytest.fixture
def analyze_with_plugin(monkeypatch, tmp_path):
    DETECTORS.list_names()
    monkeypatch.setattr(DETECTORS, "_by_name", {k: dict(v) for k, v in DETECTORS._by_name.items()})

    def analyze_tape(name):
        (plugin := tmp_path / "fixed.py").write_text(PLUGIN.format(name=name))
        tape = as_tape(generate_herding_sides(130, 5))
        return herdlab.analyze(tape, detector=name, plugins=[plugin])

    return analyze_tape


@pytest.mark.parametrize("name", ["rising", "paper", *BASELINES])
def test_builtin_detector_is_created_by_name(name):
    first, second = create_detector(name), create_detector(name)
    assert first.method["name"] == name and first is not second


def test_plugin_file_adds_detector(analyze_with_plugin):
    assert analyze_with_plugin("fixed").alarm == 109


def test_plugin_cannot_shadow_builtin_detector(analyze_with_plugin):
    with pytest.raises(herdlab.InputError, match="builtin and fixed"):
        analyze_with_plugin("lsv")


@pytest.mark.parametrize(
    ("detector", "options", "parameter"),
    [
        ("rising", {"point": "recall"}, "point"),
        ("lsv", {"false_alarms": 0.1}, "false_alarms"),
        ("paper", {"point": "best"}, "point"),
        (7, {}, "detector"),
    ],
)
def test_invalid_option_is_named(detector, options, parameter):
    with pytest.raises(herdlab.InputError) as error_info:
        create_detector(detector, **options)
    assert error_info.value.parameter == parameter
