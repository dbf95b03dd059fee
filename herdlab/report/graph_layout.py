"""Each trader's position in the graph, given the herds to draw as discs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from herdlab.core.array_types import ComplexArray

_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
_GAP = 1.3


@dataclass(frozen=True, eq=False)
class GraphLayout:
    positions: ComplexArray
    """Within the unit circle."""
    spacing: float
    """The approximate distance between neighbouring nodes."""
    discs: list[tuple[complex, float]]
    """The centre and radius of each herd."""


def compute_layout(herds: Sequence[Sequence[int]], node_count: int) -> GraphLayout:
    """`herds` are disjoint lists of trader indices. The layout depends on nothing else."""
    others = sorted(set(range(node_count)).difference(*herds))
    positions, discs, scale = _place_nodes(list(map(sorted, herds)), others, node_count)
    discs = [(centre / scale, radius / scale) for centre, radius in discs]
    return GraphLayout(positions / scale, 1 / scale, discs)


def _place_nodes(
    herds: list[list[int]], others: list[int], node_count: int
) -> tuple[ComplexArray, list[tuple[complex, float]], float]:
    """Place each herd as a disc in its own sector, and the `others` in rings around them.

    Returns the positions, the discs and the outer radius, in units of the node spacing.
    """
    positions = np.zeros(node_count, complex)
    if not herds:
        positions[others] = _build_disc(len(others))
        return positions, [], float(np.abs(positions).max(initial=0)) + 0.6
    shapes = [_build_disc(len(herd)) for herd in herds]
    radii = np.array([np.abs(shape).max() + 0.6 for shape in shapes])
    sectors = 2 * np.pi * radii / radii.sum()
    distances = (radii + _GAP / 2) / np.sin(np.minimum(sectors, np.pi) / 2) * (len(herds) > 1)
    centres = -distances * np.exp(1j * (sectors.cumsum() - sectors / 2 - sectors[0] / 2))
    rim = (centres[:, None] + radii[:, None] * np.exp(1j * np.linspace(0, 2 * np.pi, 32))).ravel()
    midpoint = complex(rim.real.min() + rim.real.max(), rim.imag.min() + rim.imag.max()) / 2
    centres -= midpoint
    for herd, shape, centre in zip(herds, shapes, centres, strict=True):
        positions[herd] = centre + shape
    inner_radius = float(np.abs(rim - midpoint).max())
    radius = inner_radius - 1.5
    while others:
        radius += 1
        slots = radius * np.exp(2j * np.pi * np.arange(0, 1, 1 / int(2 * np.pi * max(radius, 1))))
        slots = slots[(np.abs(slots[:, None] - centres) > radii + _GAP).all(axis=1)]
        nodes, others = others[: len(slots)], others[len(slots) :]
        slot_indices = (np.arange(len(nodes)) + 0.5) * len(slots) / max(len(nodes), 1)
        positions[nodes] = slots[slot_indices.astype(int)]
    discs = list(zip(centres.tolist(), radii.tolist(), strict=True))
    return positions, discs, max(inner_radius, radius + 0.6)


def _build_disc(node_count: int) -> ComplexArray:
    """Return evenly spread points on Vogel's spiral.

    They are sorted from top to bottom, so that the traders of one scenario group are adjacent.
    """
    indices = np.arange(node_count)
    points: ComplexArray = 0.6 * np.sqrt(indices + 0.5) * np.exp(1j * _GOLDEN_ANGLE * indices)
    return points[np.argsort(-points.imag)]
