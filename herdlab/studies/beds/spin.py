"""The n-vector spin market, after Cividino, Westphal and Sornette (Phys. Rev. Research 5, 013009).

Each trader holds a unit vector S with one component per asset. At each step it draws a new one
from the density exp(n * coupling * (M + H) . S), where M is the previous mean spin and H a moving
average of returns. A return is the linear impact of the mean spin, plus news.
"""

import numpy as np
from numba import njit
from scipy import optimize, special

from herdlab.core.array_types import FloatArray
from herdlab.core.rng import derive_seed
from herdlab.geometry.actions import Actions
from herdlab.studies.beds.labeled_run import LabeledRun

TRADER_COUNT, ASSET_COUNT, STEP_COUNT = 66, 4, 1600
INITIAL_COUPLING, CHANGE_STEP, RAMP_STEPS = 0.6, 600, 800
SUBCRITICAL_COUPLINGS, SUPERCRITICAL_COUPLINGS = (0.5, 0.8), (1.2, 1.8, 2.5)
CALM_COUPLINGS = (0.5, 0.6, 0.8)
HOLD_THRESHOLD = 0.25
PRICE_IMPACT = 0.01
NEWS_VOLATILITY = 0.001
"""With `PRICE_IMPACT`, order flow causes about 37% of the return variance at `INITIAL_COUPLING`."""
NEWS_CORRELATION = 0.3
TREND_DECAY = 0.95


def simulate_ramp(final_coupling: float, seed: int, ramp_steps: int = RAMP_STEPS) -> LabeledRun:
    """Hold `INITIAL_COUPLING` until `CHANGE_STEP`, then ramp linearly to `final_coupling`."""
    knots = [CHANGE_STEP - 1, CHANGE_STEP - 1 + ramp_steps]
    couplings = np.interp(np.arange(STEP_COUNT), knots, [INITIAL_COUPLING, final_coupling])
    seed = derive_seed(seed, "spin", final_coupling, ramp_steps)
    return simulate_market(couplings, seed, CHANGE_STEP)


def simulate_steady(coupling: float, seed: int, step_count: int = STEP_COUNT) -> LabeledRun:
    seed = derive_seed(seed, "steady spin", coupling)
    return simulate_market(np.full(step_count, coupling), seed)


def simulate_market(
    couplings: FloatArray,
    seed: int,
    change_step: int | None = None,
    *,
    trader_count: int = TRADER_COUNT,
    momentum: float = 1.0,
) -> LabeledRun:
    """Simulate one step for each of `couplings`. `momentum` is the weight of H."""
    rng, step_count = np.random.default_rng(seed), len(couplings)
    common = np.sqrt(NEWS_CORRELATION) * rng.normal(size=(step_count, 1))
    idiosyncratic = np.sqrt(1 - NEWS_CORRELATION) * rng.normal(size=(step_count, ASSET_COUNT))
    news = NEWS_VOLATILITY * (common + idiosyncratic)
    spins = _simulate_spins(rng, np.asarray(couplings, np.float64), news, trader_count, momentum)
    mean_spins = spins.mean(axis=2)
    side = (np.sign(spins) * (np.abs(spins) > HOLD_THRESHOLD)).astype(np.int8)
    returns = PRICE_IMPACT * mean_spins + news
    actions = Actions.from_sides(side, size=spins * np.abs(side), returns=returns, news=news)
    herd = () if change_step is None else tuple(range(trader_count))
    return LabeledRun(actions, np.linalg.norm(mean_spins, axis=1), change_step, herd)


def solve_mean_field(coupling: float) -> float:
    """Return the stable solution of m = I_{n/2}(K m) / I_{n/2-1}(K m), with K = n * coupling."""
    if coupling <= 1:
        return 0.0

    def compute_residual(m: float) -> float:
        order, field = ASSET_COUNT / 2, ASSET_COUNT * coupling * m
        return float(special.ive(order, field) / special.ive(order - 1, field) - m)

    return float(optimize.brentq(compute_residual, 1e-6, 1))


@njit(cache=True)
def _simulate_spins(
    rng: np.random.Generator, couplings: FloatArray, news: FloatArray, count: int, momentum: float
) -> FloatArray:
    """Return the spins of `count` traders, (step_count, n, count). `news` is (step_count, n)."""
    step_count, n = news.shape
    spins = np.empty((step_count, n, count))
    mean_spin, trend, tangent = np.zeros(n), np.zeros(n), np.empty(n)
    for step in range(step_count):
        field = n * couplings[step] * (mean_spin + momentum * trend)
        concentration = np.sqrt((field**2).sum())
        axis = field / concentration if concentration > 0 else np.eye(n)[0]
        for trader in range(count):
            cosine, projection, squared_norm = _sample_cosine(rng, concentration, n), 0.0, 0.0
            for k in range(n):
                tangent[k] = rng.standard_normal()
                projection += tangent[k] * axis[k]
            for k in range(n):
                tangent[k] -= projection * axis[k]
                squared_norm += tangent[k] ** 2
            scale = np.sqrt((1 - cosine**2) / squared_norm)
            for k in range(n):
                spins[step, k, trader] = cosine * axis[k] + scale * tangent[k]
        mean_spin = spins[step].sum(axis=1) / count
        trend = TREND_DECAY * trend + (1 - TREND_DECAY) * (PRICE_IMPACT * mean_spin + news[step])
    return spins


@njit(cache=True)
def _sample_cosine(rng: np.random.Generator, concentration: float, n: int) -> float:
    """Sample the cosine between a von Mises-Fisher vector in `n` dimensions and its mean direction.

    Uses the rejection sampler of Wood (1994), "Simulation of the von Mises Fisher distribution".
    """
    b = (n - 1) / (2 * concentration + np.sqrt(4 * concentration**2 + (n - 1) ** 2))
    mode = (1 - b) / (1 + b)
    log_bound = concentration * mode + (n - 1) * np.log(1 - mode**2)
    while True:
        z = rng.beta((n - 1) / 2, (n - 1) / 2)
        cosine = (1 - (1 + b) * z) / (1 - (1 - b) * z)
        log_ratio = concentration * cosine + (n - 1) * np.log(1 - mode * cosine) - log_bound
        if log_ratio >= np.log(rng.random()):
            return float(cosine)
