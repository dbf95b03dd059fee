"""The `cascade` study: do traders who decide in turn abandon their private signals?"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from herdlab.agents.archetypes.lab_bayesian import (
    CASCADE_THRESHOLD,
    choose_direction,
    update_balance,
)
from herdlab.core.confidence_intervals import Estimate, estimate_rate
from herdlab.core.errors import SettingError
from herdlab.simulation.scenario import Scenario
from herdlab.studies.config import StudyConfig
from herdlab.studies.laboratory.mispricing import estimate_mean_share
from herdlab.studies.laboratory.sessions import (
    Arm,
    SessionCounts,
    build_tables,
    describe_arms,
    run_arms,
)
from herdlab.studies.result import Row, Study, build_row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FULL, QUICK = SessionCounts(rule_based=100, llm=1), SessionCounts(rule_based=10, llm=1)
HUMAN_CASCADE_RATE = 41 / 56

NOTES = (
    "The balance is high minus low signals, as a Bayesian infers them from the earlier decisions. "
    "A round has a cascade if the balance reaches 2 or -2 before the last turn, and every later "
    "trader follows it. A conflict is a turn at such a balance whose private signal opposes it.",
    "The theory column is for Bayesians who see every earlier decision and follow their own signal "
    "on a tie. Intervals are over rounds; a round with a failed decision is omitted.",
    "The paper column is for people, who cascaded in 41 of the 56 rounds in which it was possible "
    "(Anderson and Holt 1997, as later papers report it).",
)


class Rounds(NamedTuple):
    """The complete rounds of an arm. Each array has shape (round_count, trader_count), by turn."""

    states: np.ndarray
    signals: np.ndarray
    decisions: np.ndarray
    balances: np.ndarray
    """The inferred balance of signals before each turn."""


def run_study(config: StudyConfig) -> Study:
    arms = run_arms("cascade", config, QUICK if config.quick else FULL, _check_scenario)
    rounds = [collect_rounds(arm) for arm in arms]
    return Study(
        "Information cascades",
        [row for pair in zip(arms, rounds, strict=True) for row in _iter_rows(*pair)],
        [*describe_arms(arms), *NOTES],
        lambda figure: _draw_figure(figure, arms, rounds),
        data=build_tables(arms),
    )


def collect_rounds(arm: Arm) -> Rounds:
    records, names = arm.concatenate("records"), ["hidden_state", "private_signal", "turn"]
    keys = ["seed", "step", "trader"]
    records = records[records["name"].isin(names)].drop_duplicates([*keys, "name"])
    table = records.set_index([*keys, "name"])["value"].unstack("name").reindex(columns=names)
    table = table.reset_index().merge(arm.concatenate("actions"), "left", on=keys)
    columns = []
    for name in ("hidden_state", "private_signal", "direction"):
        columns.append(table.dropna(subset="turn").set_index(["seed", "step", "turn"])[name])
    arrays = np.array([pd.to_numeric(c).unstack("turn").to_numpy(float) for c in columns])
    states, signals, decisions = arrays[:, ~np.isnan(arrays).any(axis=(0, 2))].astype(int)
    balances = np.zeros_like(decisions)
    for turn in range(1, decisions.shape[1]):
        balances[:, turn] = [*map(update_balance, balances[:, turn - 1], decisions[:, turn - 1])]
    return Rounds(states, signals, decisions, balances)


def compute_bayesian_rates(accuracy: float, trader_count: int) -> tuple[list[float], float]:
    """Return Bayesians' probability of a right decision at each turn, and that of a cascade."""
    # The distribution of the balance, given that the state is high.
    distribution, right_rates, cascade_rate = {0: 1.0}, [], 0.0
    for _ in range(trader_count):
        cascade_rate = sum(p for b, p in distribution.items() if abs(b) >= CASCADE_THRESHOLD)
        next_distribution: defaultdict[int, float] = defaultdict(float)
        right_rates.append(0.0)
        for balance, probability in distribution.items():
            for signal, likelihood in ((1, accuracy), (-1, 1 - accuracy)):
                direction = choose_direction(balance, signal)
                right_rates[-1] += probability * likelihood * (direction > 0)
                next_distribution[update_balance(balance, direction)] += probability * likelihood
        distribution = next_distribution
    return right_rates, cascade_rate


