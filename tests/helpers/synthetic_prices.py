"""Simulated returns with known feedback, a row for each series."""

import numpy as np

MARKETS = {
    "GARCH, t(4) news, mild drift": {"drift": 0.03},
    "GARCH, strong drift": {"drift": 0.3},
    "GARCH with leverage, skewed news": {"drift": 0.1, "leverage": True, "skewed": True},
    "Volatility regimes 1:10, strong drift": {"drift": 0.3, "regimes": True},
    "GARCH, bull and bear markets": {"drift": 0.2, "wandering": True},
    "GARCH, coarse ticks": {"drift": 0.1, "tick": 0.5},
}


def simulate_returns(seed, series, bars, strength=0.0, *, drift=0.0, gaussian=False, **options):
    """r_t = drift + s_t (strength D_{t-1} + xi_t), in units of 1% a bar."""
    rng = np.random.default_rng(seed)
    shape = (bars, series)
    if gaussian:
        news = rng.normal(size=shape)
    elif options.get("skewed"):
        news = (8 - rng.gamma(8, size=shape)) / 8**0.5
    else:
        news = rng.standard_t(4, shape) / 2**0.5
    regime = np.cumsum(rng.random(shape) < 1 / 300, axis=0) % 2
    drifts = drift * (2 * regime - 1) if options.get("wandering") else np.full(shape, drift)
    returns = np.empty(shape)
    variance, sign = np.ones(series), np.zeros(series)
    for bar in range(bars):
        scale = 0.3 + 2.7 * regime[bar] if options.get("regimes") else np.sqrt(variance)
        shock = scale * news[bar]
        returns[bar] = drifts[bar] + shock + scale * strength * sign
        sign = np.sign(returns[bar])
        weight = 0.16 * (shock < 0) if options.get("leverage") else 0.1
        variance = 0.02 + weight * shock**2 + 0.88 * variance
    if tick := options.get("tick"):
        returns = np.round(returns / tick) * tick
    return returns.T / 100
