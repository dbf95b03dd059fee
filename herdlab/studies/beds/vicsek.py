"""The Vicsek model: particles in a periodic box align with their neighbours, with noise."""

import numpy as np
from scipy.spatial import KDTree

from herdlab.core.array_types import FloatArray
from herdlab.core.rng import derive_seed

PARTICLE_COUNT, STEP_COUNT = 600, 1000
NOISE_LEVELS = (0.5, 1.0, 1.6, 2.0, 2.5)
CRITICAL_NOISE = 1.6
SPEED, RADIUS = 0.5, 1.0
DENSITY = 0.4
"""Chosen so that the polarisation crosses 0.5 near the paper's critical noise."""


def simulate_headings(
    noise: float, seed: int, particle_count: int = PARTICLE_COUNT, step_count: int = STEP_COUNT
) -> FloatArray:
    """Simulate the model of Vicsek et al. (1995) from uniformly random positions and headings.

    Args:
        noise: Width of the uniform error added to each heading, in radians.

    Returns:
        Headings in radians, shape (step_count, particle_count).
    """
    rng = np.random.default_rng(derive_seed(seed, "flock", noise))
    box_size = np.sqrt(particle_count / DENSITY)
    positions = rng.uniform(0, box_size, (particle_count, 2))
    history = np.empty((step_count, particle_count))
    headings = rng.uniform(-np.pi, np.pi, particle_count)
    for step in range(step_count):
        pairs = KDTree(positions, boxsize=box_size).query_pairs(RADIUS, output_type="ndarray")
        particles, neighbours = pairs.ravel(), pairs[:, ::-1].ravel()
        x, y = (
            component + np.bincount(particles, component[neighbours], particle_count)
            for component in (np.cos(headings), np.sin(headings))
        )
        history[step] = headings = np.arctan2(y, x) + noise * rng.uniform(-0.5, 0.5, particle_count)
        velocities = SPEED * np.column_stack([np.cos(headings), np.sin(headings)])
        # A tiny negative coordinate wraps to exactly box_size, which KDTree rejects: wrap twice.
        positions = (positions + velocities) % box_size % box_size
    return history


def compute_polarisation(headings: FloatArray) -> FloatArray:
    """Return the norm of the mean unit velocity at each step, shape (step_count,)."""
    return np.asarray(np.abs(np.exp(1j * headings).mean(axis=1)))
