"""Differences between two points of a sweep, paired by seed."""

from math import sqrt
from statistics import NormalDist

import numpy as np

from herdlab.core.array_types import FloatArray
from herdlab.core.confidence_intervals import Estimate, estimate_mean


def estimate_paired_difference(
    values: FloatArray, baseline: FloatArray, *, is_boolean: bool = False
) -> tuple[int, Estimate | None]:
    """Estimate the mean of `values - baseline`, over the pairs in which neither is NaN.

    The 95% interval is Student's. For booleans, where all differences are often equal, it is the
    Wald interval after adding 0.5 to each cell of the 2 x 2 table (Agresti and Min 2005).

    Returns:
        The number of pairs, and the estimate if there are any.
    """
    differences = values - baseline
    differences = differences[~np.isnan(differences)]
    if not (is_boolean and len(differences)):
        return len(differences), estimate_mean(differences)
    gains, losses = (differences > 0).sum() + 0.5, (differences < 0).sum() + 0.5
    count = len(differences) + 2
    center = float(gains - losses) / count
    standard_error = sqrt(gains + losses - (gains - losses) ** 2 / count) / count
    margin = NormalDist().inv_cdf(0.975) * standard_error
    low, high = max(-1.0, center - margin), min(1.0, center + margin)
    return len(differences), Estimate(float(differences.mean()), low, high)
