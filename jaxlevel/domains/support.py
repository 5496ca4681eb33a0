"""The regions of a domain with data, as opposed to holes too large for any label."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from jaxlevel.domains.cell_mask import compute_cell_edges, compute_range_any
from jaxlevel.parallel.threads import map_blocks

_CELLS_PER_AXIS = {1: 1000, 2: 120, 3: 36, 4: 18}  # by dimension
_MIN_HOLE_SIDE = {1: 1 / 10, 2: 1 / 6, 3: 1 / 4, 4: 1 / 3}
_MAX_DESIGN_LEVELS = 25  # distinct values of an input that was set by design
_MAX_SAMPLE_SIZE = 5000


class Support(NamedTuple):
    """A lattice over the unit cube, False in the cells that lack data."""

    cells: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray) -> "Support":
        return cls.from_occupancy(compute_occupancy(x), x)

    @classmethod
    def from_occupancy(cls, occupied: np.ndarray, x: np.ndarray) -> "Support":
        """Find the holes, given the `occupied` cells and all or a sample of the sites `x`.

        A cell lacks data if it lies in an empty box too large to be a random gap, or in an empty
        box of half that side which overlaps one, as where a hole tapers. Cells next to a site are
        exempt.
        """
        ndim, count = occupied.ndim, len(occupied)
        sides = np.full(ndim, _compute_hole_side(occupied))
        spacing = np.array([math.ceil(count * _compute_design_gap(column)) for column in x.T])
        large, small = np.minimum(sides + spacing, count), np.minimum(sides // 2 + spacing, count)
        holes = _cover_boxes(~_mark_boxes(occupied, large), large)
        if holes.any():
            boxes = _mark_boxes(holes, small) & ~_mark_boxes(occupied, small)
            holes = _cover_boxes(boxes, small)
            holes &= ~_mark_near_sites(occupied, sides[0] / 4)
        return cls(~holes)

    @classmethod
    def create_full(cls, ndim: int) -> "Support":
        return cls(np.ones((1,) * ndim, bool))

    @property
    def missing_fraction(self) -> float:
        return float(1 - self.cells.mean())

    def contains(self, points: np.ndarray) -> np.ndarray:
        return self.cells.ravel()[_get_flat_indices(points, len(self.cells))]

    def mark_nodes(self, grid: Sequence[np.ndarray]) -> np.ndarray:
        """Mark the nodes of a grid that are the nearest node to some point with data."""
        if self.cells.all():
            return np.ones([len(nodes) for nodes in grid], bool)
        marked, count = self.cells, len(self.cells)
        for axis, nodes in enumerate(grid):
            edges = _get_flat_indices(compute_cell_edges(nodes)[:, None], count)
            marked = compute_range_any(marked, edges[:-1], edges[1:], axis)
        return marked


def compute_occupancy(x: np.ndarray) -> np.ndarray:
    """Mark the cells of the lattice that contain a point."""

    def mark_block(rows: np.ndarray) -> np.ndarray:
        occupied = np.zeros((_CELLS_PER_AXIS[x.shape[1]],) * x.shape[1], bool)
        occupied.ravel()[_get_flat_indices(rows, len(occupied))] = True
        return occupied

    return np.logical_or.reduce(map_blocks(mark_block, x))


def _mark_near_sites(occupied: np.ndarray, max_distance: float) -> np.ndarray:
    """Mark the cells closer to a site than about half the distance to its neighbors, so that a
    transect or the edge of a cluster keeps a supported region."""
    from scipy.spatial import KDTree  # slow to import

    tree = KDTree(np.argwhere(occupied))
    reach = np.minimum(0.6 * tree.query(tree.data, k=[3])[0][:, 0], max_distance)
    distance, nearest = tree.query(
        np.indices(occupied.shape).reshape(occupied.ndim, -1).T, distance_upper_bound=max_distance
    )
    return (distance <= np.r_[reach, 0][nearest]).reshape(occupied.shape)


def _get_flat_indices(points: np.ndarray, count: int) -> np.ndarray:
    cells = np.minimum((points * count).astype(np.int32), count - 1)
    return functools.reduce(lambda flat, cell: flat * count + cell, cells.T)


def _mark_boxes(marked: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Mark each position of a box in the lattice at which it contains a marked cell."""
    for axis, side in enumerate(sides):
        marked = np.logical_or.reduce(sliding_window_view(marked, side, axis), axis=-1)
    return marked


def _cover_boxes(boxes: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Mark the cells that lie in any of the marked boxes."""
    return _mark_boxes(np.pad(boxes, [(side - 1, side - 1) for side in sides]), sides)


def _compute_hole_side(occupied: np.ndarray) -> int:
    """Return the side, in cells, of a box that as many uniform sites would rarely leave empty."""
    ndim, sites = occupied.ndim, int(occupied.sum())
    volume = (math.log(sites) + 3 + 2 * ndim) / sites
    # With few sites that box would fill the domain, and no hole would be found.
    side = np.clip(volume ** (1 / ndim), _MIN_HOLE_SIDE[ndim], 0.5 ** (2 / max(ndim, 2)))
    return math.ceil(len(occupied) * side)


def _compute_design_gap(x: np.ndarray) -> float:
    """Return the widest gap of an input that takes a few repeated values; otherwise zero."""
    values = find_distinct_values(x)
    is_designed = len(values) <= min(_MAX_DESIGN_LEVELS, len(x) / 2)
    return np.diff(values).max(initial=0) if is_designed else 0.0


def find_distinct_values(x: np.ndarray) -> np.ndarray:
    """Return the sorted distinct values of `x`, or of a fixed random sample if it is long."""
    if len(x) > _MAX_SAMPLE_SIZE:
        x = x[np.random.default_rng(0).integers(len(x), size=_MAX_SAMPLE_SIZE)]
    return np.unique(x)
