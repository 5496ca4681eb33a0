"""Summaries of the random set where the function is at or above a level."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlevel.parallel.chunks import get_chunk_size
from jaxlevel.posterior import RandomFunction
from jaxlevel.sets.distances import compute_cell_fractions
from jaxlevel.sets.monte_carlo import map_draws


class Vorobev(NamedTuple):
    """The Vorob'ev mean is the set where the pointwise probability is at least `threshold`."""

    threshold: float
    volume: float  # of that set, which is the expected volume above the level
    deviation: float  # its expected Lebesgue distance from the set above the level


@functools.partial(jax.jit, static_argnames="draws")
def compute_volumes(
    key: Array, function: RandomFunction, level: ArrayLike, where: Array, *, draws: int
) -> tuple[Array, Array]:
    """For each draw, the volume above the level, and that of its symmetric difference from the
    mean's. `where` masks the cells of a regular lattice over the unit cube."""
    dtype = function.coefficients.dtype
    centers = [(jnp.arange(count, dtype=dtype) + 0.5) / count for count in where.shape]
    gap = (function.basis.evaluate_grid(function.coefficients, centers) - level)[..., None]
    gap = gap.astype(jnp.float32)  # small near the level, so no relevant digits are lost
    estimate = compute_cell_fractions(gap, where.ndim)

    def compute_draw_volumes(indices: Array) -> tuple[Array, Array]:
        errors = function.basis.evaluate_grid(function.deviations(key, indices, gap.dtype), centers)
        fractions = compute_cell_fractions(gap + errors, where.ndim)
        above, difference = (
            jnp.where(where[..., None], cells, 0).reshape(where.size, -1).mean(axis=0, dtype=dtype)
            for cells in (fractions, jnp.abs(fractions - estimate))
        )
        return above, difference

    return map_draws(compute_draw_volumes, draws, max(get_chunk_size(where.size), 8))


def compute_vorobev(probability: np.ndarray, cell_volume: float) -> Vorobev:
    """`probability` is that of being above the level, in each cell of volume `cell_volume`."""
    ordered = np.sort(probability)[::-1]
    count = round(ordered.sum())
    threshold = ordered[count - 1] if count else 1.0
    deviation = np.sum(1 - ordered[:count]) + np.sum(ordered[count:])
    volume = ordered.sum() * cell_volume
    return Vorobev(float(threshold), float(volume), float(deviation * cell_volume))
