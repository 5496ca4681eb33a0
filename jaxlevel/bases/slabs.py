"""A batch of functions on a grid, evaluated on demand so that the full grid is never stored."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlevel.linalg.tensor import sparse_matmul


class Slabs(NamedTuple):
    """Evaluated along all axes but the first, which leaves a few terms to sum at each node."""

    values: Array  # (functions of the first axis, *grid[1:], batch)
    first: Array  # for each node of the first axis, the first of its functions that is non-zero
    factors: Array  # and the values of those functions, (grid[0], width)

    def evaluate_nodes(self, nodes: Array) -> Array:
        """Values (n, batch) at the flat indices of some nodes."""
        row, offset = jnp.divmod(nodes, row_size := math.prod(self.values.shape[1:-1]))
        slabs = self.first[row, None] + jnp.arange(self.factors.shape[1], dtype=row.dtype)[None, :]
        flat = self.values.reshape(-1, self.values.shape[-1])
        return sparse_matmul(slabs * row_size + offset[:, None], self.factors[row], flat)

    def compute_maxima(self, function: Callable[..., Array], *tables: Array) -> Array:
        """For each batch element, the maximum of zero and `function(value, *entries)` over the
        grid, in one fused loop. Each table has one entry per node, in the shape of the grid."""

        def add_row(maxima: Array, row: tuple[Array, ...]) -> tuple[Array, None]:
            first, factors, *entries = row
            slab = sum(
                factor * jax.lax.dynamic_index_in_dim(self.values, first + k, keepdims=False)
                for k, factor in enumerate(factors)
            )
            values = function(slab, *(entry[..., None] for entry in entries))
            return jnp.maximum(maxima, values), None

        rows = self.first, self.factors, *(table.astype(self.values.dtype) for table in tables)
        maxima, _ = jax.lax.scan(add_row, jnp.zeros_like(self.values[0]), rows, unroll=8)
        return maxima.reshape(-1, maxima.shape[-1]).max(axis=0)
