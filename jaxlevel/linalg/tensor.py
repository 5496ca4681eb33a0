"""Products with Kronecker-structured matrices, one axis at a time."""

from collections.abc import Callable, Sequence
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike


def matmul(left: ArrayLike, right: ArrayLike) -> Array:
    """A full-precision product: by default accelerators round float32 to 10 bits or fewer."""
    return jnp.matmul(left, right, precision=jax.lax.Precision.HIGHEST)


def prevent_constant_folding(constant: ArrayLike, dtype: DTypeLike | None = None) -> Array:
    """Hide a constant from XLA, which would spend compile time on folding its large products."""
    return jax.lax.optimization_barrier(jnp.asarray(constant, dtype))


def get_namespace(array: Array | np.ndarray) -> ModuleType:
    """NumPy or `jax.numpy`, so that host arrays are computed on the host without compilation."""
    return array.__array_namespace__()


def map_per_axis(maps: Sequence[Callable[[Array], Array]], tensor: Array) -> Array:
    """Run one map from (n, batch) to (m, batch) along each leading axis; the rest are a batch."""
    for axis, function in enumerate(maps):
        moved = jnp.moveaxis(tensor, axis, 0)
        mapped = function(moved.reshape(len(moved), -1))
        tensor = jnp.moveaxis(mapped.reshape(-1, *moved.shape[1:]), 0, axis)
    return tensor


def contract_rows(factors: Sequence[Array], tensor: Array) -> Array:
    """`kron_rows(factors)` times the flattened leading axes of `tensor`, without forming it."""
    values = matmul(factors[0].astype(tensor.dtype), tensor.reshape(len(tensor), -1))
    for factor in factors[1:]:
        weights = factor.astype(tensor.dtype)[:, :, None]
        values = jnp.sum(weights * values.reshape(*factor.shape, -1), axis=1)
    return values.reshape(-1, *tensor.shape[len(factors) :])


def apply_per_axis(matrices: Sequence[ArrayLike | None], tensor: Array) -> Array:
    """Multiply each leading axis of `tensor` by a matrix, or skip it for None."""
    for axis, matrix in enumerate(matrices):
        if matrix is None:
            continue
        matrix = jnp.asarray(matrix, tensor.dtype)
        product = jnp.tensordot(matrix, tensor, (1, axis), precision=jax.lax.Precision.HIGHEST)
        tensor = jnp.moveaxis(product, 0, axis)
    return tensor


def kron_rows(factors: Sequence[Array]) -> Array:
    """Row-wise Kronecker product: (n, a), (n, b), ... to (n, a * b * ...)."""
    rows = factors[0]
    for factor in factors[1:]:
        rows = (rows[:, :, None] * factor[:, None, :]).reshape(len(rows), -1)
    return rows


def sparse_matmul(columns: Array, values: Array, dense: Array) -> Array:
    """The product with `dense` of a matrix given by the (n, k) non-zeros of each row."""

    def add_terms(total: Array, group: list[Array]) -> tuple[Array, None]:
        for column, value in zip(*group, strict=True):
            total += value[:, None] * dense.at[column].get(mode="promise_in_bounds")
        return total, None

    # Unrolled, the sum compiles to one vectorized loop, three times as fast as a reduction.
    # Long sums are unrolled in groups, to keep compilation short.
    size = max(size for size in range(1, 26) if columns.shape[1] % size == 0)
    groups = [part.T.reshape(-1, size, len(part)) for part in (columns, values.astype(dense.dtype))]
    zero = jnp.zeros((len(columns), dense.shape[1]), dense.dtype)
    return jax.lax.scan(add_terms, zero, groups)[0]


def build_grid_points(axes: Sequence[ArrayLike]) -> Array:
    """The nodes of a grid as (n, d) points, in row-major order."""
    return jnp.stack(jnp.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def build_host_grid_points(axes: Sequence[np.ndarray]) -> np.ndarray:
    """`build_grid_points` in NumPy, for host code that must not trigger compilation."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
