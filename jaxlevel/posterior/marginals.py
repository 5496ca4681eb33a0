"""Pointwise summaries shared by several implementations of `RandomFunction`."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.linalg.tensor import build_grid_points, matmul
from jaxlevel.parallel.chunks import get_chunk_size
from jaxlevel.posterior.interface import Elementwise, RandomFunction

# The fraction of a series' total variance that is added at every point. Where all its functions
# vanish, z would otherwise be a ratio of rounding errors.
SERIES_VARIANCE_FLOOR = 1e-6
_HERMITE_NODES = 64
_DRAW_CHUNK_SIZE = 64


def evaluate_sd_grid(function: RandomFunction, grid: Sequence[Array]) -> Array:
    points = build_grid_points(grid)
    size = min(get_chunk_size(function.elements_per_point), len(points))
    padded = jnp.pad(points, ((0, -len(points) % size), (0, 0)))
    values = jax.lax.map(function.sd, padded.reshape(-1, size, len(grid)))
    shape = [len(axis) for axis in grid]
    return values.ravel()[: math.prod(shape)].reshape(shape)


def integrate_normal(function: RandomFunction, statistic: Elementwise, points: Array) -> Array:
    nodes, weights = np.polynomial.hermite_e.hermegauss(_HERMITE_NODES)
    mean, sd = function.mean(points)[:, None], function.sd(points)[:, None]
    values = statistic(mean + sd * nodes[None, :].astype(mean.dtype))
    return matmul(values, (weights / weights.sum()).astype(mean.dtype))


def average_draws(
    function: RandomFunction, statistic: Elementwise, points: Array, draws: int
) -> Array:
    mean = function.mean(points)[:, None]

    def add_chunk(total: Array, indices: Array) -> tuple[Array, None]:
        deviations = function.deviations(jax.random.key(0), indices, jnp.float32)
        values = statistic(mean + function.basis.evaluate(deviations, points).astype(mean.dtype))
        return total + jnp.where(indices[None, :] < draws, values, 0).sum(axis=1), None

    indices = jnp.arange(draws + -draws % _DRAW_CHUNK_SIZE, dtype=jnp.int32)
    chunks = indices.reshape(-1, _DRAW_CHUNK_SIZE)
    return jax.lax.scan(add_chunk, jnp.zeros_like(mean[:, 0]), chunks)[0] / draws
