"""Measures of herding in a window of actions. Each is higher in a herd, and NaN if undefined."""

from math import nan

import numpy as np
from scipy import linalg, special

from herdlab.core.array_types import BoolArray, Float32Array, FloatArray, IntArray
from herdlab.detect.order_parameter import SMOOTHING_STEPS
from herdlab.geometry.snapshot import Snapshot


def _count_buyers(snapshot: Snapshot) -> tuple[IntArray, IntArray, float]:
    """Return buyers B and active traders n in each cell with n > 1, and the share of buys p."""
    side = snapshot.actions.side
    buyers, active = (side > 0).sum(axis=2).ravel(), (side != 0).sum(axis=2).ravel()
    return buyers[active > 1], active[active > 1], buyers.sum() / max(active.sum(), 1)


def compute_lsv(snapshot: Snapshot) -> float:
    """Lakonishok, Shleifer and Vishny (1992): mean of abs(B/n - p) minus its binomial mean."""
    buyers, n, p = _count_buyers(snapshot)
    if not len(n):
        return nan
    # De Moivre's closed form of the binomial's mean absolute deviation.
    k = np.minimum(np.floor(n * p) + 1, n)
    log_binomial = special.gammaln(n + 1) - special.gammaln(k + 1) - special.gammaln(n - k + 1)
    log_term = log_binomial + special.xlogy(k, p) + special.xlogy(n - k + 1, 1 - p)
    return float((np.abs(buyers / n - p) - 2 * k * np.exp(log_term) / n).mean())


def compute_frey_herbst_walter(snapshot: Snapshot) -> float:
    """Frey, Herbst and Walter (2014): the variance of B/n in excess of the binomial's."""
    buyers, n, p = _count_buyers(snapshot)
    excess = ((buyers - p * n) ** 2 - n * p * (1 - p)) / (n * (n - 1))
    return float(excess.mean()) if len(n) else nan


def compute_order_parameter(snapshot: Snapshot) -> float:
    """The last ten steps' mean of abs(buyers - sellers) / traders who decided."""
    imbalance = snapshot.actions[-SMOOTHING_STEPS:].compute_imbalance()
    return float(np.nanmean(imbalance)) if np.isfinite(imbalance).any() else nan


def _encode_one_hot(snapshot: Snapshot) -> BoolArray:
    """Return indicators of sell, hold and buy, shape (steps * assets, 3, traders)."""
    actions = snapshot.actions
    masks = [(actions.side == side) & actions.decided for side in (-1, 0, 1)]
    return np.stack(masks, axis=2).reshape(-1, 3, actions.side.shape[2])


def compute_mean_agreement(snapshot: Snapshot) -> float:
    """The share of pairs of deciding traders with the same action, holds included."""
    counts = _encode_one_hot(snapshot).sum(axis=2)
    decider_counts = counts.sum(axis=1)
    pairs = (decider_counts * (decider_counts - 1)).sum()
    return float((counts * (counts - 1)).sum() / pairs) if pairs else nan


def compute_mutual_information(snapshot: Snapshot) -> float:
    """The mean over pairs of the mutual information of their actions, in nats."""
    one_hot = _encode_one_hot(snapshot)
    traders = one_hot.shape[2]
    flat = one_hot.reshape(len(one_hot), -1).astype(np.float32)
    joint = (flat.T @ flat).reshape(3, traders, 3, traders)
    total = joint.sum(axis=(0, 2))
    is_defined = np.triu(total > 0, 1)
    if not is_defined.any():
        return nan

    marginal = _compute_xlogx(joint.sum(axis=2)).sum(axis=0)
    joint_term = _compute_xlogx(joint).sum(axis=(0, 2))
    information = joint_term - marginal - marginal.T + _compute_xlogx(total)
    return float((information[is_defined] / total[is_defined]).mean())


def _compute_xlogx(counts: Float32Array) -> Float32Array:
    return np.asarray(counts * np.log(np.maximum(counts, 1)))


def compute_top_eigenvalue(snapshot: Snapshot) -> float:
    """The largest eigenvalue of the correlation matrix of traders' actions."""
    side = snapshot.actions.side
    values: FloatArray = side.reshape(-1, side.shape[2]).astype(np.float64)
    values -= values.mean(axis=0)
    norms = np.sqrt((values**2).sum(axis=0))
    values = values[:, norms > 0] / norms[norms > 0]
    if values.shape[1] < 2:
        return nan
    gram = values.T @ values if values.shape[1] <= len(values) else values @ values.T
    return float(linalg.eigvalsh(gram, subset_by_index=[len(gram) - 1] * 2)[0])


def compute_curvature_mass(snapshot: Snapshot) -> float:
    """The sum of the edges' positive curvature, divided by the number of traders."""
    values, graph = snapshot.curvature.values, snapshot.graph
    positive = np.maximum(values, 0).mean() if len(values) else 0.0
    return float(positive * len(graph.edges) / len(graph.nodes))


def compute_negative_pinch_time(snapshot: Snapshot) -> float:
    """Minus tau_sing, the flow time to the first pinch. A censored flow counts its whole time."""
    if not len(snapshot.graph.edges):
        return nan
    settings = snapshot.settings
    return -float(np.fmin(snapshot.pinch_time, settings.flow_step * settings.flow_iterations))
