"""Level sets of values on a grid, as connected geometry. Host code: output sizes vary.

A node exactly at the level counts as above it. Vertices are in grid coordinates, from 0 to the
number of nodes minus one along each axis, and are placed by linear interpolation.
"""

from typing import NamedTuple

import numpy as np


class Mesh(NamedTuple):
    """Simplices: segments in 2-D, triangles in 3-D, and otherwise single points."""

    vertices: np.ndarray  # (n, d)
    faces: np.ndarray  # (m, corners) indices of vertices

    @classmethod
    def from_polylines(cls, lines: list[np.ndarray]) -> "Mesh":
        vertices = np.concatenate([np.empty((0, 2)), *lines])
        ends = np.cumsum([len(line) for line in lines], dtype=int) - 1
        starts = np.delete(np.arange(len(vertices)), ends)
        return cls(vertices, np.column_stack([starts, starts + 1]))

    def measure(self) -> float:
        """The total length or area, or the number of points."""
        corners = self.vertices[self.faces]
        edges = corners[:, 1:] - corners[:, :1]
        volumes = np.sqrt(np.linalg.det(edges @ edges.mT).clip(0))
        return float(volumes.sum() / (2 if self.faces.shape[1] == 3 else 1))

    def to_polylines(self) -> list[np.ndarray]:
        """A mesh of segments as (m, 2) arrays. A closed line ends on its first vertex."""
        breaks = np.setdiff1d(np.arange(len(self.vertices)), self.faces[:, 1])
        return np.split(self.vertices, breaks)[1:]


def _find_edge_crossings(gap: np.ndarray) -> np.ndarray:
    """In any dimension, the points where `gap` changes sign along an edge of the grid."""
    crossings = []
    for axis, unit in enumerate(np.eye(gap.ndim, dtype=int)):
        start = np.argwhere(np.diff(gap >= 0, axis=axis))
        start_gap, end_gap = gap[tuple(start.T)], gap[tuple((start + unit).T)]
        crossings.append(start + unit * (start_gap / (start_gap - end_gap))[:, None])
    return np.concatenate(crossings)


def _extract_polylines(gap: np.ndarray) -> list[np.ndarray]:
    """The zero contours of a 2-D array. A closed one ends on its first vertex."""
    import contourpy

    # contourpy counts a tie as below, and takes the first axis for y.
    generator = contourpy.contour_generator(z=-gap.T, line_type="Separate")
    lines = map(np.asarray, generator.lines(0.0))
    distinct = [line[np.r_[True, np.diff(line, axis=0).any(axis=1)]] for line in lines]
    return [line for line in distinct if len(line) > 1]


def extract_mesh(gap: np.ndarray) -> Mesh:
    """The zero set of an array of any dimension."""
    if gap.ndim not in (2, 3):
        points = _find_edge_crossings(gap)
        return Mesh(points, np.arange(len(points))[:, None])
    if gap.ndim == 2:
        return Mesh.from_polylines(_extract_polylines(gap))
    if not gap.min() < 0 < gap.max():
        return Mesh(np.empty((0, 3)), np.empty((0, 3), int))
    from skimage.measure import marching_cubes  # slow to import

    # marching_cubes works in float32, and also counts a tie as below.
    vertices, faces, *_ = marching_cubes(-gap / np.abs(gap).max(), 0.0, allow_degenerate=False)
    return Mesh(vertices.astype(float), faces)
