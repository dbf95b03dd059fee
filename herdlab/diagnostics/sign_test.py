"""The sign test for feedback (does a return repeat the sign of the previous one?) and its power.

With r_t = beta D_{t-1} + s xi_t and D the sign of r, signs repeat with probability
Phi(beta / s). Drift also makes them repeat, most of all at low volatility, where it is large
relative to the noise. The test statistic is therefore

    T = sum over t of (D_t - mean of D_t in its volatility stratum) (D_{t-1} - L_t),

where L_t is the mean of the 20 signs before D_{t-1}. The first factor removes a constant drift,
as in a Mantel-Haenszel test. The second removes a time-varying drift, which affects D_{t-1} and
L_t equally, whereas feedback affects the latest sign most.

T cannot distinguish a herd that stays on one side from a change of drift. But four points of
agreement would need a drift of +-0.36 of a bar's volatility, an annual Sharpe ratio near 6 on
daily bars. So at most that much is attributed to time-varying drift, and the rest to feedback.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, log
from statistics import NormalDist

import numpy as np
import pandas as pd

from herdlab.core.array_types import BoolArray, FloatArray, IntArray
from herdlab.core.confidence_intervals import compute_wilson_interval

SIGNIFICANCE_LEVEL = 0.01
"""Two-sided. Every interval of a diagnosis has the matching 99% coverage."""
POWER = 0.95
NORMAL = NormalDist()
CRITICAL_Z = NORMAL.inv_cdf(1 - SIGNIFICANCE_LEVEL / 2)
_DETECTABLE_Z = CRITICAL_Z + NORMAL.inv_cdf(POWER)
MIN_PAIR_COUNT = 30
VOLATILITY_SPAN, DRIFT_SPAN = 10, 20
MAX_DRIFT_AGREEMENT = 0.04
REGIMES = ("calm", "middling", "turbulent")
_MIN_STRATUM_SIZE = 150


@dataclass(frozen=True)
class SignAgreement:
    """The share of pairs whose sign repeats, its interval, and the share expected from drift."""

    pairs: int
    share: float
    low: float
    high: float
    expected: float
    z: float
    """Of the share against `expected`."""
    z_against_half: float


@dataclass(frozen=True)
class PowerAnalysis:
    strength: float
    """beta / s: the effect of the previous sign, in standard deviations of the noise."""
    bars_needed: int | None
    """To detect that strength with 95% power, at this series' share of zero returns."""
    bars_sufficient: int | None
    """The published bound for independent Gaussian noise, 9 (s / beta)^2 ln(1 / 0.05)."""
    detectable: float | None
    """The smallest strength that this series detects with 95% power. None if it is too short."""


@dataclass(frozen=True)
class SignPairs:
    """The pairs of consecutive nonzero returns. Each array has shape (pair_count,)."""

    index: IntArray
    """The index of the later return."""
    is_repeat: BoolArray
    residual: FloatArray
    """The first factor of T."""
    instrument: FloatArray
    """The second factor of T."""
    previous: FloatArray
    """D_{t-1}, minus its mean in the volatility stratum."""
    variance: FloatArray
    """The variance of `residual` in that stratum."""
    regime: IntArray
    """Index into REGIMES: the tercile of trailing volatility."""

    def compute_statistics(self, total: Callable[[FloatArray], FloatArray]) -> list[FloatArray]:
        """Pair count, repeat count, excess agreement and z of each group that `total` sums over."""
        count, repeats = total(np.ones(len(self.index))), total(self.is_repeat.astype(np.float64))
        score = total(self.residual * self.instrument)
        z = _divide_or_zero(score, np.sqrt(total(self.variance * self.instrument**2).clip(0)))
        # An instrumental-variable slope, so that no part of strong feedback is attributed to drift.
        slope = _divide_or_zero(score, total(self.previous * self.instrument))
        excess = slope * _divide_or_zero(total(self.previous**2), 2 * count)

        # The second term keeps a calm period from appearing as a trend relative to a later herd.
        covariance = np.minimum(total(self.residual * self.previous), 2 * repeats - count)
        surplus = covariance - 2 * MAX_DRIFT_AGREEMENT * count
        surplus_error = np.sqrt(total(self.variance * self.previous**2).clip(0))
        surplus_z = _divide_or_zero(surplus, surplus_error)
        is_locked = surplus_z > np.maximum(z, 0)
        locked_excess = np.maximum(excess, _divide_or_zero(surplus, 2 * count))
        return [count, repeats, *np.where(is_locked, (locked_excess, surplus_z), (excess, z))]

    def compute_regime_agreements(self) -> dict[str, SignAgreement]:
        """The agreement of all pairs, under the key `all`, and of each regime that has a pair."""

        def sum_by_regime(values: FloatArray) -> FloatArray:
            sums = np.bincount(self.regime, values, len(REGIMES))
            return np.append(sums.sum(), sums)

        result = {}
        columns = (column.tolist() for column in self.compute_statistics(sum_by_regime))
        for name, count, repeats, excess, z in zip(("all", *REGIMES), *columns, strict=True):
            if count:
                share = repeats / count
                expected = min(1.0, max(0.0, share - excess))
                interval = compute_wilson_interval(share, count, confidence=1 - SIGNIFICANCE_LEVEL)
                naive_z = (2 * share - 1) * count**0.5
                result[name] = SignAgreement(int(count), share, *interval, expected, z, naive_z)
        return result

    def compute_agreement(self) -> SignAgreement | None:
        return self.compute_regime_agreements().get("all")


