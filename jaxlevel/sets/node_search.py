"""The statistic of "local" regions for a rough field, whose draws exist only at its nodes."""

import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh

from jaxlevel.posterior import RandomFunction
from jaxlevel.sets import grids
from jaxlevel.sets.monte_carlo import get_draw_chunk_size, map_draws


def compute_excursions(
    key: Array,
    function: RandomFunction,
    level: Array,
    *,
    draws: int,
    grid: grids.Shape,
    where: Array | None = None,
    side: int = 0,
    largest: Array | None = None,
    mesh: Mesh | None = None,
) -> Array:
    """Like `crossings.compute_excursions`, without its search along the edges of the grid.

    That search treats a draw as smooth between nodes, which a rough one is not at any spacing.
    """
    basis, sd = function.basis, function.evaluate_sd_grid(grids.build_axes(function, grid))
    gap = basis.evaluate_nodes(function.coefficients, grid) - level
    is_counted = (side * gap >= 0) & (True if where is None else where)
    scores = jnp.where(is_counted, jnp.abs(gap) / sd, 0).astype(jnp.float32).reshape(-1, 1)
    gap = gap.astype(jnp.float32).reshape(-1, 1)

    def search_nodes(indices: Array) -> Array:
        errors = basis.evaluate_nodes(function.deviations(key, indices, jnp.float32), grid)
        is_wrong = (gap + errors.reshape(len(gap), -1)) * gap < 0
        return jnp.where(is_wrong, scores, 0).max(axis=0)

    return map_draws(search_nodes, draws, get_draw_chunk_size(len(gap)), mesh).astype(sd.dtype)
