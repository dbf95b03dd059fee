"""The herding test of Chang, Cheng and Khorana (2000): CSAD is concave in the market return."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from herdlab.core.array_types import FloatArray

_MIN_BAR_COUNT = 30


def compute_csad(returns: FloatArray) -> FloatArray:
    """Return the cross-sectional absolute deviation (CSAD), mean(abs(R - Rm)), shape (steps,).

    Args:
        returns: Shape (steps, assets), NaN where missing. Rm is a step's mean return.
    """
    return _compute_row_means(np.abs(returns - _compute_row_means(returns)[:, None]))


def _compute_row_means(table: FloatArray) -> FloatArray:
    """Average each row's finite values. A row with fewer than two gives NaN."""
    counts = np.isfinite(table).sum(axis=1)
    return np.asarray(np.nansum(table, axis=1) / np.where(counts > 1, counts, np.nan))


def fit_csad_regression(
    returns: FloatArray, *covariates: FloatArray, lags: int
) -> tuple[FloatArray, FloatArray]:
    """Regress CSAD on 1, abs(Rm), Rm^2 and `covariates`, by ordinary least squares.

    Returns the coefficients and their Newey-West t values, each of shape (3 + len(covariates),).
    """
    from statsmodels.regression.linear_model import OLS

    market = np.abs(_compute_row_means(returns))
    regressors = np.column_stack([np.ones(len(market)), market, market**2, *covariates])
    model = OLS(compute_csad(returns), regressors, missing="drop")
    fit = model.fit(cov_type="HAC", cov_kwds={"maxlags": lags})
    with np.errstate(divide="ignore", invalid="ignore"):
        return fit.params, fit.tvalues


@dataclass(frozen=True)
class Dispersion:
    """CSAD = intercept + linear * abs(Rm) + quadratic * Rm^2, on a whole panel's log returns."""

    bars: int
    mean: float
    intercept: float
    linear: float
    quadratic: float
    quadratic_t: float

    @classmethod
    def from_returns(cls, returns: FloatArray) -> Self | None:
        """Fit the regression, or return None if there are too few distinct bars."""
        csad = compute_csad(returns)
        is_finite = np.isfinite(csad)
        bars = int(is_finite.sum())
        market = np.abs(_compute_row_means(returns[is_finite]))
        if bars < _MIN_BAR_COUNT or len(np.unique(market.round(12))) < 4:
            return None
        # Newey and West's rule of thumb.
        slopes, t = fit_csad_regression(returns, lags=int(4 * (bars / 100) ** (2 / 9)))
        if not np.isfinite(t[2]):
            return None
        intercept, linear, quadratic = slopes.tolist()
        return cls(bars, float(csad[is_finite].mean()), intercept, linear, quadratic, float(t[2]))
