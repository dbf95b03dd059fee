import numpy as np
import pandas as pd
import pytest
from helpers.external_data import get_shared_file
from helpers.policies import generate_gaussian_returns

import herdlab
from herdlab import InputError
from herdlab.diagnostics.result import compute_diagnostics
from herdlab.learn.traders.prices import read_prices, simulate_prices

TABLE = pd.DataFrame(
    (100 * np.exp(generate_gaussian_returns(1, 200, 2).cumsum(axis=0))).round(4),
    pd.date_range("2024-01-01 05:00", periods=200, freq="h", name="time"),
    ["AAA", "BBB"],
)


@pytest.fixture
def save_series(tmp_path):
    def save(*series):
        paths = [tmp_path / f"{number}.csv" for number in range(len(series))]
        for path, closes in zip(paths, series, strict=True):
            closes.rename("close").to_csv(path)
        return paths

    return save


def test_overlapping_files_are_assets_aligned_by_time(save_series):
    prices = read_prices(save_series(TABLE.AAA[10:], TABLE.BBB[:-10][::-1]), {})
    assert prices.closes == pytest.approx(TABLE[10:-10].to_numpy())
    assert prices.seconds[0] % 86_400 == 15 * 3_600
    assert prices.notes[-1] == "kept the 180 times that all assets share, of up to 190"
    assert "used 190 of 190 rows" in prices.notes[0]


def test_consecutive_files_are_one_asset(save_series):
    prices = read_prices(save_series(TABLE.AAA[100:], TABLE.AAA[:100]), {})
    assert prices.closes == pytest.approx(TABLE[["AAA"]].to_numpy())


@pytest.mark.parametrize("later", [TABLE.AAA[150:], 300 * TABLE.AAA[100:]], ids=["gap", "jump"])
def test_files_with_gap_or_jump_are_not_joined(save_series, later):
    with pytest.raises(InputError, match=r"only 0 times are common to all \(2024-01-01 05:00"):
        read_prices(save_series(TABLE.AAA[:100], later), {})


def test_one_file_may_hold_several_assets(tmp_path):
    TABLE.to_csv(tmp_path / "wide.csv")
    prices = read_prices([tmp_path / "wide.csv"], {"asset": ["BBB", "AAA"]})
    assert prices.closes == pytest.approx(TABLE[["BBB", "AAA"]].to_numpy())


def test_unaligned_files_are_refused(save_series):
    with pytest.raises(InputError, match="only 0 times are common"):
        read_prices(save_series(TABLE.AAA, TABLE.BBB.shift(freq="30min")), {})
    with pytest.raises(InputError, match="only some have dates"):
        read_prices([TABLE.AAA, TABLE.BBB.to_numpy()], {})


def test_run_gives_all_assets(tmp_path):
    assets = [{"name": "A"}, {"name": "B", "price": 3}]
    scenario = {"steps": 20, "assets": assets, "agents": [{"archetype": "noise"}]}
    run = herdlab.run(scenario, tmp_path / "run.db")
    expected = run.prices.pivot(index="step", columns="asset", values="price")
    assert read_prices([run.path], {}).closes == pytest.approx(expected.to_numpy())


def test_simulated_bars_have_clustering_and_no_feedback():
    prices = simulate_prices(1, 6_000)
    diagnostics = compute_diagnostics(pd.Series(prices.closes[:, 0]))
    assert diagnostics.feedback == "none"
    assert diagnostics.facts.abs_autocorrelation > 0.05
    assert np.corrcoef(prices.returns.T)[0, 1] > 0.5


def test_real_bars():
    prices = read_prices([get_shared_file("bars/AAVEUSDT_1h.csv")], {})
    assert prices.closes.shape == (17_521, 1)
    assert set(np.diff(prices.seconds)) == {3_600}
