"""Splines as polynomials within each knot cell.

The product of two tensor splines is, in one cell, a combination of a few monomials in the position
t within the cell. That linear map builds a Gram matrix from sums of monomials over the data, and
its transpose expresses a posterior variance as a small polynomial per cell.

Arrays over monomials have the shape (*cells, monomials). `tables` is `basis.get_polynomials()`.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxlevel.bases.bspline import BSpline
from jaxlevel.bases.tensor import TensorBasis
from jaxlevel.linalg import gram
from jaxlevel.linalg.tensor import apply_per_axis, prevent_constant_folding


def sum_by_cell(basis: TensorBasis, points: Array, weights: Array, degrees: np.ndarray) -> Array:
    """The sums of w t^a over the points in each cell, for a up to `degrees`."""
    cell, positions = locate(basis, points)
    terms = weights
    for position, degree in zip(positions, degrees, strict=True):
        powers = jnp.stack([position**power for power in range(degree + 1)], axis=1)
        # Without the barrier XLA recomputes the factors for every product, tripling the cost.
        terms, powers = jax.lax.optimization_barrier((terms, powers))
        terms = terms[..., None] * jnp.expand_dims(powers, range(1, terms.ndim))
    sums = jax.ops.segment_sum(terms, cell, math.prod(basis.cells), mode="promise_in_bounds")
    return sums.reshape(*basis.cells, -1)


def evaluate(basis: TensorBasis, polynomials: Array, points: Array, degrees: np.ndarray) -> Array:
    """A piecewise polynomial at points, by Horner's rule along one axis at a time."""
    cell, positions = locate(basis, points)
    table = polynomials.reshape(-1, *(degree + 1 for degree in degrees))
    values = table.at[cell].get(mode="promise_in_bounds")
    for position in reversed(positions):
        *lower, values = jnp.unstack(values, axis=-1)
        for coefficient in reversed(lower):
            values = values * jnp.expand_dims(position, range(1, values.ndim)) + coefficient
    return values


def locate(basis: TensorBasis, points: Array) -> tuple[Array, tuple[Array, ...]]:
    """Each point's flat cell index, and its position t along each axis."""
    cells, positions = zip(*map(BSpline.locate, basis.splines, points.T), strict=True)
    return jnp.ravel_multi_index(cells, basis.cells, mode="clip"), positions


def project(tables: Sequence[ArrayLike], sums: Array) -> Array:
    """The sum of w b(x) over rows, from the sums of w t^a in each cell."""
    rows = [_get_spline_coefficients(table, sums.dtype) for table in tables]
    return apply_per_axis([row.T for row in rows], _interleave(sums, rows))


def compute_gram_band(tables: Sequence[ArrayLike], sums: Array) -> Array:
    """The band of the sum of w b(x) b(x)^T over rows, from the sums of w t^a in each cell."""
    pairs = _compute_product_coefficients(tables, sums.dtype)
    return gram.compute_weighted_sum(pairs, _interleave(sums, pairs))


def expand_quadratic_form(basis: TensorBasis, band: Array) -> Array:
    """The polynomials, cell by cell, of b(x)^T A b(x)."""
    pairs = _compute_product_coefficients(basis.get_polynomials(), band.dtype)
    return _deinterleave(gram.compute_traces(pairs, band), basis.cells)


def expand_function(basis: TensorBasis, coefficients: Array) -> Array:
    """The polynomials, cell by cell, of b(x) . coefficients."""
    tables = basis.get_polynomials()
    rows = [_get_spline_coefficients(table, coefficients.dtype) for table in tables]
    return _deinterleave(apply_per_axis(rows, coefficients), basis.cells)


def _interleave(sums: Array, coefficients: Sequence[Array]) -> Array:
    """From (*cells, monomials) to one axis of (cell, power) for each dimension."""
    cells, lengths = sums.shape[:-1], [len(axis) for axis in coefficients]
    powers = [length // count for length, count in zip(lengths, cells, strict=True)]
    order = np.arange(2 * len(cells)).reshape(2, -1).T.ravel()
    return sums.reshape(*cells, *powers).transpose(order).reshape(lengths)


def _deinterleave(values: Array, cells: Sequence[int]) -> Array:
    """The inverse of `_interleave`."""
    powers = np.array(values.shape) // cells
    split = values.reshape(np.column_stack([cells, powers]).ravel())
    return split.transpose(*range(0, split.ndim, 2), *range(1, split.ndim, 2)).reshape(*cells, -1)


def _get_spline_coefficients(table: ArrayLike, dtype: DTypeLike) -> Array:
    """[(cell, power), j]: the coefficient of that monomial in spline j."""
    expanded = _expand_table(table, dtype)
    return expanded.reshape(-1, expanded.shape[2])


def _compute_product_coefficients(tables: Sequence[ArrayLike], dtype: DTypeLike) -> list[Array]:
    """For each axis, [(cell, power), pair]: that monomial's coefficient in a product of splines."""

    def compute_axis_products(table: ArrayLike, bandwidth: int | None) -> Array:
        expanded = _expand_table(table, dtype)
        powers = expanded.shape[1]
        terms = []
        for power in range(powers):
            shifted = jnp.pad(expanded, ((0, 0), (power, powers - 1 - power), (0, 0)))
            terms.append(gram.compute_outer_products(expanded[:, power, None], shifted, bandwidth))
        return sum(terms[1:], terms[0]).reshape(-1, *terms[0].shape[2:])

    bandwidths = gram.get_bandwidths(np.shape(tables[0])[2] - 1, len(tables))
    return list(map(compute_axis_products, tables, bandwidths))


def _expand_table(table: ArrayLike, dtype: DTypeLike) -> Array:
    """From [cell, power, k] to [cell, power, cell + k]."""
    values = prevent_constant_folding(table, dtype)
    cells, _, order = values.shape
    k = np.arange(cells + order - 1)[None, None, :] - np.arange(cells)[:, None, None]
    gathered = jnp.take_along_axis(values, k.clip(0, order - 1), axis=2)
    return jnp.where((k >= 0) & (k < order), gathered, 0)