def build_sign_pairs(returns: FloatArray) -> SignPairs:
    """Compute the terms of T for log returns of shape (n,), to be summed over any window.

    >>> build_sign_pairs(np.array([0.1, 0.2, 0.0, 0.1, -0.1])).compute_agreement().share
    0.5
    """
    signs = np.sign(returns)
    index = np.flatnonzero(signs[1:] * signs[:-1]) + 1
    current, previous = signs[index], signs[index - 1]

    # L_t, over the nonzero returns.
    moves = np.flatnonzero(signs)
    totals = np.append(0, np.cumsum(signs[moves]))
    end = (np.cumsum(signs != 0) - 1)[index - 1]
    # Before DRIFT_SPAN signs are available, the overall mean pads the window.
    padding = np.maximum(DRIFT_SPAN - end, 0) * (totals[-1] / max(len(moves), 1))
    drift = (totals[end] - totals[np.maximum(end - DRIFT_SPAN, 0)] + padding) / DRIFT_SPAN

    # Deviations from the trailing mean, so that a strong trend does not count as volatility.
    mean = pd.Series(returns).ewm(span=2 * DRIFT_SPAN).mean()
    volatility = (returns - mean).abs().ewm(span=VOLATILITY_SPAN).mean().to_numpy()[index - 1]
    # Up to three strata in each regime. A short series is one stratum.
    per_regime = min(3, len(index) // (3 * _MIN_STRATUM_SIZE))
    band = _assign_quantile_bins(volatility, 3 * max(per_regime, 1))
    regime, stratum = band // max(per_regime, 1), band if per_regime else np.zeros_like(band)
    sizes = np.maximum(np.bincount(stratum), 1)
    residual, instrument, centered = (
        values - (np.bincount(stratum, values) / sizes)[stratum]
        for values in (current, previous - drift, previous)
    )
    variance = (np.bincount(stratum, residual**2) / np.maximum(sizes - 1, 1))[stratum]
    return SignPairs(index, current == previous, residual, instrument, centered, variance, regime)


def classify_feedback(agreement: SignAgreement | None) -> str:
    """`positive`, `negative` or `none`."""
    if agreement is None or agreement.pairs < MIN_PAIR_COUNT or abs(agreement.z) < CRITICAL_Z:
        return "none"
    return "positive" if agreement.z > 0 else "negative"


def compute_power(agreement: SignAgreement, bar_count: int) -> PowerAnalysis:
    """Estimate the strength as Phi^-1(1/2 + excess agreement), and the sample size it needs."""
    bound = 0.5 - 0.5 / (agreement.pairs + 1)  # Keeps the strength finite at 100% agreement.
    strength = NORMAL.inv_cdf(0.5 + max(-bound, min(bound, agreement.share - agreement.expected)))
    needed = sufficient = detectable = None
    if abs(strength) > 1e-6:
        needed = ceil(compute_required_pair_count(strength) * bar_count / agreement.pairs)
        sufficient = ceil(9 / strength**2 * log(1 / (1 - POWER))) if abs(strength) <= 1 else None
    if agreement.pairs >= MIN_PAIR_COUNT:
        detectable = NORMAL.inv_cdf(0.5 + _DETECTABLE_Z / (2 * agreement.pairs**0.5))
    return PowerAnalysis(strength, needed, sufficient, detectable)


def compute_required_pair_count(strength: float) -> int:
    """The number of pairs at which the test detects feedback of `strength` with 95% power.

    That is ((z_0.995 + z_0.95) / (2 Phi(strength) - 1))^2, by the normal approximation.

    >>> compute_required_pair_count(0.1)
    2808
    """
    return max(MIN_PAIR_COUNT, ceil((_DETECTABLE_Z / (2 * NORMAL.cdf(abs(strength)) - 1)) ** 2))


def _divide_or_zero(numerator: FloatArray, denominator: FloatArray) -> FloatArray:
    return np.where(denominator > 1e-4, numerator / np.maximum(denominator, 1e-4), 0.0)


def _assign_quantile_bins(values: FloatArray, bin_count: int) -> IntArray:
    if not len(values):
        return np.zeros(0, np.int64)
    # Without rounding, equal values would be split by their last bits, which depend on the sign.
    rounded = values.astype(np.float32)
    return np.searchsorted(np.quantile(rounded, np.arange(1, bin_count) / bin_count), rounded)
