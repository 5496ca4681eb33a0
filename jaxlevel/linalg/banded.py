"""Symmetric block-banded matrices: factorization, solves and the in-band part of the inverse.

Coefficients on a lattice (J0, J1, ...) interact only within `bandwidth` steps along the first axis.
So a precision matrix is a *band* of shape (J0, bandwidth + 1, m, m), with m = J1 * J2 * ...,
where `band[i, o]` is the block in block row i + o and block column i, and is zero past the end.
Work is then O(J0 bandwidth^2 m^3) and not O(J0^3 m^3). A dense matrix is `matrix[None, None]`.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxlevel.linalg.tensor import matmul


class CholeskyFactor(NamedTuple):
    """A = L L^T, stored as L = (I + U) R^-1 so that a solve needs only matrix products.

    A matrix that is not positive definite gives NaN throughout.
    """

    inverse_diagonal: Array  # (J0, m, m): the blocks of R, which invert the diagonal blocks of L
    subdiagonal: Array  # (J0, bandwidth * m, m): the blocks of U, strictly under the diagonal

    @property
    def log_det(self) -> Array:
        return -2 * jnp.sum(jnp.log(jnp.diagonal(self.inverse_diagonal, axis1=1, axis2=2)))

    def solve_lower(self, vectors: Array) -> Array:
        """L^-1 v, for v of shape (J0, m, batch)."""
        block = vectors.shape[1]

        def step(pending: Array, row: tuple[Array, Array, Array]) -> tuple[Array, Array]:
            inverse_diagonal, subdiagonal, vector = row
            pending = jnp.pad(pending, ((0, block), (0, 0)))
            reduced = vector - pending[:block]
            return pending[block:] + matmul(subdiagonal, reduced), matmul(inverse_diagonal, reduced)

        start = jnp.zeros((self.subdiagonal.shape[1], vectors.shape[2]), self.subdiagonal.dtype)
        return jax.lax.scan(step, start, (*self, vectors))[1]

    def solve_transposed(self, noise: Array) -> Array:
        """L^-T z, for z of shape (J0, m, batch). Standard normal z gives covariance A^-1."""
        blocks, width, block = self.subdiagonal.shape
        rows = jnp.concatenate([self.inverse_diagonal, -self.subdiagonal], axis=1).mT

        def step(step_index: Array, work: Array) -> Array:
            # The work array holds noise down to this block and the solution after it.
            row = blocks - 1 - step_index
            window = jax.lax.dynamic_slice_in_dim(work, row * block, block + width)
            solution = matmul(rows[row], window)
            return jax.lax.dynamic_update_slice_in_dim(work, solution, row * block, 0)

        work = jnp.pad(noise.reshape(blocks * block, -1).astype(rows.dtype), ((0, width), (0, 0)))
        work = jax.lax.fori_loop(0, blocks, step, work)
        return work[: blocks * block].reshape(noise.shape).astype(noise.dtype)

    def solve(self, vector: Array) -> Array:
        """A^-1 v, for one v in the shape of the lattice."""
        columns = vector.reshape(len(self.inverse_diagonal), -1, 1)
        return self.solve_transposed(self.solve_lower(columns)).reshape(vector.shape)

    def compute_inverse_band(self) -> Array:
        """The entries of A^-1 inside the band, by Takahashi's recurrence."""
        blocks, width, block = self.subdiagonal.shape

        def step(trailing: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
            inverse_diagonal, subdiagonal = row
            cross = -matmul(trailing, subdiagonal)
            diagonal = matmul(inverse_diagonal.T, inverse_diagonal) - matmul(subdiagonal.T, cross)
            # Without symmetrizing, the antisymmetric rounding error grows exponentially.
            diagonal = (diagonal + diagonal.T) / 2
            window = jnp.block([[diagonal, cross.T], [cross, trailing]])
            return window[:width, :width], jnp.concatenate([diagonal, cross])

        start = jnp.zeros((width, width), self.inverse_diagonal.dtype)
        rows = self.inverse_diagonal, self.subdiagonal
        _, panels = jax.lax.scan(step, start, rows, reverse=True)
        return panels.reshape(blocks, -1, block, block)


def cholesky(band: Array) -> CholeskyFactor:
    chex.assert_rank(band, 4)
    blocks, depth, block, _ = band.shape
    width = (depth - 1) * block
    identity = jnp.eye(block, dtype=band.dtype)

    def step(schur_update: Array, panel: Array) -> tuple[Array, CholeskyFactor]:
        schur_update = jnp.pad(schur_update, (0, block))
        panel = panel - schur_update[:, :block]
        inverse = solve_triangular(jnp.linalg.cholesky(panel[:block]), identity, lower=True)
        lower = matmul(panel[block:], inverse.T)
        schur_update = schur_update[block:, block:] + matmul(lower, lower.T)
        return schur_update, CholeskyFactor(inverse, matmul(lower, inverse))

    start = jnp.zeros((width, width), band.dtype)
    return jax.lax.scan(step, start, band.reshape(blocks, -1, block))[1]


@jax.custom_jvp
def compute_log_det_and_quadratic(band: Array, vector: Array) -> tuple[Array, Array]:
    """log det A and v^T A^-1 v, the two terms of a Gaussian integral."""
    factor = cholesky(band)
    return factor.log_det, jnp.sum(vector * factor.solve(vector))


@compute_log_det_and_quadratic.defjvp
def _compute_log_det_and_quadratic_jvp(
    primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    # One pass of Takahashi's recurrence is much cheaper than autodiff through the factorization.
    (band, vector), (band_dot, vector_dot) = primals, tangents
    factor = cholesky(band)
    solution = factor.solve(vector)
    log_det_dot = compute_product_trace(factor.compute_inverse_band(), band_dot)
    quadratic_dot = 2 * jnp.sum(solution * vector_dot) - compute_quadratic_form(band_dot, solution)
    return (factor.log_det, jnp.sum(vector * solution)), (log_det_dot, quadratic_dot)


def compute_product_trace(left: Array, right: Array) -> Array:
    """tr(A B) for two symmetric bands of one shape."""
    multiplicity = jnp.full(left.shape[1], 2, left.dtype).at[0].set(1)
    return jnp.sum(multiplicity[None, :, None, None] * left * right)


def compute_outer_band(vector: Array, bandwidth: int) -> Array:
    """The band of v v^T, for v in the shape of the lattice."""
    columns = vector.reshape(len(vector), -1)
    padded = jnp.pad(columns, ((0, bandwidth), (0, 0)))
    rows = jnp.stack([padded[lag : lag + len(columns)] for lag in range(bandwidth + 1)], axis=1)
    return rows[:, :, :, None] * columns[:, None, None, :]


def compute_quadratic_form(band: Array, vector: Array) -> Array:
    """v^T A v."""
    return compute_product_trace(compute_outer_band(vector, band.shape[1] - 1), band)


def matvec(band: Array, vector: Array) -> Array:
    """A v, which is half the gradient of v^T A v."""
    return jax.grad(compute_quadratic_form, argnums=1)(band, vector) / 2


def add(left: Array, right: Array) -> Array:
    """A + B for bands whose bandwidths may differ."""
    depth = max(left.shape[1], right.shape[1])

    def pad_band(band: Array) -> Array:
        return jnp.pad(band, ((0, 0), (0, depth - band.shape[1]), (0, 0), (0, 0)))

    return pad_band(left) + pad_band(right)


def build_diagonal_mask(band: Array) -> Array:
    """True on the matrix's diagonal, in a shape that broadcasts against the band."""
    first = jnp.arange(band.shape[1]) == 0
    return first[None, :, None, None] & jnp.eye(band.shape[2], dtype=bool)[None, None]


def from_dense(matrix: Array, blocks: int) -> Array:
    block = len(matrix) // blocks
    tiles = matrix.reshape(blocks, block, blocks, block)
    column = jnp.arange(blocks)[:, None]
    return tiles.at[column + column.T, :, column, :].get(mode="fill", fill_value=0)
