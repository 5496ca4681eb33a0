"""A subset of the cells of a rectilinear grid, in any dimension."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jax import Array

from jaxlevel.linalg.tensor import get_namespace

_MIN_OVERLAP = 1e-9  # in the unit cube; anything less is a shared face, up to rounding


class CellMask(NamedTuple):
    """Cell i along an axis of the unit cube lies between `edges[axis][i]` and the next edge."""

    inside: np.ndarray
    edges: tuple[np.ndarray, ...]

    @classmethod
    def from_nodes(cls, inside: np.ndarray, grid: Sequence[np.ndarray]) -> "CellMask":
        return cls(inside, tuple(map(compute_cell_edges, grid)))

    @property
    def volume(self) -> float:
        total = self.inside
        for edges in reversed(self.edges):
            total = total @ np.diff(edges)
        return float(total)

    def contains[A: (np.ndarray, Array)](self, unit_points: A) -> A:
        """Look up the cell of each point. Works on NumPy and JAX arrays."""
        xp = get_namespace(unit_points)
        columns = zip(self.edges, unit_points.T, strict=True)
        index = tuple(xp.searchsorted(edges[1:-1], x) for edges, x in columns)
        return xp.asarray(self.inside)[index]

    def mark_nodes(self, grid: Sequence[np.ndarray]) -> np.ndarray:
        """Mark the nodes of another grid whose own cell overlaps the mask."""
        marked = self.inside
        for axis, (edges, nodes) in enumerate(zip(self.edges, grid, strict=True)):
            bounds = compute_cell_edges(nodes)
            first = np.searchsorted(edges[1:-1], bounds[:-1] + _MIN_OVERLAP)
            last = np.searchsorted(edges[1:-1], bounds[1:] - _MIN_OVERLAP)
            marked = compute_range_any(marked, first, last, axis)
        return marked


def compute_cell_edges(nodes: np.ndarray) -> np.ndarray:
    """Return the edges of the intervals in which each node is the nearest."""
    return np.r_[nodes[0], (nodes[1:] + nodes[:-1]) / 2, nodes[-1]]


def compute_range_any(
    marked: np.ndarray, first: np.ndarray, last: np.ndarray, axis: int
) -> np.ndarray:
    """Reduce `marked` by `any` over each inclusive index range along `axis`."""
    counts = np.insert(np.cumsum(marked, axis), 0, 0, axis)
    return counts.take(last + 1, axis) > counts.take(first, axis)
