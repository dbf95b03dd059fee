import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers.external_data import get_shared_file

import herdlab
from herdlab.cli.table_options import TAPE_FLAGS
from herdlab.tables.options import ReadOptions

EXAMPLE = Path(__file__).parents[2] / "examples" / "data" / "bars.csv"


def run_command(*arguments):
    command = [sys.executable, "-m", "herdlab", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("name", "bars", "agreement", "ratio", "run", "independent", "clustering"),
    [
        ("AAVEUSDT_1h", 17_521, 0.4818, 0.9965, 1.110, 1.030, 0.239),
        ("binance_BTCUSDT-1h-2023-03", 743, 0.4614, 1.0057, 1.000, 1.010, 0.263),
        ("investing_BTC_daily", 3669, 0.4865, 0.9920, 1.335, 1.231, 0.255),
    ],
)
def test_statistics_of_real_bars(name, bars, agreement, ratio, run, independent, clustering):
    diagnosis = herdlab.diagnose(get_shared_file(f"bars/{name}.csv"))
    assert diagnosis.bars == bars
    assert (diagnosis.sign_agreement, diagnosis.variance_ratio) == pytest.approx(
        (agreement, ratio), abs=5e-5
    )
    measured = (
        diagnosis.mean_stress_run,
        diagnosis.stress.if_independent,
        diagnosis.facts.abs_autocorrelation,
    )
    assert measured == pytest.approx((run, independent, clustering), abs=5e-4)


def test_long_stress_episodes_do_not_imply_positive_feedback():
    diagnosis = herdlab.diagnose(get_shared_file("bars/AAVEUSDT_1h.csv"))
    assert (diagnosis.feedback, round(diagnosis.agreement.z_against_half, 1)) == ("negative", -4.8)
    assert (
        diagnosis.stress.if_independent < diagnosis.stress.clustered_low < diagnosis.mean_stress_run
    )


def test_cryptodatadownload_drops_only_conflicting_timestamp():
    diagnosis = herdlab.diagnose(get_shared_file("bars/cryptodatadownload_ETHUSDT_1h.csv"))
    assert (diagnosis.account.rows, diagnosis.bars) == (34_243, 31_594 - 1)


def test_diagnose_command(tmp_path):
    process = run_command(
        "diagnose", EXAMPLE, "--json", "--where", "time>=2025-02-12", "--out", tmp_path / "m.csv"
    )
    result, expected = json.loads(process.stdout), herdlab.diagnose(pd.read_csv(EXAMPLE)[42 * 24 :])
    assert (result["bars"], result["feedback"]) == (1500 - 42 * 24, "positive")
    assert result["sign_agreement"] == expected.sign_agreement
    assert pd.read_csv(tmp_path / "m.csv")["z"].tolist() == pytest.approx(
        expected.rolling.table["z"].tolist()
    )
    failure = run_command("diagnose", EXAMPLE, "--stress", "2")
    assert (failure.returncode, failure.stdout, failure.stderr.count("\n")) == (2, "", 1)


def test_every_read_option_has_a_flag():
    assert {flag.name for flag in TAPE_FLAGS} == set(ReadOptions.model_fields)


def test_followers_and_makers_are_inferred_from_actions(tmp_path):
    scenario = {
        "steps": 600,
        "agents": [
            {"archetype": "rider", "count": 4, "size": 6},
            {"archetype": "herder", "count": 3, "size": 2, "coupling": 0, "momentum": 40},
            {"archetype": "leaner", "count": 1},
            {"archetype": "noise", "count": 10, "size": 20},
            {"archetype": "maker", "count": 1},
            {"archetype": "absorber", "count": 1, "group": "herder", "leaves": False},
        ],
    }
    run = herdlab.run(scenario, out=tmp_path / "run.db")
    diagnosis = herdlab.diagnose(run)
    assert diagnosis.closes.tolist() == run.prices["price"].tolist()
    assert {name.split("-")[0] for name in diagnosis.participation.followers} == {"rider", "herder"}
    assert (len(diagnosis.participation.makers), diagnosis.participation.makers_in) == (2, 1)
    medians = diagnosis.participation.table.median()
    assert (medians["herd_flow"], medians["rider_capital"]) == pytest.approx((3 * 2, 4 * 6))
    with pytest.raises(herdlab.InputError, match="is for tables") as caught:
        herdlab.diagnose(run, decimal=",")
    assert caught.value.parameter == "decimal"


def test_heikin_ashi_bars_give_no_verdict_on_feedback():
    rng = np.random.default_rng(1)
    closes = 50 * np.exp(np.cumsum(rng.normal(0, 0.02, 400)))
    opens = np.append(50, closes[:-1])
    bars = pd.DataFrame({"open": opens, "close": closes}).round(2)
    assert not herdlab.diagnose(bars).is_averaged

    averaged_closes = pd.Series((opens + closes) / 2)
    averaged_opens = averaged_closes.shift(fill_value=50).ewm(alpha=0.5, adjust=False).mean()
    averaged = pd.DataFrame({"open": averaged_opens, "close": averaged_closes}).round(2)
    assert herdlab.diagnose(averaged["close"]).feedback == "positive"
    diagnosis = herdlab.diagnose(averaged)
    assert diagnosis.feedback == "none"
    assert "Heikin-Ashi" in diagnosis.sentence
