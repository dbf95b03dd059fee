"""Measures of herding in a (steps, assets) window of returns. Each is higher in a herd."""

from math import nan
from typing import Any

import numpy as np

from herdlab.core.array_types import FloatArray
from herdlab.detect.dispersion import compute_csad
from herdlab.geometry.curvatures import curvature
from herdlab.geometry.flow import ricci_flow
from herdlab.geometry.similarity import build_graph_from_mask, correlation_graph

SANDHU_STEPS = 22
_EXTREME_QUANTILE = 0.8
_MAX_EXCITATION_LAG = 3
_FLOW_STEP, _FLOW_ITERATIONS, _PINCH = 0.5, 6, 1.25


def compute_log_variance(returns: FloatArray) -> float:
    """The logarithm of the variance of returns: an indicator of critical slowing down."""
    dispersion = returns.var(axis=0).mean()
    return float(np.log(dispersion)) if dispersion > 0 else nan


def compute_autocorrelation(returns: FloatArray) -> float:
    """The lag-1 autocorrelation of returns: an indicator of critical slowing down."""
    centred = returns - returns.mean(axis=0)
    dispersion = (centred**2).sum()
    return float((centred[1:] * centred[:-1]).sum() / dispersion) if dispersion > 0 else nan


def compute_sign_agreement(returns: FloatArray) -> float:
    """The share of returns with the sign of the one before, excluding zero returns."""
    repeats = np.sign(returns[1:] * returns[:-1])
    return float((repeats > 0).sum() / (repeats != 0).sum()) if repeats.any() else nan


def compute_csad_concavity(returns: FloatArray) -> float:
    """Chang, Cheng and Khorana: minus the term in Rm^2 when CSAD is regressed on abs(Rm), Rm^2."""
    return _fit_concavity(compute_csad(returns), returns)


def compute_cssd_concavity(returns: FloatArray) -> float:
    """As `compute_csad_concavity`, with the cross-sectional standard deviation."""
    return _fit_concavity(returns.std(axis=1, ddof=1), returns)


def _fit_concavity(dispersion: FloatArray, returns: FloatArray) -> float:
    if (scale := returns.std()) == 0:
        return nan
    market = np.abs(returns.mean(axis=1)) / scale
    return -float(np.linalg.lstsq(np.vander(market, 3), dispersion / scale)[0][0])


def _compute_correlations(returns: FloatArray) -> FloatArray | None:
    return np.asarray(np.corrcoef(returns.T)) if np.ptp(returns, axis=0).all() else None


def compute_laplacian_csad(returns: FloatArray) -> float:
    """After Huang: the Laplacian energy of the graph of absolute correlations, over CSAD in
    standard deviations of returns."""
    rho, dispersion = _compute_correlations(returns), compute_csad(returns).mean()
    if rho is None or not dispersion:
        return nan
    weights = np.abs(rho)
    eigenvalues = np.linalg.eigvalsh(np.diag(weights.sum(axis=1)) - weights)
    return float(np.sqrt(eigenvalues[1:].clip(0)).sum() * returns.std() / dispersion)


def compute_price_curvature(returns: FloatArray) -> float:
    """Sandhu: the mean curvature of the last 22 steps' market graph, counting hops."""
    graph = correlation_graph(returns[-SANDHU_STEPS:])
    return curvature(graph.to_sparse(), threads=1).mean


def compute_price_flow(returns: FloatArray) -> float:
    """After Srinivasan: minus the time to the first pinch of a Ricci flow on the complete graph
    with lengths sqrt(2 (1 - rho)). A censored flow counts its whole time."""
    if (rho := _compute_correlations(returns)) is None:
        return nan
    lengths = np.sqrt(np.maximum(2 - rho - rho.T, 1e-12))
    options: Any = {"step": _FLOW_STEP, "iterations": _FLOW_ITERATIONS, "pinch": _PINCH}
    flow = ricci_flow(np.ones_like(rho), lengths, 0.5, 1, until_pinch=True, **options)
    return -float(np.fmin(flow.pinch_time, _FLOW_STEP * _FLOW_ITERATIONS))


def compute_point_process_curvature(returns: FloatArray) -> float:
    """After Jiang: the mean curvature of the graph that weighs two assets by how often an extreme
    return of one comes within three steps after the other's."""
    sizes = np.abs(returns)
    extreme = (sizes > np.quantile(sizes, _EXTREME_QUANTILE, axis=0)).astype(np.float64)
    excitation = sum(extreme[:-lag].T @ extreme[lag:] for lag in range(1, _MAX_EXCITATION_LAG + 1))
    weights = np.add(excitation, np.transpose(excitation))
    return curvature(
        build_graph_from_mask(range(len(weights)), weights > 0, weights), threads=1
    ).mean
