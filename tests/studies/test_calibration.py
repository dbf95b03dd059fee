import tomllib

import numpy as np
import pytest

import herdlab
from herdlab.studies import calibration
from herdlab.studies.calibration import build_scenario, compute_moments, simulate_series

CLUSTERING = "lag-10 autocorrelation of abs(r)"


def measure_moments(step_count=4000, **parameters):
    return compute_moments(simulate_series(build_scenario(parameters, step_count))[0])


def test_fat_tails_and_clustering_come_from_the_traders():
    default, plain = measure_moments(), measure_moments(feedback=0, dispersion=0)
    assert default["excess kurtosis"] > 2 and default[CLUSTERING] > 0.05
    assert abs(plain["excess kurtosis"]) < 0.4 and abs(plain[CLUSTERING]) < 0.03
    assert abs(default["lag-1 autocorrelation"]) < 0.05


def test_impact_scales_volatility_and_keeps_the_shape():
    small, large = (measure_moments(500, impact=impact) for impact in (0.002, 0.008))
    assert large["volatility"] / small["volatility"] == pytest.approx(4, rel=0.05)
    assert large["log kurtosis"] == pytest.approx(small["log kurtosis"], abs=0.1)


def test_calibration_recovers_volatility_and_autocorrelation(tmp_path, monkeypatch):
    monkeypatch.setattr(calibration, "_STEP_COUNT_RANGE", (1000, 1000))
    monkeypatch.setattr(calibration, "_STEPS_PER_EVALUATION", 4000)
    monkeypatch.setattr(calibration, "PARAMETERS", {"momentum": calibration.PARAMETERS["momentum"]})
    monkeypatch.setattr(calibration, "ABLATIONS", {})
    monkeypatch.setattr(calibration, "MAX_ITERATION_COUNT", 1)
    noise = np.random.default_rng(3).standard_t(6, 3001) / 50
    returns = noise[1:] - 0.12 * noise[:-1]
    path = tmp_path / "fitted.toml"
    result = herdlab.calibrate(100 * np.exp(returns.cumsum()), path, workers=1)

    assert result.simulated["volatility"].measured == pytest.approx(returns.std(), rel=0.2)
    assert result.simulated["lag-1 autocorrelation"].measured == pytest.approx(-0.12, abs=0.05)
    assert tomllib.loads(path.read_text()) == result.scenario
    assert herdlab.run(path, tmp_path / "run.db", steps=5).steps == 5
    assert f"{returns.std():.3g}" in str(result)


@pytest.mark.parametrize(
    ("closes", "expected"), [([1, 2] * 50, "only 100 bars"), ([1, 9] * 400, "volatility per bar")]
)
def test_unsuitable_prices_are_refused(closes, expected):
    with pytest.raises(herdlab.InputError, match=expected):
        herdlab.calibrate(closes)
