"""Linear baseline forecasters, fitted on the same scaled examples as the heads."""

from collections.abc import Callable

import numpy as np

from herdlab.core.array_types import AnyArray, FloatArray
from herdlab.learn.forecast.dataset import Examples
from herdlab.learn.forecast.encoders import RankEncoder, Tokenizer
from herdlab.learn.forecast.features import CONDITIONINGS

Forecaster = Callable[[Examples], FloatArray]

_IRLS_ITERATIONS, _MIN_RESIDUAL = 15, 0.01
_PENALTIES = np.geomspace(1e-5, 1, 6)
_MAX_TARGET = 6
"""In units of an example's scale. Unclipped jumps after quiet periods dominate least squares."""


def fit_autoregression(training: Examples) -> Forecaster:
    """Regress on unquantized past returns, minimizing absolute error as the heads do.

    The method is iteratively reweighted least squares.
    """
    history, target = training.history, training.target
    weights: AnyArray = np.ones_like(target)
    for _ in range(_IRLS_ITERATIONS):
        weighted = history.T * weights
        coefficients = np.linalg.lstsq(weighted @ history, weighted @ target)[0]
        weights = 1 / np.maximum(np.abs(target - history @ coefficients), _MIN_RESIDUAL)
    return lambda examples: examples.history @ coefficients * examples.scale


def fit_ridge(training: Examples, validation: Examples, tokenizer: Tokenizer) -> Forecaster:
    """Regress on the geometry head's inputs, with the penalty selected on `validation`.

    Geometry is invariant to the sign of returns, so it can help a linear model only through
    interactions. The design therefore includes the products of the conditions with the last bar.
    """
    signals = CONDITIONINGS["geometry"]
    encoder = RankEncoder.fit(training.gather_signals(signals))

    def build_design(examples: Examples) -> FloatArray:
        bars, row_count = tokenizer.embed_bars(examples.history), len(examples)
        conditions = encoder.encode_conditions(examples.gather_signals(signals))
        interactions = conditions[:, :, None] * bars[:, -1:]
        columns = bars.reshape(row_count, -1), conditions, interactions.reshape(row_count, -1)
        return np.column_stack([*columns, np.ones(row_count)])

    design, validation_design = build_design(training), build_design(validation)
    gram = design.T @ design / len(design)
    moments = design.T @ training.target.clip(-_MAX_TARGET, _MAX_TARGET) / len(design)
    fits = (np.linalg.solve(gram + penalty * np.eye(len(gram)), moments) for penalty in _PENALTIES)
    coefficients = min(fits, key=lambda x: np.abs(validation_design @ x - validation.target).mean())
    return lambda examples: build_design(examples) @ coefficients * examples.scale
