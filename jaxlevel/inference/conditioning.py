"""The posterior of a Gaussian vector given linear observations with Gaussian noise."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxlevel.linalg import banded
from jaxlevel.linalg.banded import CholeskyFactor
from jaxlevel.linalg.tensor import matmul


class Conditional(NamedTuple):
    """N(L^-T whitened_mean, (L L^T)^-1), from a prior of mean zero."""

    factor: CholeskyFactor
    whitened_mean: Array  # in the shape of the unknown vector

    @classmethod
    def from_band(cls, gram: Array, projection: Array, prior_precision: Array) -> Self:
        """Condition on the sums B^T W B and B^T W y. Both matrices are bands."""
        factor = banded.cholesky(banded.add(gram, prior_precision))
        whitened = factor.solve_lower(projection.reshape(len(gram), -1, 1))
        return cls(factor, whitened.reshape(projection.shape))

    @classmethod
    def from_dense(cls, gram: Array, projection: Array, prior_precisions: Array) -> Self:
        """Condition on a dense B^T W B, under a diagonal prior."""
        return cls.from_band(gram[None, None], projection, jnp.diag(prior_precisions)[None, None])

    @classmethod
    def from_design(cls, design: Array, y: Array) -> Self:
        """Condition a standard normal vector on y = design @ vector + standard normal noise.

        A QR factorization avoids B^T B, whose squared condition number float32 cannot resolve.
        """
        identity = jnp.eye(design.shape[1], dtype=design.dtype)
        q, r = jnp.linalg.qr(jnp.concatenate([design, identity]))
        signs = jnp.sign(jnp.diagonal(r))
        inverse = solve_triangular(r.T * signs[None, :], identity, lower=True)
        return cls(CholeskyFactor(inverse[None], inverse[None, :0]), signs * matmul(y, q[: len(y)]))

    @property
    def mean(self) -> Array:
        return self.transform(jnp.zeros_like(self.whitened_mean))

    @property
    def dense_root(self) -> Array:
        """For a dense precision, the matrix whose product with its transpose is the covariance."""
        return self.factor.inverse_diagonal[0].T

    def transform(self, white: Array) -> Array:
        """Map a standard normal vector to a draw."""
        columns = (self.whitened_mean + white).reshape(len(self.factor.inverse_diagonal), -1, 1)
        return self.factor.solve_transposed(columns).reshape(white.shape)
