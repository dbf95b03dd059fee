"""Hypotheses that a search proposes on past steps and an e-process tests on later steps only."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from math import inf, log
from typing import Generic, TypeVar

from herdlab.core.array_types import IntArray
from herdlab.detect.imitation.evidence import Budget, Evidence, compute_strength
from herdlab.detect.imitation.trades import Trades

_MAX_TRIAL_COUNT = 4
_MAX_TRIAL_STEPS = 600
_PROBATION_STEPS = 80
"""After this many steps, a trial ends once its log e-value is below `_MIN_LOG_E_VALUE`."""
_MIN_LOG_E_VALUE = -1.5
_MIN_DISTINCT_SHARE = 0.25
"""A candidate must differ from each running trial in this share of their traders."""


@dataclass(eq=False)
class Trial:
    traders: IntArray
    search_start: int
    """The first step that the search used. The steps before it are the baseline."""
    start: int
    """The first step that is tested."""
    level_share: float = 0.33
    """The share of the unspent false-alarm level that the trial takes."""
    log_e_value: float = 0.0
    log_threshold: float = inf
    next_step: int = 0
    """The step at which the trial is next evaluated."""

    @property
    def leaders(self) -> tuple[int, ...]:
        return ()

    def resembles(self, other: "Trial") -> bool:
        first, second = set(self.traders.tolist()), set(other.traders.tolist())
        return len(first ^ second) < _MIN_DISTINCT_SHARE * len(first | second)


_TrialT = TypeVar("_TrialT", bound=Trial)


class TrialTest(ABC, Generic[_TrialT]):
    """Starts at most one trial every `interval_steps` steps.

    Each search adds its level to a balance, and each trial spends a share of that balance. The
    share is fixed before the trial sees a step, so the levels still sum to at most `rate`.
    """

    def __init__(self, signal: str, rate: float, interval_steps: int) -> None:
        self._signal = signal
        self._budget = Budget(rate, interval_steps)
        self._unspent_level = 0.0
        self._trials: list[_TrialT] = []

    @abstractmethod
    def _search(self, history: Trades) -> list[_TrialT]:
        """Return candidates, the most promising first."""

    @abstractmethod
    def _compute_log_e_value(self, trial: _TrialT, history: Trades) -> float:
        """Return the log e-value of the steps from `trial.start`."""

    @abstractmethod
    def _find_members(self, trial: _TrialT, history: Trades) -> IntArray:
        """Return the traders who are significantly involved."""

    def _estimate_start(self, trial: _TrialT, history: Trades) -> int:
        """Return the step at which the coordination seems to have begun."""
        return trial.search_start

    def update(self, block: Trades, history: Trades) -> list[Evidence]:
        evidence = []
        for trial in self._trials:
            if history.stop >= trial.next_step:
                trial.log_e_value = self._compute_log_e_value(trial, history)
                # Far from the threshold, on either side, the next block is unlikely to matter.
                is_close = -0.5 < trial.log_e_value <= trial.log_threshold
                trial.next_step = history.stop + block.step_count * (1 if is_close else 2)
            strength = compute_strength(trial.log_e_value, trial.log_threshold)
            find_members = partial(self._find_members, trial, history)
            start = self._estimate_start(trial, history) if strength > 1 else trial.search_start
            evidence.append(Evidence(self._signal, strength, start, find_members, trial.leaders))
        self._trials = [trial for trial in self._trials if _is_alive(trial, history.stop)]
        if not history.stop % self._budget.interval_steps:
            self._unspent_level += self._budget.compute_level(history.stop)
            self._admit(self._search(history), history.stop)
        return evidence

    def _admit(self, candidates: list[_TrialT], step: int) -> None:
        for candidate in candidates:
            if not any(map(candidate.resembles, self._trials)):
                if len(self._trials) == _MAX_TRIAL_COUNT:
                    # The oldest trials have had the most time to show evidence.
                    self._trials.remove(
                        min(self._trials, key=lambda t: t.log_e_value - (step - t.start) / 100)
                    )
                level = candidate.level_share * self._unspent_level
                self._unspent_level -= level
                candidate.log_threshold = -log(level)
                self._trials.append(candidate)
                return


def _is_alive(trial: Trial, step: int) -> bool:
    age = step - trial.start
    return age < _PROBATION_STEPS or (
        age < _MAX_TRIAL_STEPS and trial.log_e_value > _MIN_LOG_E_VALUE
    )
