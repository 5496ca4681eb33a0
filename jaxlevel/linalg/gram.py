"""Weighted sums of Kronecker products, as bands, and their transposes.

Each axis supplies *pairs*: symmetric matrices P[r], typically the outer product of row r of some
matrix with itself. Data Gram matrices, difference penalties and posterior variances are all the
contraction below, or its transpose.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import Array

from jaxlevel.linalg.tensor import apply_per_axis


def compute_outer_products(left: Array, right: Array, bandwidth: int | None) -> Array:
    """Outer products of (..., J) rows, as (..., J, J).

    Given a `bandwidth`, only the products (j, j + o), as (..., J, bandwidth + 1).
    """
    if bandwidth is None:
        return left[..., :, None] * right[..., None, :]
    padded = jnp.pad(right, [(0, 0)] * (right.ndim - 1) + [(0, bandwidth)])
    shifted = [padded[..., offset : offset + right.shape[-1]] for offset in range(bandwidth + 1)]
    return left[..., None] * jnp.stack(shifted, axis=-1)


def get_bandwidths(bandwidth: int, ndim: int) -> list[int | None]:
    """The argument of `compute_outer_products` for each axis: only the first axis is banded."""
    return [bandwidth, *[None] * (ndim - 1)]


def compute_weighted_sum(axis_pairs: Sequence[Array], weights: Array) -> Array:
    """The band of the sum over (r0, r1, ...) of weights[r0, r1, ...] P0[r0] x P1[r1] x ..."""
    total = apply_per_axis([pairs.reshape(len(pairs), -1).T for pairs in axis_pairs], weights)
    total = total.reshape([size for pairs in axis_pairs for size in pairs.shape[1:]])
    rows_then_columns = (0, 1, *range(2, total.ndim, 2), *range(3, total.ndim, 2))
    block = math.prod(total.shape[2::2])
    return total.transpose(rows_then_columns).reshape(*total.shape[:2], block, block)


def compute_traces(axis_pairs: Sequence[Array], band: Array) -> Array:
    """tr(A (P0[r0] x P1[r1] x ...)) for every (r0, r1, ...): the transposed weighted sum."""
    weights = jax.ShapeDtypeStruct([len(pairs) for pairs in axis_pairs], band.dtype)
    transposed = jax.linear_transpose(lambda w: compute_weighted_sum(axis_pairs, w), weights)
    return transposed(band[:, : axis_pairs[0].shape[2]].at[:, 1:].multiply(2))[0]
