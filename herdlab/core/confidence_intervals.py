"""Point estimates with confidence intervals, at the 95% level unless stated otherwise.

SciPy is imported on first use, and `scipy.stats` never: its import takes longer than a short run.

A bootstrap statistic is an array of shape (1 + resample_count,). Element 0 is the value on the
original sample, so arithmetic between statistics that share their resamples stays paired.
"""

from collections.abc import Callable
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from herdlab.core.array_types import AnyArray, FloatArray, IntArray

BLOCK_COUNT = 50
_LOW_QUANTILE, _HIGH_QUANTILE = 0.025, 0.975


class Estimate(NamedTuple):
    """A point estimate and its confidence interval. The bounds are None if it has no interval."""

    measured: float
    low: float | None
    high: float | None


def compute_t_margin(standard_error: float, degrees_of_freedom: float) -> float:
    """Return the half-width of Student's t interval."""
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, _HIGH_QUANTILE)) * standard_error


def compute_mean_margin(values: ArrayLike) -> float:
    """Return the half-width of the t interval for the mean of two or more independent `values`."""
    sample = np.asarray(values, float)
    return compute_t_margin(float(sample.std(ddof=1) / np.sqrt(len(sample))), len(sample) - 1)


def estimate_mean(values: ArrayLike) -> Estimate | None:
    """Estimate the mean of independent `values` with a t interval. None if there are none."""
    sample = np.asarray(values, float)
    if len(sample) < 2:
        return Estimate(float(sample[0]), None, None) if len(sample) else None
    mean, margin = float(sample.mean()), compute_mean_margin(sample)
    return Estimate(mean, mean - margin, mean + margin)


def estimate_logit_mean(proportions: ArrayLike) -> Estimate | None:
    """Average `proportions` on the logit scale, which keeps the interval within (0, 1)."""
    from scipy.special import expit, logit

    estimate = estimate_mean(logit(np.clip(np.asarray(proportions, float), 1e-6, 1 - 1e-6)))
    return estimate and Estimate._make(None if x is None else float(expit(x)) for x in estimate)


def estimate_proportion(success_count: int, trial_count: int) -> Estimate:
    """Estimate a binomial proportion with the exact interval of Clopper and Pearson (1934)."""
    from scipy.special import betaincinv

    failure_count = trial_count - success_count
    low = betaincinv(success_count, failure_count + 1, _LOW_QUANTILE) if success_count else 0
    high = betaincinv(success_count + 1, failure_count, _HIGH_QUANTILE) if failure_count else 1
    return Estimate(success_count / trial_count, float(low), float(high))


def estimate_rate(outcomes: ArrayLike) -> Estimate:
    """Estimate the probability of True from independent `outcomes`, shape (trial_count,)."""
    return estimate_proportion(int(np.count_nonzero(outcomes)), int(np.size(outcomes)))


def compute_wilson_interval(
    proportion: float, trial_count: int, *, confidence: float = 0.95
) -> tuple[float, float]:
    """Return the score interval of Wilson (1927) for a binomial proportion. Needs no SciPy."""
    weight = NormalDist().inv_cdf((1 + confidence) / 2) ** 2 / trial_count
    center = (proportion + weight / 2) / (1 + weight)
    margin = (weight * (proportion * (1 - proportion) + weight / 4)) ** 0.5 / (1 + weight)
    return max(0.0, center - margin), min(1.0, center + margin)


def split_into_blocks(series: ArrayLike) -> FloatArray:
    """Reshape a time series to (BLOCK_COUNT, block_length), dropping the leading remainder.

    The caller's series must be long enough that consecutive blocks are nearly independent.
    """
    values = np.asarray(series, float)
    return values[len(values) % BLOCK_COUNT :].reshape(BLOCK_COUNT, -1)


def estimate_time_average(series: ArrayLike) -> Estimate | None:
    """Estimate the mean of an autocorrelated `series` by the method of batch means."""
    return estimate_mean(split_into_blocks(series).mean(axis=1))


def estimate_by_jackknife(statistic: Callable[..., Any], *series: ArrayLike) -> Estimate | None:
    """Estimate a smooth function of the means of time series, by a delete-one-block jackknife.

    Args:
        statistic: Called with the mean of each of `series`.
        series: Time series, each of shape (step_count,).

    Returns:
        None if `statistic` is not finite on the full sample or on any jackknife sample.
    """
    block_means = np.array([split_into_blocks(values).mean(axis=1) for values in series]).T
    means = block_means.mean(axis=0)
    jackknife_means = (BLOCK_COUNT * means - block_means) / (BLOCK_COUNT - 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        replicates = np.array([statistic(*row) for row in jackknife_means])
        measured = float(statistic(*means))
    if not np.isfinite([measured, *replicates]).all():
        return None
    margin = compute_t_margin(float(np.sqrt((BLOCK_COUNT - 1) * replicates.var())), BLOCK_COUNT - 1)
    return Estimate(measured, measured - margin, measured + margin)


def draw_resamples(*samples: AnyArray, resample_count: int = 500) -> list[AnyArray]:
    """Resample each of `samples` with replacement, from a fixed seed.

    Returns:
        For each sample, an array of shape (1 + resample_count, sample_size). Row 0 is the sample.
    """
    rng = np.random.default_rng(0)
    return [np.vstack([x, rng.choice(x, (resample_count, len(x)))]) for x in samples]


def draw_block_resamples(
    length: int, block_length: int, resample_count: int, rng: np.random.Generator
) -> IntArray:
    """Draw the indices of a circular block bootstrap (Politis and Romano 1992).

    Returns:
        Shape (1 + resample_count, length). Row 0 is the original order.
    """
    starts = rng.integers(length, size=(resample_count, -(-length // block_length), 1))
    indices = (starts + np.arange(block_length)).reshape(resample_count, -1)[:, :length] % length
    return np.vstack([np.arange(length), indices])


def draw_resample_weights(size: int, resample_count: int, rng: np.random.Generator) -> FloatArray:
    """Draw bootstrap weights for the mean of a sample of `size` values.

    Each resample draws `size - 1` values, since `size` would understate the variance of the mean
    of a small sample.

    Returns:
        Shape (1 + resample_count, size). Each row sums to 1, and row 0 is uniform.
    """
    uniform, draw_count = np.full(size, 1 / size), max(size - 1, 1)
    return np.vstack([uniform, rng.multinomial(draw_count, uniform, resample_count) / draw_count])


def estimate_from_resamples(
    statistic: FloatArray, *, max_undefined_fraction: float = 1.0
) -> Estimate | None:
    """Return the percentile bootstrap interval of `statistic`, ignoring non-finite resamples.

    Args:
        statistic: A bootstrap statistic, shape (1 + resample_count,).
        max_undefined_fraction: The interval is omitted if a larger fraction is not finite.

    Returns:
        None if the statistic is not finite on the original sample.
    """
    is_defined = np.isfinite(statistic)
    if not is_defined[0]:
        return None
    if (~is_defined).mean() > max_undefined_fraction:
        return Estimate(float(statistic[0]), None, None)
    bounds = np.quantile(statistic[is_defined][1:], [_LOW_QUANTILE, _HIGH_QUANTILE])
    return Estimate(float(statistic[0]), *bounds.tolist())


def estimate_median(values: ArrayLike) -> Estimate | None:
    """Estimate the median with a percentile bootstrap interval. None if `values` is empty."""
    if not len(sample := np.asarray(values, float)):
        return None
    return estimate_from_resamples(np.median(draw_resamples(sample)[0], axis=1))
