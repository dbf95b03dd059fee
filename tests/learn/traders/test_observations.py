import numpy as np
import pandas as pd
import pytest
from helpers.policies import build_prices, generate_gaussian_returns
from pytest import approx

from herdlab.learn.traders.observations import FEATURES, FeatureExtractor, build_states


def test_features_match_pandas():
    prices = build_prices(generate_gaussian_returns(1, 4_000, 3))
    closes = pd.DataFrame(prices.closes)
    moves = closes.pct_change()
    long, short = ((moves**2).ewm(span=span, adjust=False).mean() ** 0.5 for span in (240, 12))
    scaled = moves / long
    expected = {
        "drawdown": (1 - closes / closes.rolling(49).max()) / long / 48**0.5,
        "others": scaled.rsub(scaled.sum(axis=1), axis=0) / 2,
        "momentum": closes.pct_change(6) / long / 6**0.5,
        "volatility": short / long - 1,
    }
    for name, table in expected.items():
        actual = prices.observations[-500:, :, FEATURES.index(name)]
        assert actual == approx(table.to_numpy()[-500:], abs=1e-9), name


def test_clock_features_identify_the_hour():
    hours = build_prices(generate_gaussian_returns(1, 48)).observations[:, 0, -2:]
    assert len(np.unique(hours[:24], axis=0)) == 24
    assert (hours[:24] == hours[24:48]).all()


@pytest.mark.parametrize("bar", [0, 1, 5, 300])
def test_features_have_no_lookahead(bar):
    returns = generate_gaussian_returns(1, assets=2)
    changed = np.vstack([returns[:bar], 5 * generate_gaussian_returns(2, assets=2)[bar:]])
    first, other = build_prices(returns).observations, build_prices(changed).observations
    assert (first[: bar + 1] == other[: bar + 1]).all()
    assert (first[bar + 1 : bar + 3] != other[bar + 1 : bar + 3]).any()


def test_features_are_scale_invariant():
    returns = generate_gaussian_returns(1) / 100
    assert build_prices(returns).observations == approx(
        build_prices(returns / 50).observations, abs=2e-3
    )


def test_constant_and_extreme_prices_give_bounded_states():
    extractor = FeatureExtractor()
    for close in (1, 1, 1, 1e-300, 1e300, 1e300, 1):
        assert (np.abs(build_states(extractor.process_bar([close, 2], 0), 2)) <= 5).all()
