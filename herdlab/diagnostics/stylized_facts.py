"""A pass-or-fail test for each of the eleven stylized facts of returns in Cont (2001).

The facts are qualitative, so the statistics and thresholds are ours. Gaussian independent returns
pass only the first, apart from chance.
"""

from math import inf, nan, sqrt
from typing import NamedTuple

import numpy as np

from herdlab.core.array_types import FloatArray
from herdlab.diagnostics.return_statistics import estimate_tail_index

MIN_RETURN_COUNT = 500
_CRITICAL_Z = 1.645
_SCALE_ASYMMETRY_DEVIATION = 2.9
"""The statistic's standard deviation times sqrt(n), simulated on independent returns."""


class FactTest(NamedTuple):
    """A fact holds if `low < value < high`. `value` is NaN if it cannot be measured."""

    name: str
    statistic: str
    value: float
    low: float = -inf
    high: float = inf

    @property
    def passed(self) -> bool:
        return bool(self.low < self.value < self.high)


def compute_autocorrelations(values: FloatArray, max_lag: int) -> FloatArray:
    """Sample autocorrelations of `values`, shape (n,), at lags 1 to `max_lag`."""
    centered = values - values.mean()
    products = [np.einsum("i,i", centered[lag:], centered[:-lag]) for lag in range(1, max_lag + 1)]
    autocorrelations: FloatArray = np.array(products) / np.einsum("i,i", centered, centered)
    return autocorrelations


def check_stylized_facts(returns: FloatArray, volumes: FloatArray | None = None) -> list[FactTest]:
    """Test log returns, shape (n,) with n >= MIN_RETURN_COUNT, in the order of Cont's list.

    Args:
        volumes: The volume of each return's bar, shape (n,). Without it, fact 10 is not measured.
    """
    from scipy.stats import kurtosis

    magnitudes, count = np.abs(returns), len(returns)
    abs_autocorrelations = compute_autocorrelations(magnitudes, 100)
    extremes = np.sort(returns[magnitudes >= np.quantile(magnitudes, 0.975)])
    is_large = magnitudes > np.quantile(magnitudes, 0.95)
    large_counts = _split_blocks(is_large.astype(float), 100).sum(axis=1)
    excess_kurtosis = kurtosis(returns)
    has_fat_tails = excess_kurtosis > 1
    return [
        FactTest(
            "No autocorrelation",
            "largest absolute autocorrelation, lags 1-10",
            np.abs(compute_autocorrelations(returns, 10)).max(),
            high=0.05,
        ),
        FactTest(
            "Heavy tails", "Hill index, top 2.5%", estimate_tail_index(magnitudes) or nan, 2, 5
        ),
        FactTest(
            "Gain/loss asymmetry",
            "z of losses among the top 2.5%",
            -np.sign(extremes).sum() / sqrt(len(extremes)),
            _CRITICAL_Z,
        ),
        FactTest(
            "Aggregational Gaussianity",
            "excess kurtosis at 25 bars over that at 1",
            kurtosis(_split_blocks(returns, 25).sum(axis=1)) / excess_kurtosis
            if has_fat_tails
            else nan,
            high=0.75,
        ),
        FactTest(
            "Intermittency",
            "Fano factor of top-5% moves per 100 bars",
            large_counts.var(ddof=1) / large_counts.mean(),
            2,
        ),
        FactTest(
            "Volatility clustering",
            "smallest autocorrelation of abs(r), lags 1-10",
            abs_autocorrelations[:10].min(),
            2 / sqrt(count),
        ),
        FactTest(
            "Conditional heavy tails",
            "excess kurtosis of GARCH(1,1) residuals",
            float(kurtosis(compute_garch_residuals(returns))),
            1,
        ),
        FactTest(
            "Slow decay",
            "power-law exponent of abs(r) autocorrelation, lags 1-100",
            _fit_decay_exponent(abs_autocorrelations),
            0.1,
            0.5,
        ),
        FactTest(
            "Leverage effect",
            "z of r against the next 10 abs(r)",
            _compute_leverage_z(returns),
            high=-_CRITICAL_Z,
        ),
        FactTest(
            "Volume/volatility correlation",
            "correlation of volume and abs(r)",
            nan if volumes is None else np.corrcoef(volumes, magnitudes)[0, 1],
            0.1,
        ),
        FactTest(
            "Time-scale asymmetry",
            "z of coarse-to-fine minus fine-to-coarse correlation, 10 bars",
            _compute_scale_asymmetry(returns) * sqrt(count) / _SCALE_ASYMMETRY_DEVIATION,
            _CRITICAL_Z,
        ),
    ]


def compute_garch_residuals(returns: FloatArray) -> FloatArray:
    """Divide returns, shape (n,), by their GARCH(1,1) volatility (Bollerslev 1986).

    Gaussian quasi-maximum likelihood, with the unconditional variance fixed at the sample's.
    """
    from scipy.optimize import minimize
    from scipy.signal import lfilter

    scaled = (returns - returns.mean()) / returns.std()
    squares = scaled**2

    def compute_variances(parameters: FloatArray) -> FloatArray:
        persistence, share = parameters
        alpha = persistence * share
        variances: FloatArray = 1 + lfilter([0, alpha], [1, alpha - persistence], squares - 1)
        return variances

    def compute_loss(parameters: FloatArray) -> float:
        variances = compute_variances(parameters)
        return float(np.mean(np.log(variances) + squares / variances))

    fit = minimize(compute_loss, [0.95, 0.1], bounds=[(0, 0.9999), (0, 1)], method="Nelder-Mead")
    residuals: FloatArray = scaled / np.sqrt(compute_variances(fit.x))
    return residuals


def _split_blocks(values: FloatArray, length: int) -> FloatArray:
    return values[: len(values) // length * length].reshape(-1, length)


def _fit_decay_exponent(autocorrelations: FloatArray) -> float:
    """The exponent b of lag ** -b, by least squares on logs. NaN unless all are positive."""
    if autocorrelations.min() <= 0:
        return nan
    lags = np.arange(1, len(autocorrelations) + 1)
    # The weights give each decade of lags the same influence.
    return -float(np.polyfit(np.log(lags), np.log(autocorrelations), 1, w=lags**-0.5)[0])


def _compute_leverage_z(returns: FloatArray) -> float:
    """A self-normalized sum, which is valid under volatility clustering with symmetric signs."""
    future = np.convolve(np.abs(returns[1:]), np.ones(10), "valid")
    products = (returns[:-10] - returns.mean()) * (future - future.mean())
    return float(products.sum() / np.sqrt((products**2).sum()))


def _compute_scale_asymmetry(returns: FloatArray) -> float:
    """The lead-lag correlation of Müller et al. (1997), over all overlapping 10-bar windows."""
    coarse = np.abs(np.convolve(returns, np.ones(10), "valid"))
    fine = np.convolve(np.abs(returns), np.ones(10), "valid")
    forward = np.corrcoef(coarse[:-10], fine[10:])[0, 1]
    return float(forward - np.corrcoef(fine[:-10], coarse[10:])[0, 1])
