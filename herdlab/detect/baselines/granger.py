"""Pairwise Granger tests over the whole input: the baseline for who follows whom."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import fdtrc

from herdlab.core.array_types import FloatArray
from herdlab.core.errors import InputError
from herdlab.detect.alarms import Alarm, Detector, InfluenceRow, Verdict
from herdlab.detect.context import InputContext
from herdlab.detect.imitation.evidence import compute_q_values
from herdlab.geometry.actions import Actions
from herdlab.geometry.snapshot import Snapshot

_LAG_COUNT = 6
_FDR = 0.05
_MAX_TRADER_COUNT = 1000


class GrangerDetector(Detector):
    """Names leaders and raises no alarm. It does not control for a common driver."""

    def __init__(self) -> None:
        self._traders: Sequence[Any] = ()
        self._influences: list[InfluenceRow] = []

    @property
    def method(self) -> dict[str, Any]:
        return {
            "name": "granger",
            "label": "no rule: pairwise Granger tests only name leaders",
            "caveat": "They mistake a common driver for imitation.",
            "lags": _LAG_COUNT,
            "fdr": _FDR,
        }

    @property
    def verdict(self) -> Verdict:
        return Verdict("silent")

    @property
    def influences(self) -> list[InfluenceRow]:
        return self._influences

    def attach(self, context: InputContext) -> None:
        if (count := len(context.traders)) > _MAX_TRADER_COUNT:
            message = f"the detector 'granger' takes at most {_MAX_TRADER_COUNT:,} traders"
            raise InputError(f"{message}, got {count:,}", hint="choose another detector")
        self._traders, self._row_count = context.traders, 0
        self._recent = np.zeros((_LAG_COUNT, len(context.assets), count))
        self._sums, self._products = np.zeros(count), np.zeros((_LAG_COUNT + 1, count, count))

    def observe(self, actions: Actions) -> None:
        sides = np.concatenate([self._recent, actions.side])
        self._recent = sides[-_LAG_COUNT:]
        current = sides[_LAG_COUNT:].reshape(-1, sides.shape[2])
        self._sums += current.sum(axis=0)
        self._row_count += len(current)
        for lag in range(_LAG_COUNT + 1):
            lagged = sides[_LAG_COUNT - lag : len(sides) - lag]
            self._products[lag] += current.T @ lagged.reshape(current.shape)

    def update(self, snapshot: Snapshot, signals: Mapping[str, float]) -> list[Alarm]:
        return []

    def finish(self) -> None:
        if self._row_count <= 4 * _LAG_COUNT:
            return
        covariances = self._products - np.outer(self._sums, self._sums) / self._row_count
        statistics, coefficients = compute_granger_statistics(covariances, self._row_count)
        p_values = fdtrc(_LAG_COUNT, self._row_count - 2 * _LAG_COUNT - 1, statistics)
        q_values = compute_q_values(p_values.ravel()).reshape(p_values.shape)
        is_significant = (q_values <= _FDR) & (coefficients.sum(axis=2) > 0)
        totals = (statistics * is_significant).sum(axis=0)
        self._influences = [
            InfluenceRow(
                self._traders[leader],
                self._traders[follower],
                1 + int(coefficients[follower, leader].argmax()),
                float(coefficients[follower, leader].sum()),
                float(q_values[follower, leader]),
            )
            for leader in np.argsort(-totals, kind="stable").tolist()
            for follower in np.flatnonzero(is_significant[:, leader]).tolist()
        ]


def compute_granger_statistics(
    covariances: FloatArray, row_count: int
) -> tuple[FloatArray, FloatArray]:
    """Test whether each trader's lags improve another's autoregression, in Yule-Walker form.

    Args:
        covariances: Entry (lag, i, j) sums x_i(t) * x_j(t - lag) over centered series.

    Returns:
        The F statistics, indexed by follower and leader, and the coefficients of the leader's lags
        along a third axis.
    """
    lag_count, trader_count = len(covariances) - 1, covariances.shape[1]
    by_offset = np.concatenate([covariances[:0:-1].transpose(0, 2, 1), covariances])
    lags = np.arange(lag_count)
    offsets = lag_count + lags - lags[:, None]
    own_grams = np.einsum("lii->il", by_offset)[:, offsets] + 1e-6 * np.eye(lag_count)
    statistics = np.zeros((trader_count, trader_count))
    coefficients = np.zeros((trader_count, trader_count, lag_count))
    for follower in range(trader_count):
        cross = by_offset[:, follower].T[:, offsets]
        projections = np.linalg.inv(own_grams[follower]) @ cross
        own = covariances[1:, follower, follower]
        targets = covariances[1:, follower].T - own @ projections
        grams = own_grams - cross.transpose(0, 2, 1) @ projections + 1e-6 * np.eye(lag_count)
        coefficients[follower] = np.linalg.solve(grams, targets[..., None])[..., 0]
        gains = (coefficients[follower] * targets).sum(axis=1)
        error = covariances[0, follower, follower] - own @ np.linalg.solve(own_grams[follower], own)
        variances = np.maximum(error - gains, 1e-9) / (row_count - 2 * lag_count - 1)
        statistics[follower] = np.maximum(gains, 0) / lag_count / variances
    np.fill_diagonal(statistics, 0)
    return statistics, coefficients
