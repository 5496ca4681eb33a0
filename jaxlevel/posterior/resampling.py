"""Spline interpolation of the draws of a function that is not itself a series."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases import TensorBasis
from jaxlevel.linalg.tensor import apply_per_axis
from jaxlevel.parallel.chunks import get_chunk_size
from jaxlevel.posterior.sampled import SampledFunction


def interpolate(
    basis: TensorBasis, draw_on_grid: Callable[[Array, list[np.ndarray]], Array], draws: int
) -> SampledFunction:
    """`draw_on_grid(indices, grid)` gives those draws in the shape (*grid, len(indices))."""
    grid = [spline.greville_points for spline in basis.splines]
    inverses = [jnp.linalg.inv(matrix) for matrix in basis.build_matrices(grid)]
    chunk_size = max(get_chunk_size(basis.size, max_size=256), 4)
    parts = []
    for first in range(0, draws, chunk_size):
        values = draw_on_grid(jnp.arange(first, first + chunk_size, dtype=jnp.int32), grid)
        if not first:
            center = values[..., :1]  # float32 is enough for the differences from any one draw
        parts.append(
            _solve_coefficients(inverses, values - center)[: draws - first].astype(jnp.float32)
        )
    return SampledFunction.of(
        basis, jnp.concatenate(parts), _solve_coefficients(inverses, center)[0]
    )


@jax.jit
def _solve_coefficients(inverses: list[Array], values: Array) -> Array:
    return jnp.moveaxis(apply_per_axis(inverses, values), -1, 0)
