"""The Hausdorff distance between level sets, and the volume of the sets that they bound."""

import itertools

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.sets.isosurfaces import Mesh

_CANDIDATE_FACE_COUNT = 8


def compute_directed_hausdorff(points: np.ndarray, mesh: Mesh) -> float:
    """The largest distance from any of the points to the faces of the mesh."""
    from scipy.spatial import KDTree  # slow to import

    if not len(points) or not len(mesh.faces):
        return np.inf if len(points) else 0.0
    corners = mesh.vertices[mesh.faces]
    tree = KDTree(corners.mean(axis=1))

    def compute_distances(queries: np.ndarray, face_count: int) -> np.ndarray:
        _, nearest = tree.query(queries, k=range(1, min(face_count, len(corners)) + 1))
        return _compute_simplex_distances(queries[:, None], corners[nearest]).min(axis=1)

    # One face bounds each distance, so the point with the largest bound rules out most others.
    bounds = compute_distances(points, 1)
    lower_bound = compute_distances(points[[bounds.argmax()]], _CANDIDATE_FACE_COUNT)[0]
    candidates = points[bounds >= min(lower_bound, bounds.max())]
    return float(compute_distances(candidates, _CANDIDATE_FACE_COUNT).max())


def _compute_simplex_distances(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Distances from points (..., d) to simplices (..., k, d): to the orthogonal projection if it
    lies inside, or else to the nearest simplex of the boundary."""
    offset, corner_count = points - corners[..., 0, :], corners.shape[-2]
    if corner_count == 1:
        return np.linalg.norm(offset, axis=-1)
    edges = corners[..., 1:, :] - corners[..., :1, :]
    gram = edges @ edges.mT
    # The ridge handles degenerate faces.
    gram += np.eye(corner_count - 1) * (1e-14 * gram.max() + np.finfo(float).tiny)
    weights = np.linalg.solve(gram, edges @ offset[..., None])
    is_inside = (weights.min(axis=(-2, -1)) >= 0) & (weights.sum(axis=(-2, -1)) <= 1)
    height = np.linalg.norm(offset - (weights * edges).sum(axis=-2), axis=-1)
    sides = itertools.combinations(range(corner_count), corner_count - 1)
    to_sides = [_compute_simplex_distances(points, corners[..., side, :]) for side in sides]
    return np.where(is_inside, height, np.min(to_sides, axis=0))


def compute_cell_fractions(gap: Array, ndim: int) -> Array:
    """The fraction of each cell of a regular lattice where a function is at least zero.

    `gap` holds its values at the cells' centers, then any batch axes. The function is taken as
    linear within a cell, so volumes stay accurate when sets differ by much less than a cell.
    """
    gradient = [jnp.asarray(jnp.gradient(gap, axis=axis)) for axis in range(ndim)]
    slope = jnp.sqrt(sum(map(jnp.square, gradient)))
    return jnp.where(slope > 0, (0.5 + gap / slope).clip(0, 1), gap >= 0)
