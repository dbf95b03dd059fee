"""Trains every forecaster on one sample of runs with one seed, and scores it on the test runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from herdlab.core.array_types import FloatArray
from herdlab.core.rng import derive_seed
from herdlab.detect.baselines.registry import BASELINES
from herdlab.learn.forecast.dataset import build_examples
from herdlab.learn.forecast.features import CONDITIONINGS, Features
from herdlab.learn.forecast.training import Stage, Trainer
from herdlab.studies.forecast.baselines import Forecaster, fit_autoregression, fit_ridge

GEOMETRY_SIGNALS = CONDITIONINGS["geometry"]
SHUFFLED_SIGNALS = tuple(f"shuffled {name}" for name in GEOMETRY_SIGNALS)
CONTROLS = {
    "geometry": GEOMETRY_SIGNALS,
    "nothing": (),
    "shuffled geometry": SHUFFLED_SIGNALS,
    "geometry on the paper's graph": CONDITIONINGS["paper-geometry"],
}
HEADS = CONTROLS | {metric.label: CONDITIONINGS[name] for name, metric in BASELINES.items()}
"""The conditioning signals of each head, by label."""
TRANSFER_LABELS = ("geometry", "nothing", "AR")
"""The forecasters that are also evaluated on the built-in scenarios."""


@dataclass(frozen=True, eq=False)
class EvaluationJob:
    """One replicate: `training_size` runs are sampled from `training_pool` with `seed`."""

    training_pool: Sequence[Features]
    training_size: int
    validation: Sequence[Features]
    test: Sequence[Features]
    scenarios: dict[str, Sequence[Features]]
    heads: Sequence[str]
    stages: tuple[Stage, Stage]
    seed: int


@dataclass(frozen=True, eq=False)
class EvaluationResult:
    """The errors of one replicate. Each array has one value per run.

    Attributes:
        cascade_errors: By forecaster: the MAE in each test run's cascade window.
        scenario_errors: By scenario and forecaster: the MAE on all steps, relative to the zero
            forecast's.
        conditioned_heads: The heads whose signals helped in validation. The rest use prices only.
        head: The serialized head that is conditioned on geometry.
    """

    cascade_errors: dict[str, FloatArray]
    scenario_errors: dict[tuple[str, str], FloatArray]
    conditioned_heads: list[str]
    head: bytes


def evaluate_forecasters(job: EvaluationJob) -> EvaluationResult:
    rng = np.random.default_rng(derive_seed(job.seed, "forecast contest"))
    indices = rng.permutation(len(job.training_pool))[: job.training_size]
    sample = [job.training_pool[index] for index in indices]
    training, validation, test = (
        add_shuffled_signals(runs, sample, rng) for runs in (sample, job.validation, job.test)
    )
    trainer = Trainer(training, validation, job.seed, stages=job.stages)
    heads = {label: trainer.fit_head(HEADS[label]) for label in job.heads}
    forecasters: dict[str, Forecaster] = {k: head.predict_returns for k, head in heads.items()}
    forecasters["AR"] = fit_autoregression(trainer.training)
    forecasters["ridge"] = fit_ridge(trainer.training, trainer.validation, trainer.tokenizer)
    forecasters["zero"] = lambda examples: np.zeros(len(examples))

    cascades = build_examples(test, [run.cascade_steps for run in test])
    cascade_errors = {k: cascades.compute_mae_per_run(f(cascades)) for k, f in forecasters.items()}
    scenario_errors = {}
    for name, runs in job.scenarios.items():
        examples = build_examples(runs)
        for label in TRANSFER_LABELS:
            errors = examples.compute_mae_per_run(forecasters[label](examples))
            scenario_errors[name, label] = errors / examples.compute_mae_per_run(0)
    labels = [label for label, head in heads.items() if head.signals]
    return EvaluationResult(cascade_errors, scenario_errors, labels, heads["geometry"].to_bytes())


def add_shuffled_signals(
    runs: Sequence[Features], training: Sequence[Features], rng: np.random.Generator
) -> list[Features]:
    """Add `SHUFFLED_SIGNALS`: for each snapshot, the geometry of a random training snapshot.

    Shuffling within a run would leak its future, and permuting whole runs would preserve time.
    """
    pool = np.concatenate([run.stack_signals(GEOMETRY_SIGNALS) for run in training])
    draws = (rng.choice(pool, len(run.stack_signals(GEOMETRY_SIGNALS))).T for run in runs)
    return [
        replace(run, signals=run.signals | dict(zip(SHUFFLED_SIGNALS, draw, strict=True)))
        for run, draw in zip(runs, draws, strict=True)
    ]
