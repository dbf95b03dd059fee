"""Synthetic actions with a known herd, as arrays, tapes and run files."""

import numpy as np
import pandas as pd

from herdlab.geometry import Actions
from herdlab.storage import codes
from herdlab.storage.rows import AssetRow, StepRows, TraderRow
from herdlab.storage.writer import RunWriter


def generate_herding_sides(steps, traders, herds=(), start=0, ramp=1, coupling=2.0, seed=0):
    """Return sides, shape (steps, traders). From `start`, each herd loads on a common factor."""
    rng = np.random.default_rng(seed)
    latent = rng.normal(size=(steps, traders))
    loading = coupling * np.clip((np.arange(steps)[:, None] - start + 1) / ramp, 0, 1)
    for members in herds:
        latent[:, members] += loading * rng.normal(size=(steps, 1))
        latent[:, members] /= np.hypot(1, loading)
    return np.digitize(latent, [-0.43, 0.43]) - 1


def as_actions(sides, decided=None, size=None, position=None):
    sides = sides.reshape(len(sides), -1, sides.shape[-1])
    decided = np.ones(sides.shape, bool) if decided is None else decided.reshape(sides.shape)
    sides = (sides * decided).astype(np.int8)
    size = sides.astype(float) if size is None else size.reshape(sides.shape)
    position = size.cumsum(axis=0) if position is None else position
    return Actions(np.arange(len(sides)), sides, decided, ~decided, size, position)


def as_tape(sides, names=None):
    steps, traders = sides.shape
    names = names or [f"t{index:03}" for index in range(traders)]
    columns = {"step": np.repeat(np.arange(steps), traders), "trader": names * steps}
    return pd.DataFrame(columns | {"action": sides.ravel()})


def start_run(path, traders, names=None):
    names = names or [f"t{index:03}" for index in range(traders)]
    rows = [
        TraderRow(i, name, 0, "all", "noise", None, "{}", 0, "[0]") for i, name in enumerate(names)
    ]
    writer = RunWriter(path)
    writer.create({"status": "running"}, {}, [AssetRow(0, "X", 1, 1, 1_000_000)], rows)
    return writer


def iter_step_rows(sides, status=None):
    status = np.full(sides.shape, codes.DECIDED) if status is None else status
    positions = (sides * (status == codes.DECIDED)).cumsum(axis=0) * codes.UNIT
    prices = (100 * codes.UNIT * np.exp(sides.mean(axis=1).cumsum() / 200)).astype(int).tolist()
    digest = b""
    for step, columns in enumerate(zip(status, sides, positions, strict=True)):
        actions = [
            (step, trader, 0, state, side, abs(side) * codes.UNIT, position, 0)
            for trader, (state, side, position) in enumerate(np.transpose(columns).tolist())
        ]
        price = (step, 0, prices[step], 100 * codes.UNIT, *[0] * 7)
        rows = StepRows(step, actions, [], [], [price], [])
        digest = rows.compute_digest(digest)
        yield rows


def write_run(path, sides, status=None, names=None):
    with start_run(path, sides.shape[1], names) as writer:
        for rows in iter_step_rows(sides, status):
            writer.append_step(rows)
        writer.commit()
        writer.write_metadata(status="finished")
    return path


def _generate_uniform(rng, steps, traders):
    return rng.integers(-1, 2, (steps, traders))


def _generate_sparse(rng, steps, traders):
    """Activity rates that differ by trader, with a shared periodic intensity."""
    activity = rng.uniform(0.02, 0.3, traders) * (1 + np.sin(np.arange(steps) / 8))[:, None]
    return rng.choice([-1, 1], (steps, traders)) * (rng.random((steps, traders)) < activity)


def _generate_biased(rng, steps, traders):
    return rng.choice([-1, 0, 1], (steps, traders), p=[0.1, 0.15, 0.75])


def _generate_persistent(rng, steps, traders):
    last_change = np.where(rng.random((steps, traders)) < 0.25, np.arange(steps)[:, None], 0)
    return np.take_along_axis(
        _generate_uniform(rng, steps, traders), np.maximum.accumulate(last_change), 0
    )


INDEPENDENT_GENERATORS = {
    "uniform": _generate_uniform,
    "mostly idle": _generate_sparse,
    "buy three times in four": _generate_biased,
    "sticky": _generate_persistent,
}
"""Generators of independent traders whose actions look similar."""
