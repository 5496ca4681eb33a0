"""Kriging from the nearest sites: at the sites left out in turn, and on a lattice."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular
from tqdm import tqdm

from jaxlevel.inference.sites import JITTER, PADDING_VARIANCE, NeighborIndex, Sites
from jaxlevel.inference.vecchia import fit_covariance
from jaxlevel.linalg.tensor import matmul
from jaxlevel.models.covariance import Covariance
from jaxlevel.parallel.chunks import is_cpu_backend
from jaxlevel.parallel.threads import map_parallel

NEIGHBOR_COUNT = 40
_ROUGHNESS_DECAY = 2.0  # a neighbor's weight is exp(-decay * squared distance / its mean)
_MAX_TILE_NODES = 64
_PROGRESS_DELAY = 3.0  # seconds


class Prediction(NamedTuple):
    mean: np.ndarray
    field_variance: np.ndarray  # of the error, under the stationary covariance
    noise_variance: np.ndarray  # of the error, from the neighbors' known noise
    roughness: np.ndarray  # the local mean square of the neighbors' own leave-one-out residuals


class Kriging:
    """Fits a covariance to `sites`, and predicts with it."""

    def __init__(self, sites: Sites) -> None:
        self.sites, self.covariance = sites, fit_covariance(sites)
        self._index = NeighborIndex(sites.points, np.asarray(self.covariance.metric))

    def predict_left_out(self, indices: np.ndarray) -> Prediction:
        """Predict each site without its value, which enters neither its mean nor its roughness."""

        def predict_chunk(chunk: np.ndarray) -> Array:
            targets = self.sites.points[chunk]
            found = self._index.find_nearest(targets, NEIGHBOR_COUNT)
            neighbors = self.sites.select(np.where(found == chunk[:, None], -1, found))
            return predict_tiles(self.covariance, neighbors, targets[:, None])

        return Prediction(*_map_tiles(predict_chunk, indices)[..., 0])

    def predict_lattice(self, cell_count: int) -> Prediction:
        """Predict (cell_count + 1)^d even nodes, in tiles about one site spacing wide."""
        site_count, ndim = self.sites.points.shape
        doublings = round(math.log2(cell_count / site_count ** (1 / ndim)))
        width = 2 ** int(np.clip(doublings, 1, min(3, math.log2(_MAX_TILE_NODES) // ndim)))
        tile_shape, shape = (width,) * ndim, (cell_count // width + 1,) * ndim
        offsets = np.indices(tile_shape).reshape(ndim, -1).T

        def predict_chunk(tiles: np.ndarray) -> Array:
            corners = width * np.stack(np.unravel_index(tiles, shape), axis=1)
            targets = ((corners[:, None] + offsets) / cell_count).clip(max=1)
            found = self._index.find_nearest(targets.mean(axis=1), NEIGHBOR_COUNT)
            return predict_tiles(self.covariance, self.sites.select(found), targets)

        def join_tiles(values: np.ndarray) -> np.ndarray:
            interleaved = np.arange(2 * ndim).reshape(2, -1).T.ravel().tolist()
            table = values.reshape(shape + tile_shape).transpose(interleaved)
            return table.reshape(np.multiply(shape, width))[(slice(cell_count + 1),) * ndim]

        return Prediction(*map(join_tiles, _map_tiles(predict_chunk, np.arange(math.prod(shape)))))


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def predict_tiles(covariance: Covariance, neighbors: Sites, targets: Array) -> Array:
    """Stack the fields of a `Prediction` at all `targets` of a tile, from one factorization."""
    points, values, noise_variance = map(jnp.asarray, neighbors)
    matrix = covariance.build_matrix(points, noise_variance)
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    whiten = solve_triangular(factor, jnp.eye(len(values), dtype=values.dtype), lower=True)
    distance = covariance.compute_distances(targets, points)
    cross = matmul(covariance.evaluate(distance), whiten.T)
    weights = matmul(cross, whiten)
    propagated = matmul(weights**2, noise_variance)
    field_variance = (covariance.variance - jnp.sum(cross**2, axis=1) - propagated).clip(JITTER)

    # With the precision Q, the standardized leave-one-out residuals are Q y / sqrt(diag Q).
    squared_residuals = matmul(matmul(whiten, values), whiten) ** 2 / jnp.sum(whiten**2, axis=0)
    is_site = noise_variance < PADDING_VARIANCE
    mean_square = jnp.mean(distance**2, axis=1, where=is_site[None, :], keepdims=True)
    proximity = is_site[None, :] * jnp.exp(-_ROUGHNESS_DECAY * distance**2 / mean_square)
    roughness = matmul(proximity, squared_residuals) / proximity.sum(axis=1)
    return jnp.stack([matmul(weights, values), field_variance, propagated, roughness])


def _map_tiles(predict: Callable[[np.ndarray], Array], tiles: np.ndarray) -> np.ndarray:
    """Return (fields, tiles, targets), from chunks of one size. A terminal shows the progress."""
    size = 128 if is_cpu_backend() else 2048
    chunks = np.pad(tiles, (0, -len(tiles) % size), mode="edge").reshape(-1, size)
    parts = map_parallel(lambda chunk: np.asarray(predict(chunk)), chunks)
    progress = tqdm(parts, "kriging", len(chunks), leave=False, disable=None, delay=_PROGRESS_DELAY)
    return np.concatenate(list(progress))[: len(tiles)].swapaxes(0, 1)
