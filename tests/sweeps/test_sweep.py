import lzma
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.dask_cluster import start_dask_cluster
from pytest import approx
from scipy import stats

import herdlab
from herdlab.sweeps.paired_differences import estimate_paired_difference

SMALL_SCENARIO = {
    "steps": 30,
    "agents": [{"archetype": "herder", "count": 6}, {"archetype": "noise"}],
}
FEE_GRID = {"market.pool_fee": [0, 0.01]}
PLUGIN = """
import os, signal
from pathlib import Path
from herdlab import Trader

class FaultyTrader(Trader):
    fault: str = ""
    flag: str = ""

    def decide(self, view):
        if view.step == 5 and self.fault == "raise":
            raise ValueError("injected")
        if view.step == 5 and self.fault == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if view.step == 5 and self.flag:
            try:
                Path(self.flag).unlink()
            except FileNotFoundError:
                return None
            os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture(autouse=True)
def use_temp_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "faulty_trader.py").write_text(PLUGIN)


def run_sweep(scenario=SMALL_SCENARIO, vary=FEE_GRID, **options):
    return herdlab.sweep(scenario, vary, **{"seeds": 3, "analyze": False, "workers": 1} | options)


def build_faulty_scenario(**values):
    return SMALL_SCENARIO | {
        "network": {"kind": "small-world", "neighbours": 2},
        "agents": [*SMALL_SCENARIO["agents"], {"archetype": "faulty-trader", **values}],
    }


def test_runs_equal_single_runs_and_table_has_their_mean(with_outputs):
    result = run_sweep(measure=lambda run: {"rose": run.prices.price.iloc[-1] > 100})
    single_run = herdlab.run(SMALL_SCENARIO, seed=3, set={"market.pool_fee": 0.01})
    last = result.runs.iloc[-1]
    assert (last["market.pool_fee"], last["seed"], last["digest"]) == (0.01, 3, single_run.digest)
    balances = single_run.positions.query("step == 29 and trader == 'noise-0'").iloc[0]
    profit = (
        balances.cash - 100_000 + (balances.position - 1_000) * single_run.prices.price.iloc[-1]
    )
    assert last["profit.noise"] == approx(profit, abs=1e-5)

    table = pd.read_csv(result.folder / "results.csv").set_index(["market.pool_fee", "measure"])
    sample = result.runs["volatility"].iloc[3:].to_numpy(float)
    interval = stats.ttest_1samp(sample, 0).confidence_interval()
    assert table.loc[0.01, "volatility"].tolist()[:4] == approx([3, sample.mean(), *interval])
    paired = stats.ttest_rel(sample, result.runs["volatility"].iloc[:3].to_numpy(float))
    difference = [3, np.mean(paired.confidence_interval()), *paired.confidence_interval()]
    assert table.loc[0.01, "volatility"].tolist()[4:] == approx(difference)
    assert 0 <= table.loc[0.01, "rose"]["low"] < table.loc[0.01, "rose"]["high"] <= 1


def test_liquidity_provider_profit_includes_pool_stake():
    agents = [{"archetype": "liquidity-provider"}]
    assert run_sweep({"steps": 3, "agents": agents}, {}, seeds=1).runs["profit.liquidity-provider"][
        0
    ] == approx(0, abs=1e-3)


def test_herd_measure_distinguishes_coupling():
    herders = {"steps": 150, "agents": [{"archetype": "herder", "count": 20}]}
    table = run_sweep(herders, {"agents.herder.coupling": [0, 3]}, seeds=2, analyze=True).table
    assert table.query("measure == 'herded'")["mean"].tolist() == [0, 1]


def test_sweep_resumes_and_extends_but_rejects_other_settings():
    done_counts, options = [], {"out": "s"}
    run_sweep(seeds=1, **options)
    extended_grid = {"market.pool_fee": [0, 0.01, 0.02]}
    run_sweep(
        vary=extended_grid,
        seeds=2,
        progress=lambda _, done, total: done_counts.append(done),
        **options,
    )
    assert done_counts == [2, 3, 4, 5, 6]
    with pytest.raises(herdlab.InputError, match="holds another sweep"):
        run_sweep(SMALL_SCENARIO | {"steps": 31}, **options)
    assert herdlab.Sweep.open("s").finished == 6


def test_format_1_sweep_opens(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "sweep-1.db.xz"
    (tmp_path / "sweep.db").write_bytes(lzma.decompress(stored.read_bytes()))
    result = herdlab.Sweep.open(tmp_path)
    assert (result.name, result.finished, result.planned) == ("calm", 2, 2)
    assert result.table.set_index("measure")["mean"]["volatility"] == approx(0.000330177148)
    with pytest.raises(herdlab.InputError, match="did you mean 'volatility'"):
        result.figure("volatilty")


def test_format_1_sweep_extends(tmp_path):
    stored = Path(__file__).parents[1] / "fixtures" / "sweep-1-events.db.xz"
    (tmp_path / "s").mkdir()
    (tmp_path / "s/sweep.db").write_bytes(lzma.decompress(stored.read_bytes()))
    digests, done_counts = list(herdlab.Sweep.open("s").runs["digest"]), []
    options = {"set": {"steps": 20}, "progress": lambda _, done, total: done_counts.append(done)}
    result = run_sweep("two-camps", seeds=2, out="s", **options)
    assert done_counts == [2, 3, 4]
    assert list(result.runs["digest"][::2]) == digests


def test_changed_script_code_is_detected():
    size, scale = 1, 1

    class Scripted(herdlab.Trader):
        def decide(self, view):
            return view.market.buy(size)

    def run_scripted_sweep():
        scenario = {"steps": 3, "agents": [{"archetype": Scripted}]}
        return run_sweep(scenario, measure=lambda run: {"scaled": scale * run.steps})

    assert run_scripted_sweep().finished == run_scripted_sweep().finished == 6
    scale = 2
    assert run_scripted_sweep().runs["scaled"].tolist() == [6] * 6
    size = 2
    with pytest.raises(herdlab.InputError, match="other code"):
        run_scripted_sweep()


def test_new_measures_are_added_and_old_ones_dropped():
    first = run_sweep(seeds=2, measure=lambda run: {"old": 1})
    second = run_sweep(seeds=2, analyze=True, measure=lambda run: {"new": run.steps})
    assert second.runs["digest"].equals(first.runs["digest"])
    assert second.runs["new"].tolist() == [30] * 4
    assert "old" not in second.measures
    assert second.runs["herded"].notna().all()
    assert not {"new", "herded"} & {*run_sweep(seeds=2).measures}


def test_compare_selects_points_and_pairs_by_seed():
    vary = FEE_GRID | {"agents.herder.short": [False, True]}
    result = run_sweep(vary=vary)
    free, costly = ({"market.pool_fee": fee, "agents.herder.short": True} for fee in (0, 0.01))
    (row,) = result.compare(costly, free, measure="profit.herder").itertuples()
    profits = result.runs["profit.herder"].to_numpy(float).reshape(4, 3)
    expected = stats.ttest_rel(profits[1], profits[3]).confidence_interval()
    assert (row.pairs, row.low, row.high) == approx((3, *expected))
    assert len(result.compare()) == 3 * len(result.measures)
    with pytest.raises(herdlab.InputError) as raised:
        result.compare({"market.pool_fee": 0})
    assert raised.value.parameter == "baseline"


def test_paired_interval_of_booleans_covers_the_true_difference():
    rng, coverage = np.random.default_rng(0), []
    for _ in range(1000):
        draws = rng.random(8)
        pairs = (draws < 0.5).astype(float), (draws < 0.4).astype(float)
        _, estimate = estimate_paired_difference(*pairs, is_boolean=True)
        coverage.append(estimate.low < 0.1 < estimate.high)
    # Student's interval has zero width in the 43% of samples without a discordant pair.
    assert np.mean(coverage) > 0.94


@pytest.mark.parametrize(
    ("vary", "message"),
    [
        ({"market.pool_fe": [0]}, "did you mean 'pool_fee'"),
        ({"agents.herder.size": [1, -1]}, "greater than 0"),
        ({"market.pool_fee": [0, 0.0]}, "the same runs"),
        ({"seed": [1, 2]}, "cannot be a varied key"),
        ({"steps": range(1, 10**6)}, "over the limit"),
    ],
)
def test_invalid_grid_is_rejected_before_any_run(vary, message):
    with pytest.raises(herdlab.InputError, match=message):
        run_sweep(vary=vary, out="s")
    assert not Path("s").exists()


def test_failed_or_killed_run_does_not_stop_other_runs():
    result = run_sweep(
        build_faulty_scenario(),
        {"agents.faulty-trader.fault": ["raise", "die", ""]},
        seeds=1,
        workers=2,
    )
    raised, died, _ = result.runs["error"]
    assert "at step 5 (faulty_trader.py, line 12): ValueError" in raised
    assert "worker died" in died
    assert result.finished == 1


def test_dask_cluster_with_killed_worker_matches_local_digests(tmp_path):
    flag = tmp_path / "kill flag"
    scenario = build_faulty_scenario(flag=str(flag))
    local = run_sweep(scenario, out="local")
    with start_dask_cluster(tmp_path, worker_count=2) as (address, workers):
        flag.touch()
        remote = run_sweep(scenario, out="remote", workers=None, scheduler=address, keep_runs=True)
        assert sorted(worker.poll() or 0 for worker in workers) == [-9, 0]
    assert list(remote.runs["digest"]) == list(local.runs["digest"])
    digests = sorted(herdlab.Run.open(file).digest for file in (remote.folder / "runs").iterdir())
    assert digests == sorted(local.runs["digest"])


def test_intervals_are_clipped_to_bounds_and_summary_shows_profits():
    result = run_sweep(seeds=2)
    lows = result.table.groupby("measure").low.min()
    assert lows["drawdown"] == 0 > lows["profit.herder"]
    assert "profit.herder" in str(result)
    assert "unreliable" in str(result)
