"""Features from run files, for forecasting and training."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import file_digest
from pathlib import Path

from herdlab.analysis.source_detection import find_path, require_run_path
from herdlab.analysis.sources import RunSource
from herdlab.core.errors import InputError
from herdlab.core.messages import Command, Message
from herdlab.core.output_files import is_run_file
from herdlab.core.progress import Progress, ignore_progress
from herdlab.core.rng import create_rng
from herdlab.detect.baselines.registry import BASELINES
from herdlab.geometry.actions import Actions
from herdlab.learn.forecast.feature_cache import load_or_compute_features
from herdlab.learn.forecast.features import WINDOW, Features, compute_features
from herdlab.storage.reader import RunReader

_VALIDATION_SHARE = 0.2

Runs = dict[Path, Features]


def iter_run_paths(runs: Iterable[object]) -> Iterator[Path]:
    """The path of each run, with a directory expanded to the run files below it."""
    for run in runs:
        if not ((directory := find_path(run)) and directory.is_dir()):
            yield require_run_path(run)
        elif paths := sorted(filter(is_run_file, directory.rglob("[!.]*.db*"))):
            yield from paths
        else:
            raise InputError(f"{run} holds no run file", hint="give runs, or a directory of them")


def read_features(
    reader: RunReader, signals: Sequence[str], progress: Progress = ignore_progress
) -> Features:
    source, step_count = RunSource(reader), reader.step_count
    if step_count <= WINDOW:
        message = f"{reader.path} has {step_count} steps and a head needs over {WINDOW}"
        raise InputError(message, hint="give a longer run")
    for baseline in filter(None, map(BASELINES.get, signals)):
        if len(source.assets) < baseline.min_asset_count:
            message = f"{reader.path}: {baseline.label} needs {baseline.min_asset_count} assets"
            raise InputError(message, hint="use a head that is conditioned on other signals")

    def iter_chunks() -> Iterator[Actions]:
        for chunk in source.iter_chunks():
            # A run in progress is truncated to the step count that it had when opened.
            yield chunk[: step_count - chunk.steps[0]]
            progress("Measuring", min(int(chunk.steps[-1]) + 1, step_count), step_count)
            if chunk.steps[-1] + 1 >= step_count:
                return

    # Hash the bytes, as the stored digest is untrusted. They lack a live run's latest steps.
    with reader.path.open("rb") as file:
        key = [file_digest(file, "sha256").hexdigest(), step_count, reader.digest, signals]
    return load_or_compute_features(key, lambda: compute_features(iter_chunks(), signals))


def split_runs(runs: Runs, seed: int) -> tuple[Runs, Runs]:
    """Split into training and validation runs, independently of their names and order.

    Runs with the same prefix digest stay on one side, which prevents leakage into validation.
    """
    ordered = sorted(runs.items(), key=lambda r: (r[1].prefix_digest, r[1].returns.tobytes()))
    digests = list(dict.fromkeys(run.prefix_digest for _, run in ordered))
    if len(digests) < 2:
        hint = Message("make more with ", Command("run"), ", one of which validates the head")
        raise InputError("training needs runs with at least two different seeds", hint=hint)
    count = max(1, round(_VALIDATION_SHARE * len(digests)))
    held_out = set(create_rng(seed, "validation runs").sample(digests, count))
    validation = {path: run for path, run in ordered if run.prefix_digest in held_out}
    return {path: run for path, run in ordered if path not in validation}, validation
