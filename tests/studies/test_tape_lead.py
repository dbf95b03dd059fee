import numpy as np
import pandas as pd
import pytest
from helpers.external_data import get_shared_file
from helpers.study_checks import check_study_outputs, get_plotted_points
from pytest import approx
from scipy.signal import lfilter

import herdlab
from herdlab.core.messages import Option
from herdlab.studies.tape_lead import HORIZON, compute_market_windows, compute_partial_correlations
from herdlab.tables.tape import read_tape


def generate_ar1(rng, *shape):
    return lfilter([1], [1, -0.9], rng.normal(size=shape), axis=0)


def test_false_positive_rate_on_autocorrelated_unrelated_signals(monkeypatch):
    monkeypatch.setattr("herdlab.studies.tape_lead.RESAMPLE_COUNT", 2)
    rng, rejection_count = np.random.default_rng(1), 0
    for _ in range(300):
        control = generate_ar1(rng, 120, 1)
        # Both depend on the control, which must not count as a partial correlation.
        signals, target = generate_ar1(rng, 120, 4), generate_ar1(rng, 120) + control[:, 0]
        result = compute_partial_correlations(signals + control, target, control, 1, 10)
        rejection_count += result.familywise_p_value <= 0.05
    assert rejection_count / 300 < 0.09


def test_partial_correlation_matches_inverse_covariance():
    data = generate_ar1(np.random.default_rng(2), 200, 4)
    precision = np.linalg.inv(np.cov(data.T))
    expected = -precision[0, 1] / np.sqrt(precision[0, 0] * precision[1, 1])
    result = compute_partial_correlations(data[:, :1], data[:, 1], data[:, 2:], 1, 10)
    assert result.observed[0] == approx(expected)
    assert result.resampled[0, 0] == approx(expected)


def test_only_the_target_looks_ahead():
    price = np.where(np.arange(400) < 200, 100.0, 110.0)
    trades = pd.DataFrame({"price": price, "size": 1.0})
    windows = compute_market_windows(trades, pd.RangeIndex(400))
    is_high = windows > windows.min() + 1
    assert list(is_high.index[is_high["future"]]) == list(range(200 - HORIZON, 200))
    assert is_high[f"volatility {HORIZON}"].idxmax() == is_high["volatility 100"].idxmax() == 200


def test_herding_that_precedes_volatility_is_detected(tmp_path):
    rng, step_count, trader_count = np.random.default_rng(3), 4_000, 12
    is_herding = np.repeat(rng.random(step_count // 50) < 0.4, 50)
    sides = rng.choice([-1, 1], (step_count, trader_count))
    sides[is_herding] = sides[is_herding, :1]
    lagged_herding = pd.Series(is_herding).rolling(100, 1).mean().shift(20, fill_value=0)
    price = 100 * np.exp(np.cumsum(1e-3 * (1 + 4 * lagged_herding) * rng.normal(size=step_count)))
    step, trader = np.indices(sides.shape).reshape(2, -1)
    tape = pd.DataFrame(
        {"step": step, "trader": trader, "action": sides.ravel(), "price": price.to_numpy()[step]}
    )
    tape.to_csv(tmp_path / "tape.csv", index=False)
    study = herdlab.study("tape-lead", tmp_path / "tape.csv", quick=True)
    assert study.notes[0].startswith("Yes")
    measured = check_study_outputs(study, tmp_path)
    correlations, _ = get_plotted_points(study.figure().axes[0], "measured, with 95% interval")
    assert correlations == approx(measured.filter(like="partial correlation").to_numpy())

    tape.drop(columns="price").to_csv(tmp_path / "tape.csv", index=False)
    with pytest.raises(herdlab.InputError) as error_info:
        herdlab.study("tape-lead", tmp_path / "tape.csv")
    assert Option("price_column") in error_info.value.hint.parts


def test_prices_from_swap_amounts_match_pool_prices():
    path = get_shared_file("tapes/demeter_univ3_usdc_weth_2024-01-05.csv")
    sqrt_prices = pd.read_csv(path).query("tx_type == 'SWAP'")["sqrtPriceX96"].astype(float)
    prices = read_tape(path).prices.trades["price"]
    assert len(prices) == 6_046
    assert prices.median() == approx((sqrt_prices.median() / 2**96) ** 2, rel=1e-3)
