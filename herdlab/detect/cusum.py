"""The alarm rule of the GeomHerd paper. It is not calibrated."""

from collections import deque
from collections.abc import Iterable, Mapping
from math import isnan, nan, sqrt
from statistics import fmean, stdev
from typing import Any

import numpy as np

from herdlab.core.errors import InputError
from herdlab.detect.alarms import Alarm, Detector, Verdict
from herdlab.geometry.settings import PRESETS
from herdlab.geometry.snapshot import Snapshot

BASELINE_SNAPSHOT_COUNT = 35
THRESHOLD = 4.0
ALLOWANCES = {"recall": 0.5, "precision": 2.0}

# Not from the paper: a baseline of empty or constant graphs has no standard deviation.
_MIN_BASELINE_VALUES = 5
_MIN_STD = 1e-3
TREND_SNAPSHOTS = 20
_TREND_Z = 1.645

_CAVEATS = {
    "recall": "on its own calm runs the paper reports false alarms on 76% for kappa+ "
    "(recall 52%) and on 81% for beta- (recall 65%)",
    "precision": "for kappa+ the paper reports false alarms on 7% of calm runs, and a recall of 4%",
}


class Cusum:
    """One-sided upper CUSUM (Page 1954): S = max(0, S + (value - mean) / std - allowance).

    The first `baseline` values give the mean and standard deviation. NaN leaves S unchanged.
    """

    def __init__(self, allowance: float, baseline: int = BASELINE_SNAPSHOT_COUNT) -> None:
        self.statistic = 0.0
        self.has_baseline = False
        self._allowance = allowance
        self._remaining_count = baseline
        self._baseline: list[float] = []

    def update(self, value: float) -> float:
        is_baseline = self._remaining_count > 0 or len(self._baseline) < _MIN_BASELINE_VALUES
        self._remaining_count -= 1
        if is_baseline and not isnan(value):
            self._baseline.append(value)
        elif not isnan(value):
            if not self.has_baseline:
                self.has_baseline = True
                self._mean = fmean(self._baseline)
                self._std = max(stdev(self._baseline), _MIN_STD)
            increment = (value - self._mean) / self._std - self._allowance
            self.statistic = max(0.0, self.statistic + increment)
        return self.statistic


def compute_trend_z(values: list[float]) -> float:
    """Return the z of the Mann-Kendall trend test with tie correction; positive for a rise.

    `scipy.stats.kendalltau` returns no z, and importing it takes about half a second.
    """
    series = np.array(values)
    concordance = np.triu(np.sign(series - series[:, None])).sum()
    n, ties = len(series), np.unique(series, return_counts=True)[1]
    variance = (n * (n - 1) * (2 * n + 5) - (ties * (ties - 1) * (2 * ties + 5)).sum()) / 18
    return float(concordance / sqrt(variance)) if variance else 0.0


class CusumDetector(Detector):
    """The paper's CUSUM on named signals. Each alarms again only after returning to zero."""

    def __init__(self, point: str, signal_names: Iterable[str]) -> None:
        if point not in ALLOWANCES:
            raise InputError("must be 'recall' or 'precision'", parameter="point", value=point)
        self._point = point
        self._cusums = {name: Cusum(ALLOWANCES[point]) for name in signal_names}
        self._active: set[str] = set()
        self._snapshot_count, self._has_alarmed = 0, False

    @property
    def method(self) -> dict[str, Any]:
        return {
            "point": self._point,
            "signals": list(self._cusums),
            "baseline": BASELINE_SNAPSHOT_COUNT,
            "allowance": ALLOWANCES[self._point],
            "threshold": THRESHOLD,
            "columns": self.columns,
        }

    @property
    def columns(self) -> dict[str, str]:
        return {f"{name}_evidence": f"The CUSUM of {name}; an alarm at 1." for name in self._cusums}

    @property
    def readings(self) -> dict[str, float]:
        return {
            f"{name}_evidence": cusum.statistic / THRESHOLD if cusum.has_baseline else nan
            for name, cusum in self._cusums.items()
        }

    @property
    def verdict(self) -> Verdict:
        if any(cusum.has_baseline for cusum in self._cusums.values()):
            return Verdict("alarm" if self._has_alarmed else "silent")
        is_short = self._snapshot_count <= BASELINE_SNAPSHOT_COUNT
        return Verdict("too short" if is_short else "too sparse")

    def update(self, snapshot: Snapshot, signals: Mapping[str, float]) -> list[Alarm]:
        self._snapshot_count += 1
        alarms = []
        for name, cusum in self._cusums.items():
            statistic = cusum.update(signals[name])
            if statistic == 0:
                self._active.discard(name)
            elif statistic > THRESHOLD and name not in self._active and self._is_confirmed(name):
                self._active.add(name)
                self._has_alarmed = True
                alarms.append(Alarm(snapshot.step, name, statistic / THRESHOLD))
        return alarms

    def _is_confirmed(self, name: str) -> bool:
        return True


def is_trending_up(values: Iterable[float]) -> bool:
    """Test the latest defined values for a rise at the 5% level, as beta- must also pass."""
    defined = [value for value in values if not isnan(value)]
    return compute_trend_z(defined[-TREND_SNAPSHOTS:]) > _TREND_Z


class PaperDetector(CusumDetector):
    """CUSUM on kappa+ and, at the recall point, on beta- if that is also trending up."""

    def __init__(self, point: str = "recall") -> None:
        bridges = ["bridge_share"] if point == "recall" else []
        super().__init__(point, ["positive_curvature", *bridges])
        self._bridge_shares: deque[float] = deque(maxlen=TREND_SNAPSHOTS)

    @property
    def geometry(self) -> dict[str, Any]:
        return PRESETS["paper"]

    @property
    def method(self) -> dict[str, Any]:
        return {
            "name": "paper",
            "label": f"the GeomHerd paper's CUSUM rule at its {self._point} point",
            "caveat": f"It is not calibrated: {_CAVEATS[self._point]}.",
            **super().method,
        }

    def update(self, snapshot: Snapshot, signals: Mapping[str, float]) -> list[Alarm]:
        if not isnan(signals["bridge_share"]):
            self._bridge_shares.append(signals["bridge_share"])
        return super().update(snapshot, signals)

    def _is_confirmed(self, name: str) -> bool:
        return name != "bridge_share" or is_trending_up(self._bridge_shares)
