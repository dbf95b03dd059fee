import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from helpers.policies import (
    FIXTURE_DIRECTORY,
    FOLLOWER_POLICY_PATH,
    POLICY_METADATA,
    build_linear_policy,
    build_random_policy,
)
from helpers.scenarios import simulate_scenario

import herdlab
from herdlab import InputError
from herdlab.learn.traders.prices import Prices
from herdlab.simulation.model import BEHAVIOUR_VERSION
from herdlab.storage.codes import UNIT

SCENARIO = """
steps = 80
[[agents]]
archetype = "my policies/suiveur é.safetensors"
count = 3
[[agents]]
archetype = "noise"
count = 5
"""


@pytest.fixture
def scenario(tmp_path):
    (tmp_path / "my policies").mkdir()
    shutil.copy(FOLLOWER_POLICY_PATH, tmp_path / "my policies" / "suiveur é.safetensors")
    (tmp_path / "market.toml").write_text(SCENARIO, "utf-8")
    return tmp_path / "market.toml"


def test_passes_check_archetype():
    herdlab.check_archetype("learned", steps=90, policy=str(FOLLOWER_POLICY_PATH))


@pytest.mark.parametrize("every", [1, 3])
def test_simulation_and_training_features_match(tmp_path, every):
    policy, file = build_random_policy(3), tmp_path / "p.safetensors"
    file.write_bytes(policy.to_bytes())
    agents = [
        {"archetype": file, "size": 2, "every": every},
        {"archetype": file, "assets": "B"},
        {"archetype": "noise", "count": 4, "size": 200},
    ]
    model, steps = simulate_scenario(
        {"steps": 300, "assets": [{"name": "A"}, {"name": "B"}], "agents": agents}
    )
    closes = np.array([list(market.history) for market in model._build_markets(300)]).T
    times = pd.to_datetime(POLICY_METADATA.first_second + 3_600 * np.arange(len(closes)), unit="s")
    next_levels = policy.compute_next_levels(
        Prices.from_frame(pd.DataFrame(closes, times), "").observations
    )

    levels, visited_levels = np.zeros(2, int), set()
    for rows in steps:
        if rows.step % every == 0:
            levels = next_levels[rows.step, [0, 1], levels]
        assert [action[6] / UNIT - 1_000 for action in rows.actions[:2]] == levels.tolist()
        visited_levels.update(levels.tolist())
    assert visited_levels == {0, 1, 2}


def test_unfilled_order_does_not_change_level(tmp_path):
    (file := tmp_path / "buyer.safetensors").write_bytes(
        build_linear_policy(bias=(0, 0, 1)).to_bytes()
    )
    _, steps = simulate_scenario(
        {"steps": 5, "agents": [{"archetype": file, "size": 8, "cash": 0}]}
    )
    assert [rows.actions[0][5] / UNIT for rows in steps] == [4] * 5


def test_replay_needs_neither_policy_file_nor_torch(scenario, tmp_path):
    run = herdlab.run(scenario, tmp_path / "run.db")
    trader_actions = run.actions[run.actions.trader == "suiveur é-0"]
    assert trader_actions.action.nunique() == 3
    shutil.rmtree(tmp_path / "my policies")
    code = (
        "import sys; sys.modules.update(torch=None, torchrl=None, gymnasium=None); import herdlab;"
        "run = herdlab.replay('run.db'); print(run.level, run.digest)"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert output.split() == ["full", run.digest]


def test_stored_run_replays():
    run = herdlab.replay(FIXTURE_DIRECTORY / "learned-1.db.xz")
    assert (run.steps, run.level) == (60, "full" if BEHAVIOUR_VERSION == 1 else "orders")


def test_fork_can_replace_policy(scenario, tmp_path):
    (file := tmp_path / "seller.safetensors").write_bytes(
        build_linear_policy(bias=(0, 1, 0)).to_bytes()
    )
    run = herdlab.run(scenario, tmp_path / "run.db")
    change = {"agents.suiveur é.policy": str(file)}
    fork = herdlab.fork(run.path, 40, tmp_path / "fork.db", set=change)
    file.unlink()
    trader_actions = fork.actions[fork.actions.trader == "suiveur é-0"]
    assert "buy" in set(trader_actions.action[:40]) - set(trader_actions.action[40:])
    assert herdlab.replay(fork.path).level == "full"


@pytest.mark.parametrize(
    ("content", "cause"), [(None, "No such file"), (b"time,close", "not a complete safetensors")]
)
def test_invalid_policy_file_is_named(scenario, tmp_path, content, cause):
    file = tmp_path / "my policies" / "suiveur é.safetensors"
    file.write_bytes(content) if content else file.unlink()
    with pytest.raises(InputError, match=rf"suiveur é\.safetensors: {cause}"):
        herdlab.run(scenario, tmp_path / "run.db")
    assert not (tmp_path / "run.db").exists()


@pytest.mark.parametrize("stored", ["5", '"é"', '"AAAA"'])
def test_damaged_stored_policy_is_refused(scenario, tmp_path, stored):
    run = herdlab.run(scenario, tmp_path / "run.db", steps=2)
    with closing(sqlite3.connect(run.path)) as db, db:
        db.execute("UPDATE inputs SET content = ? WHERE name LIKE 'policy:%'", [stored])
    with pytest.raises(InputError, match=r"damaged|not a complete"):
        herdlab.replay(run.path)
