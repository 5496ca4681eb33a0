"""NumPyro transforms from standard normal vectors to the terms of a prior."""

import math

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import log_ndtr, ndtri
from numpyro.distributions.transforms import ParameterFreeTransform, Transform

from jaxlevel.linalg import banded
from jaxlevel.linalg.banded import CholeskyFactor

_BAND, _FACTOR = "(j,r,m,m)", "(j,m,m),(j,w,m)"  # core shapes, after any batch axes


class PrecisionTransform(Transform):
    """z -> loc + L^-T z, for a banded precision L L^T with any leading batch axes."""

    domain = codomain = dist.constraints.real_vector

    def __init__(self, loc: Array, precision: Array) -> None:
        self.loc, self.precision = loc, precision
        self.factor = jnp.vectorize(banded.cholesky, signature=f"{_BAND}->{_FACTOR}")(precision)

    def __call__(self, x: Array) -> Array:
        def solve(diagonal: Array, subdiagonal: Array, white: Array) -> Array:
            factor = CholeskyFactor(diagonal, subdiagonal)
            return self.loc + factor.solve_transposed(white.reshape(len(diagonal), -1, 1)).ravel()

        with jax.numpy_rank_promotion("allow"):  # x may have more batch axes than the factor
            return jnp.vectorize(solve, signature=f"{_FACTOR},(p)->(p)")(*self.factor, x)

    def _inverse(self, y: Array) -> Array:
        def whiten(diagonal: Array, subdiagonal: Array, precision: Array, value: Array) -> Array:
            weighted = banded.matvec(precision, (value - self.loc).reshape(len(diagonal), -1))
            return CholeskyFactor(diagonal, subdiagonal).solve_lower(weighted[..., None]).ravel()

        signature = f"{_FACTOR},{_BAND},(p)->(p)"
        with jax.numpy_rank_promotion("allow"):
            return jnp.vectorize(whiten, signature=signature)(*self.factor, self.precision, y)

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: None = None) -> Array:
        diagonals = jnp.diagonal(self.factor[0], axis1=-2, axis2=-1)
        return jnp.broadcast_to(jnp.log(diagonals).sum(axis=(-2, -1)), y.shape[:-1])

    def forward_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return jnp.broadcast_shapes(shape, (*self.precision.shape[:-4], len(self.loc)))

    inverse_shape = forward_shape

    def tree_flatten(self) -> tuple:
        return (self.loc, self.precision, self.factor), (("loc", "precision", "factor"), {})


class LaplaceTailsTransform(ParameterFreeTransform):
    """From the standard normal to the Laplace distribution of unit variance.

    NUTS is far faster on the normal than across the Laplace density's kink.
    """

    def __call__(self, x: Array) -> Array:
        sign = jnp.where(x < 0, -1.0, 1.0).astype(x.dtype)  # unlike abs, differentiable at zero
        return -sign * (log_ndtr(-sign * x) + math.log(2)) / math.sqrt(2)

    def _inverse(self, y: Array) -> Array:
        return -jnp.sign(y) * ndtri(jnp.exp(-math.sqrt(2) * jnp.abs(y)) / 2)

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: None = None) -> Array:
        return dist.Normal().log_prob(x) - dist.Laplace(0, math.sqrt(0.5)).log_prob(y)
