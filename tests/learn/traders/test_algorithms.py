import json
import multiprocessing
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers.policies import build_prices, build_task, generate_gaussian_returns

import herdlab
from herdlab import InputError
from herdlab.learn.traders.evaluation import compute_rollout, follow_momentum
from herdlab.learn.traders.policy import Policy
from herdlab.learn.traders.recipe import ALGORITHMS

pytestmark = pytest.mark.learn
torch = pytest.importorskip("torch")
gymnasium = pytest.importorskip("gymnasium")
pytest.importorskip("torchrl")


def train_policy(task):
    from herdlab.learn.traders.algorithms import train_policy

    return train_policy(task)


def compute_optimal_reward(task):
    """The optimal mean reward on the held-out bars, by dynamic programming."""
    before, after = np.indices((3, 3))
    best = np.zeros(3)
    for bar in reversed(task.held_out):
        rewards = task.compute_rewards(np.full((3, 3), bar), 0 * before, before, after)
        best = np.where(abs(after - before) <= 1, rewards + best, -np.inf).max(axis=1)
    return best[0] / len(task.held_out)


@pytest.mark.filterwarnings("error")
def test_environment_passes_gymnasium_checker():
    from gymnasium.utils.env_checker import check_env

    name = "herdlab.learn.traders.environment:herdlab/Trading-v1"
    check_env(
        gymnasium.make(
            name, task=build_task(generate_gaussian_returns(1, assets=2), "herd-follower")
        ).unwrapped
    )


def test_vector_environment_matches_sync_vector_env():
    import herdlab.learn.traders.environment  # noqa: F401

    task, rng = (
        build_task(generate_gaussian_returns(1, assets=2), "manipulator"),
        np.random.default_rng(1),
    )
    actual, expected = (
        gymnasium.make_vec("herdlab/Trading-v1", 1, mode, task=task)
        for mode in ("vector_entry_point", "sync")
    )
    assert np.array_equal(actual.reset(seed=1)[0], expected.reset(seed=1)[0])
    for actions in rng.integers(3, size=(80, 1)):
        for one, other in zip(actual.step(actions)[:4], expected.step(actions)[:4], strict=True):
            assert np.array_equal(one, other)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_learns_optimal_policy_on_periodic_prices(algorithm):
    """The best policy must look ahead, as it takes two bars to open or close a position."""
    returns = (
        np.tile(np.repeat([0.01, -0.01], 12), 40) + generate_gaussian_returns(1, 960)[:, 0] / 10
    )
    task = build_task(returns, algorithm=algorithm, rounds=40)
    reward = compute_rollout(
        task, train_policy(task).compute_next_levels, task.held_out
    ).reward.mean()
    assert 0.4 < 0.97 * compute_optimal_reward(task) < reward <= compute_optimal_reward(task) + 1e-9


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_follower_with_high_bonus_learns_momentum(algorithm):
    task = build_task(
        generate_gaussian_returns(1, 3_000),
        "herd-follower",
        algorithm=algorithm,
        bonus=2,
        rounds=40,
    )
    learned, best = (
        compute_rollout(task, rule, task.held_out).exposure
        for rule in (train_policy(task).compute_next_levels, follow_momentum)
    )
    assert (learned == best).mean() > 0.85


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_policy_depends_on_seed_and_not_on_held_out_bars(algorithm):
    returns, state = generate_gaussian_returns(1), torch.get_rng_state()
    changed = np.vstack([returns[:420], 9 * generate_gaussian_returns(2)[420:]])
    first, repeated, other = (
        train_policy(build_task(bars, algorithm=algorithm, rounds=2, seed=seed))
        for bars, seed in ((returns, 1), (changed, 1), (returns, 2))
    )
    assert first.to_bytes() == repeated.to_bytes()
    assert not np.array_equal(first.layers[0][0], other.layers[0][0])
    assert torch.equal(state, torch.get_rng_state())


def test_single_asset_policy_ignores_other_assets():
    policy = train_policy(build_task(generate_gaussian_returns(1), rounds=1))
    both = build_prices(generate_gaussian_returns(2, assets=2))
    alone = build_prices(both.returns[:, 0])
    assert (
        policy.compute_next_levels(both.observations)[:, 0]
        == policy.compute_next_levels(alone.observations)[:, 0]
    ).all()


def test_train_command_writes_usable_policy(tmp_path):
    days = pd.date_range("2020-01-01 16:00", periods=601, name="date")
    pd.Series(build_prices(generate_gaussian_returns(1)).closes[:, 0], days, name="close").to_csv(
        tmp_path / "bars.csv"
    )
    code = (
        "import atexit, multiprocessing as m, sys; from herdlab.cli import main;"
        "atexit.register(lambda: print(m.get_start_method(), file=sys.stderr)); main()"
    )
    arguments = ["train", "Manipulator", "bars.csv", "--rounds", "25", "--json"]
    process = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (
        0,
        multiprocessing.get_all_start_methods()[0] + "\n",
    )
    printed = json.loads(process.stdout)
    assert (printed["training_bars"], printed["held_out_bars"]) == (420, 180)
    assert printed["scores"]["held out: policy"]["turnover"] > 0.4

    file = tmp_path / printed["path"]
    metadata = Policy.from_bytes(file.read_bytes()).metadata
    assert (metadata.first_second, metadata.bar_seconds) == (16 * 3_600, 86_400)
    run = herdlab.run({"steps": 20, "agents": [{"archetype": file}]}, tmp_path / "run.db")
    assert (run.actions.action != "hold").mean() > 0.7


def test_zero_holdout(tmp_path):
    closes = build_prices(generate_gaussian_returns(1)).closes[:, 0]
    training = herdlab.train(
        "rational", closes, out=tmp_path / "p.safetensors", rounds=1, holdout=0
    )
    assert list(training.scores) == ["training: policy", 'training: rule "stay out"']
    assert "600 bars of 1 asset" in str(training)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"archetype": "follower"}, "did you mean 'herd-follower'"),
        ({"algorithm": "ppo"}, "choose from dqn, reinforce"),
        ({"round": 3}, "did you mean 'rounds'"),
        ({"holdout": 30}, "holdout"),
        ({"out": "policy.pt"}, r"\.safetensors"),
        ({"out": "taken.safetensors"}, "exists"),
        ({"separator": ";"}, "separator is for a file"),
    ],
)
def test_invalid_options(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.safetensors").write_text("mine")
    with pytest.raises(InputError, match=cause):
        herdlab.train(**{"archetype": "rational", **options})
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]


def test_study_end_to_end(tmp_path, monkeypatch):
    from herdlab.studies.learned_traders import study

    monkeypatch.setattr(study, "QUICK", study.StudySize(2, 2, 48, (1.0,)))
    closes = build_prices(generate_gaussian_returns(1, 1_000)).closes[:, 0]
    pd.Series(closes, name="close").to_csv(tmp_path / "bars.csv")
    result = herdlab.study("learned-traders", tmp_path / "bars.csv", quick=True, workers=1)
    falls = (np.diff(np.log(closes))[700:] < -0.02).mean()
    assert result.table.measured["rule, fully in: stress frequency"] == pytest.approx(falls)
    assert sum("companion study" in note for note in result.notes) == 4
    json.dumps(result.to_dict(), allow_nan=False)
    assert "<path" in result.save_figure(tmp_path / "figure.svg").read_text("utf-8")
