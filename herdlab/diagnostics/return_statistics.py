"""Risk metrics, the variance ratio, and the stylized facts of returns."""

from dataclasses import dataclass

import numpy as np

from herdlab.core.array_types import FloatArray

_MIN_DEVIATION = 1e-13
"""A standard deviation of log returns below this is rounding error."""


@dataclass(frozen=True)
class RiskMetrics:
    """Per bar, in log returns. Losses are positive."""

    mean_return: float
    volatility: float
    var_95: float
    var_99: float
    expected_shortfall_95: float
    loss_frequency: float
    tie_frequency: float
    max_drawdown: float
    """The largest fall from a peak, as a share of the peak."""


@dataclass(frozen=True)
class VarianceRatio:
    lag: int
    ratio: float
    z: float | None
    """Robust to heteroskedasticity."""


@dataclass(frozen=True)
class StylizedFacts:
    """None where the series is too short or has no variance."""

    skewness: float | None
    excess_kurtosis: float | None
    excess_kurtosis_10: float | None
    """Of returns over ten bars, which in real markets are closer to normal."""
    tail_index: float | None
    """Hill's estimate from the largest 2.5% of moves; about 3 in real markets."""
    autocorrelation: float | None
    abs_autocorrelation: float | None
    abs_autocorrelation_10: float | None
    abs_autocorrelation_50: float | None
    leverage: float | None
    """The correlation of a return with the next absolute return."""


def compute_risk_metrics(returns: FloatArray) -> RiskMetrics:
    """Historical metrics of log returns, shape (n,): VaR is a quantile, shortfall the tail mean."""
    quantile_1, quantile_5 = np.quantile(returns, [0.01, 0.05]).tolist()
    path = np.cumulative_sum(returns, include_initial=True)
    return RiskMetrics(
        mean_return=float(returns.mean()),
        volatility=float(returns.std(ddof=1)),
        var_95=0 - quantile_5,  # Plain negation would give -0.0.
        var_99=0 - quantile_1,
        expected_shortfall_95=0 - float(returns[returns <= quantile_5].mean()),
        loss_frequency=float((returns < 0).mean()),
        tie_frequency=float((returns == 0).mean()),
        max_drawdown=0 - float(np.expm1((path - np.maximum.accumulate(path)).min())),
    )


def compute_variance_ratio(returns: FloatArray, lag: int) -> VarianceRatio | None:
    """The variance of returns over `lag` bars, as a multiple of `lag` times that over one.

    For (n,) returns with deviations e from their mean, overlapping sums S of q = `lag` of them,
    and m = q (n - q + 1) (1 - q / n), the ratio is (sum S^2 / m) / (sum e^2 / (n - 1)).
    Lo and MacKinlay (1988), with their heteroskedasticity-robust z. None if too short or flat.

    >>> compute_variance_ratio(np.tile([0.01, -0.01], 50), 2).ratio  # Every return is reversed.
    0.0
    """
    count = len(returns)
    if count < 2 * lag or returns.std() < _MIN_DEVIATION:
        return None
    centered = returns - returns.mean()
    path = np.cumulative_sum(centered, include_initial=True)
    sums, squares = path[lag:] - path[:-lag], centered**2
    total = squares.sum()
    long_variance = _sum_products(sums, sums) / (lag * (count - lag + 1) * (1 - lag / count))
    ratio = float(long_variance / (total / (count - 1)))
    products = [_sum_products(squares[k:], squares[:-k]) for k in range(1, lag)]
    variance = sum(4 * (1 - k / lag) ** 2 * p / total**2 for k, p in enumerate(products, 1))
    return VarianceRatio(lag, ratio, float((ratio - 1) / variance**0.5) if variance else None)


def compute_stylized_facts(returns: FloatArray) -> StylizedFacts:
    """Tail, autocorrelation and asymmetry statistics of log returns, shape (n,)."""
    magnitudes = np.abs(returns)
    ten_bar_returns = returns[: len(returns) // 10 * 10].reshape(-1, 10).sum(axis=1)
    return StylizedFacts(
        skewness=_compute_moment(returns, 3),
        excess_kurtosis=_compute_moment(returns, 4),
        excess_kurtosis_10=_compute_moment(ten_bar_returns, 4),
        tail_index=estimate_tail_index(magnitudes),
        autocorrelation=_compute_correlation(returns, returns, 1),
        abs_autocorrelation=_compute_correlation(magnitudes, magnitudes, 1),
        abs_autocorrelation_10=_compute_correlation(magnitudes, magnitudes, 10),
        abs_autocorrelation_50=_compute_correlation(magnitudes, magnitudes, 50),
        leverage=_compute_correlation(returns, magnitudes, 1),
    )


def _sum_products(a: FloatArray, b: FloatArray) -> float:
    """A dot product without BLAS, whose threads are slower here and whose sums vary by machine."""
    return float(np.einsum("i,i", a, b))


def _compute_moment(values: FloatArray, order: int) -> float | None:
    """Skewness for `order` 3 and excess kurtosis for 4, without scipy.stats' import time."""
    if len(values) < 10 or (deviation := values.std()) < _MIN_DEVIATION:
        return None
    scaled = (values - values.mean()) / deviation
    moment = _sum_products(scaled**2, scaled ** (order - 2)) / len(values)
    return moment - 3 if order == 4 else moment


def _compute_correlation(earlier: FloatArray, later: FloatArray, lag: int) -> float | None:
    if len(earlier) < 2 * lag + 2:
        return None
    a, b = earlier[:-lag] - earlier[:-lag].mean(), later[lag:] - later[lag:].mean()
    sums_of_squares = _sum_products(a, a), _sum_products(b, b)
    if min(sums_of_squares) < len(a) * _MIN_DEVIATION**2:
        return None
    return float(_sum_products(a, b) / (sums_of_squares[0] * sums_of_squares[1]) ** 0.5)


def estimate_tail_index(magnitudes: FloatArray) -> float | None:
    """Hill's (1975) estimator on the largest 2.5% of `magnitudes`."""
    tail_size = len(magnitudes) // 40
    if tail_size < 10:
        return None
    cutoff, largest = np.split(np.partition(magnitudes, -tail_size - 1)[-tail_size - 1 :], [1])
    excess = float(np.log(largest / cutoff).mean()) if cutoff[0] > 0 else 0
    return 1 / excess if excess > 1e-6 else None
