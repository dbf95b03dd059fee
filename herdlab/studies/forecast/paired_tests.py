"""Interquartile means over runs, with the variance of both the test runs and the training seeds."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import stats

from herdlab.core.array_types import FloatArray
from herdlab.core.confidence_intervals import Estimate, compute_t_margin, draw_resamples

RESAMPLE_COUNT = 2000


@dataclass(frozen=True, eq=False)
class Score:
    """An interquartile mean (IQM) of errors.

    Scores on the same runs and seeds share their resamples, so their difference is paired.

    Attributes:
        resampled: The IQM on each bootstrap resample of the runs, shape (RESAMPLE_COUNT,).
        by_seed: The IQM of each training seed, shape (seed_count,).
    """

    value: float
    resampled: FloatArray
    by_seed: FloatArray
    run_count: int

    @classmethod
    def from_errors(cls, errors: FloatArray) -> Self:
        """Take the IQM over runs of the mean over seeds. `errors` is (seed_count, run_count)."""
        (resamples,) = draw_resamples(errors.mean(axis=0), resample_count=RESAMPLE_COUNT)
        statistic, by_seed = (np.asarray(stats.trim_mean(x, 0.25, 1)) for x in (resamples, errors))
        return cls(float(statistic[0]), statistic[1:], by_seed, errors.shape[1])

    def __sub__(self, other: Self) -> Self:
        resampled, by_seed = self.resampled - other.resampled, self.by_seed - other.by_seed
        return type(self)(self.value - other.value, resampled, by_seed, self.run_count)

    @property
    def estimate(self) -> Estimate:
        margin = compute_t_margin(*self._compute_standard_error())
        return Estimate(self.value, self.value - margin, self.value + margin)

    @property
    def p_value(self) -> float:
        """The two-sided p-value of a t test against 0."""
        standard_error, degrees_of_freedom = self._compute_standard_error()
        if not standard_error:
            return float(self.value == 0)
        return float(2 * stats.t.sf(abs(self.value) / standard_error, degrees_of_freedom))

    def _compute_standard_error(self) -> tuple[float, float]:
        """Return the standard error and its degrees of freedom (Satterthwaite 1946).

        There are too few seeds to resample, so their variance is added to the bootstrap variance.
        """
        seed_count = len(self.by_seed)
        seed_variance = float(self.by_seed.var(ddof=1)) / seed_count
        if not (variance := seed_variance + float(self.resampled.var(ddof=1))):
            return 0.0, 1.0
        share = seed_variance / variance
        inverse_degrees = share**2 / (seed_count - 1) + (1 - share) ** 2 / (self.run_count - 1)
        return variance**0.5, 1 / inverse_degrees