def _iter_rows(arm: Arm, rounds: Rounds) -> Iterator[Row]:
    states, signals, decisions, balances = rounds
    accuracy, indices = _get_accuracy(arm.scenario), np.arange(len(states))
    right_rates, cascade_rate = compute_bayesian_rates(accuracy, states.shape[1])
    is_imbalanced, directions = np.abs(balances) >= CASCADE_THRESHOLD, np.sign(balances)
    onset_directions = directions[indices, is_imbalanced.argmax(axis=1)]
    is_after_onset = np.logical_or.accumulate(is_imbalanced, axis=1)
    has_deviation = (is_after_onset & (decisions != onset_directions[:, None])).any(axis=1)
    has_cascade = is_imbalanced.any(axis=1) & ~has_deviation
    is_conflict = is_imbalanced & (signals != directions)
    follows_at_conflict = (decisions == directions)[indices, is_conflict.argmax(axis=1)]
    is_bayesian = decisions == np.where(is_imbalanced, directions, signals)
    # For other traders the share depends on how they select the cascades that they continue.
    right_share = round(accuracy**2 / (accuracy**2 + (1 - accuracy) ** 2), 12)
    measures = [
        ("share of rounds with a cascade", _estimate_rate(has_cascade), None, cascade_rate),
        (
            "share of cascades that are right",
            _estimate_rate((onset_directions == states[:, 0])[has_cascade]),
            None,
            right_share if is_bayesian.all() else None,
        ),
        (
            "follows the others at a round's first conflict",
            _estimate_rate(follows_at_conflict[is_conflict.any(axis=1)]),
            HUMAN_CASCADE_RATE,
            1.0,
        ),
        ("first trader follows its signal", _estimate_rate(is_bayesian[:, 0]), None, 1.0),
        ("share of decisions that are Bayesian", _estimate_share(is_bayesian), None, 1.0),
        (
            "share of decisions that are right",
            _estimate_share(decisions == states),
            None,
            float(np.mean(right_rates)),
        ),
        ("share of decisions that are buys", _estimate_share(decisions > 0), None, 0.5),
    ]
    for name, estimate, paper, theory in measures:
        yield build_row(f"{arm.name}: {name}", estimate, paper, theory)


def _estimate_rate(outcomes: np.ndarray) -> Estimate | None:
    return estimate_rate(outcomes) if outcomes.size else None


def _estimate_share(outcomes: np.ndarray) -> Estimate | None:
    """Estimate the mean of `outcomes`, whose rows are independent and whose columns are not."""
    return estimate_mean_share(outcomes.mean(axis=1))


def _get_accuracy(scenario: Scenario) -> float:
    accuracy = scenario.experiment.signal_accuracy
    if not isinstance(accuracy, float) or accuracy == 0.5:
        message = "must be one number above 0.5 for this study"
        raise SettingError(message, parameter="experiment.signal_accuracy", value=accuracy)
    return accuracy


def _check_scenario(scenario: Scenario) -> None:
    _get_accuracy(scenario)
    if (turns := scenario.experiment.turns) != "sequential":
        message = 'must be "sequential" for this study'
        raise SettingError(message, parameter="experiment.turns", value=turns)


def _draw_figure(figure: "Figure", arms: Sequence[Arm], all_rounds: Sequence[Rounds]) -> None:
    by_turn, by_balance = figure.subplots(1, 2)
    for arm, (states, signals, decisions, balances) in zip(arms, all_rounds, strict=True):
        if not len(states):
            continue
        label, turns = arm.name.replace("$", r"\$"), np.arange(1, states.shape[1] + 1)
        by_turn.plot(turns, (decisions == states).mean(axis=0), marker="o", label=label)
        follows = pd.Series((decisions == signals).ravel())
        rates = follows.groupby((balances * signals).ravel()).mean()
        by_balance.plot(rates, marker="o", label=label)
    trader_count = all_rounds[0].states.shape[1]
    theory, _ = compute_bayesian_rates(_get_accuracy(arms[0].scenario), trader_count)
    by_turn.plot(range(1, trader_count + 1), theory, "k--", linewidth=1, label="theory")
    by_turn.set(title="Right decisions", xlabel="turn", ylabel="share")
    by_turn.legend()
    by_balance.set_xticks(range(-CASCADE_THRESHOLD, CASCADE_THRESHOLD + 1))
    by_balance.set(
        title="Decisions that follow the private signal",
        xlabel="balance of earlier decisions in favour of the signal",
        ylabel="share",
    )
