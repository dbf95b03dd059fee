"""Features in the user's cache directory. A missing or corrupt entry is recomputed."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from herdlab.core.errors import HerdlabError
from herdlab.core.output_files import write_atomically
from herdlab.learn.forecast.features import Features

_PACKAGES = ("herdlab", "mesa", "networkx", "numpy", "scipy")
SOURCE_PATTERNS = (
    *("core/*", "storage/*", "market/*", "agents/**/*", "simulation/*", "runner/*"),
    *("geometry/**/*", "detect/order_parameter", "detect/dispersion", "detect/baselines/*"),
    *("analysis/*", "studies/beds/*", "studies/forecast/datasets"),
    *("learn/forecast/features", "learn/forecast/feature_cache", "learn/forecast/run_files"),
)
"""The modules that features depend on. Editing one invalidates the cache."""


def load_or_compute_features(key: object, compute: Callable[[], Features]) -> Features:
    """`key` is a JSON value that identifies the run and the signals. The source hash is added."""
    name = blake2b(json.dumps([_hash_source(), key]).encode(), digest_size=20).hexdigest()
    path = user_cache_path("herdlab") / "features" / f"{name}.npz"
    # An archive's checksums detect corruption, which raises any of a dozen exception types.
    with suppress(Exception):
        return _read_features(path)
    features = compute()
    with suppress(OSError, HerdlabError):
        _write_features(path, features)
    return features


@cache
def _hash_source() -> str:
    """Hash the source, since a clone can be edited without a change of version number."""
    digest = blake2b(" ".join(map(version, _PACKAGES)).encode())
    root = Path(__file__).parents[2]
    for pattern in SOURCE_PATTERNS:
        for file in sorted(root.glob(f"{pattern}.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


def _read_features(path: Path) -> Features:
    with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
        names, onset, prefix_digest = json.loads(archive["meta"].item())
        signals = dict(zip(names, archive["signals"].T, strict=True))
        return Features(archive["returns"], signals, onset, prefix_digest)


def _write_features(path: Path, features: Features) -> None:
    names = list(features.signals)
    header = json.dumps([names, features.onset, features.prefix_digest])
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temp_path, temp_path.open("wb") as file:
        np.savez(file, meta=header, returns=features.returns, signals=features.stack_signals(names))
