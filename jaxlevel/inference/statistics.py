"""Additive sufficient statistics of a spline regression.

Rows enter only through each knot cell's weighted sums of monomials. These add over chunks of rows,
and a cell can be reweighted after its rows are gone.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import chex
import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxlevel.bases import TensorBasis, monomials
from jaxlevel.models.data import Data
from jaxlevel.parallel import devices, lockstep
from jaxlevel.parallel.chunks import get_chunk_size, iterate_padded_chunks, sum_chunks

type DesignCache = dict[TensorBasis, tuple[Array, Array]]


class Moments(NamedTuple):
    """Sums over each cell's rows, with w a row's weight and t its position in the cell."""

    rows: Array  # (*cells): how many have a positive weight
    design: Array  # (*cells, monomials): w t^a, up to twice the degree
    response: Array  # (*cells, monomials): w y t^a, up to the degree
    squares: Array  # (*cells): w y^2

    @property
    def total_weight(self) -> Array:
        return self.design[..., 0].sum()

    def reweight(self, weights: Array) -> "Moments":
        """Multiply every row's weight by that of its cell."""
        design, response = weights[..., None] * self.design, weights[..., None] * self.response
        return Moments(self.rows, design, response, weights * self.squares)


class Statistics(NamedTuple):
    """All that a Gaussian likelihood needs, with B the design matrix and W the row weights."""

    rows: Array
    gram: Array  # the band of B^T W B
    projection: Array  # B^T W y, in the shape of the coefficients
    squares: Array  # y^T W y


@jax.jit
def moments(basis: TensorBasis, x: Array, y: Array, weights: Array) -> Moments:
    """Sum monomials over the rows in each knot cell. The results of several chunks add.

    Args:
        basis: Splines on the unit cube.
        x: Points (n, d) in the unit cube.
        y: Responses (n,).
        weights: Factors (n,) on each row's precision. Rows of weight zero are padding.

    Returns:
        The sums, from which `statistics` builds the normal equations.
    """
    chex.assert_shape(x, (len(y), basis.ndim))
    chex.assert_equal_shape([y, weights])
    return Moments(*sum_design(basis, x, weights), *_sum_response(basis, x, y, weights))


@jax.jit
def statistics(basis: TensorBasis, moments: Moments) -> Statistics:
    """Build the normal equations of a spline regression.

    Args:
        basis: Splines on the unit cube.
        moments: The result of `moments` on that basis, or a sum of several.

    Returns:
        The row count, the band of B^T W B, the projection B^T W y, and y^T W y.
    """
    return compute_statistics(basis.get_polynomials(), moments)


def compute_statistics(tables: Sequence[ArrayLike], moments: Moments) -> Statistics:
    """Like `statistics`, for splines given by their polynomial tables, which may be traced."""
    gram = monomials.compute_gram_band(tables, moments.design)
    projection = monomials.project(tables, moments.response)
    return Statistics(moments.rows.sum(), gram, projection, moments.squares.sum())


def accumulate_moments(basis: TensorBasis, data: Data, cache: DesignCache | None = None) -> Moments:
    """Compute the `moments` of any number of rows, in memory that does not grow with them.

    `cache` keeps the costlier half, for other responses with the same points and weights.
    """
    placement = devices.get_placement()

    def accumulate[T](kernel: Callable[..., T], *columns: np.ndarray) -> T:
        chunks = iterate_padded_chunks(get_rows_per_chunk(basis) * placement.size, *columns)
        run = functools.partial(placement.run, _sum_shards, basis, sums=kernel)
        return sum_chunks(lambda chunk: run(*chunk), chunks)

    if cache is None:
        return accumulate(moments, data.x, data.y, data.size)
    if basis not in cache:  # threads that race here all keep the first result
        cache.setdefault(basis, accumulate(sum_design, data.x, data.size))
    return Moments._make([*cache[basis], *accumulate(_sum_response, data.x, data.y, data.size)])


def get_rows_per_chunk(basis: TensorBasis) -> int:
    monomial_count = math.prod(2 * width - 1 for width in basis.widths)
    max_size = 2**11 if lockstep.is_active() else 2**18  # lockstep holds hundreds of chunks at once
    return max(get_chunk_size(max(monomial_count, 64), max_size=max_size), 1024)


def sum_design(
    basis: TensorBasis, x: Array, weights: Array, is_row: Array | None = None
) -> tuple[Array, Array]:
    """Return the first two of the `Moments`, which do not depend on the response."""
    is_row = weights > 0 if is_row is None else is_row
    rows = monomials.sum_by_cell(basis, x, is_row.astype(weights.dtype), 0 * basis.degrees)
    return rows[..., 0], monomials.sum_by_cell(basis, x, weights, 2 * basis.degrees)


def project_rows(basis: TensorBasis, x: Array, values: Array) -> Array:
    """Return B^T values, in the shape of the coefficients."""
    sums = monomials.sum_by_cell(basis, x, values, basis.degrees)
    return monomials.project(basis.get_polynomials(), sums)


def evaluate_rows(basis: TensorBasis, x: Array, coefficients: Array) -> Array:
    """Return B coefficients, through each cell's polynomial."""
    polynomials = monomials.expand_function(basis, coefficients)
    return monomials.evaluate(basis, polynomials, x, basis.degrees)


def _sum_response(basis: TensorBasis, x: Array, y: Array, weights: Array) -> tuple[Array, Array]:
    squares = monomials.sum_by_cell(basis, x, weights * y**2, 0 * basis.degrees)
    return monomials.sum_by_cell(basis, x, weights * y, basis.degrees), squares[..., 0]


@functools.partial(jax.jit, static_argnames=("sums", "mesh"))
def _sum_shards[T](
    basis: TensorBasis, *chunk: Array, sums: Callable[..., T], mesh: Mesh | None = None
) -> T:
    parts = devices.map_shards(functools.partial(sums, basis), mesh, *chunk)
    return jax.tree.map(lambda part: part.sum(axis=0), parts)
