"""A function whose coefficients are Gaussian given the noise scale."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.special import betainc, ndtr
from jax.typing import ArrayLike, DTypeLike

from jaxlevel.bases import TensorBasis, monomials
from jaxlevel.linalg import banded
from jaxlevel.linalg.banded import CholeskyFactor
from jaxlevel.linalg.tensor import matmul
from jaxlevel.posterior import marginals
from jaxlevel.posterior.interface import Elementwise
from jaxlevel.posterior.normals import sample_normals

# A standard normal variable exceeds this with probability 1e-9.
_NORMAL_TAIL_BOUND = 6.0
_GAMMA_PROPOSALS = 4


class GaussianFunction(NamedTuple):
    """theta ~ N(coefficients, scale^2 (P^-1 + U U^T)), or the Student t with `dof` degrees of
    freedom. U is the contribution of a few other unknowns, such as the effects of covariates."""

    basis: TensorBasis
    coefficients: Array
    factor: CholeskyFactor  # of P
    scale: Array
    dof: Array | None
    leverage: Array  # b(x)^T (P^-1 + U U^T) b(x), as a polynomial in each knot cell
    low_rank: Array | None = None  # U, in the shape (*basis.shape, k)

    @classmethod
    def from_factor(
        cls,
        basis: TensorBasis,
        mean: Array,
        factor: CholeskyFactor,
        scale: Array,
        dof: Array | None,
        low_rank: Array | None = None,
    ) -> "GaussianFunction":
        band = factor.compute_inverse_band()
        if low_rank is not None:
            outer = functools.partial(banded.compute_outer_band, bandwidth=band.shape[1] - 1)
            band += jax.vmap(outer, -1)(low_rank).sum(axis=0)
        leverage = monomials.expand_quadratic_form(basis, band)
        return cls(basis, mean, factor, scale, dof, leverage, low_rank)

    @property
    def stored_draw_count(self) -> None:
        return None

    @property
    def elements_per_point(self) -> int:
        return 8**self.basis.ndim

    @property
    def tail_bound(self) -> Array:
        if self.dof is None:
            return jnp.asarray(_NORMAL_TAIL_BOUND, self.scale.dtype)
        # Wallace's normal approximation to the t distribution, inverted.
        return jnp.sqrt(self.dof * jnp.expm1(_NORMAL_TAIL_BOUND**2 / (self.dof - 0.5)))

    def mean(self, points: Array) -> Array:
        polynomials = monomials.expand_function(self.basis, self.coefficients)
        return monomials.evaluate(self.basis, polynomials, points, self.basis.degrees)

    def sd(self, points: Array) -> Array:
        variance = monomials.evaluate(self.basis, self.leverage, points, 2 * self.basis.degrees)
        if self.dof is not None:
            variance *= self.dof / (self.dof - 2)
        return self.scale * jnp.sqrt(variance)

    def evaluate_sd_grid(self, grid: Sequence[Array]) -> Array:
        return marginals.evaluate_sd_grid(self, grid)

    def compute_expectation(self, statistic: Elementwise, points: Array) -> Array:
        return marginals.integrate_normal(self, statistic, points)

    def compute_exceedance(self, level: ArrayLike, points: Array) -> Array:
        z = (level - self.mean(points)) / self.sd(points)
        if self.dof is None:
            return ndtr(-z)
        tail = betainc(self.dof / 2, 0.5, (self.dof - 2) / (self.dof - 2 + z**2)) / 2
        return jnp.where(z > 0, tail, 1 - tail)

    def deviations(self, key: Array, indices: Array, dtype: DTypeLike) -> Array:
        size, rank = self.basis.size, 0 if self.low_rank is None else self.low_rank.shape[-1]
        count = size + 2 * _GAMMA_PROPOSALS + rank

        def draw_noise(index: Array) -> Array:
            return sample_normals(jax.random.fold_in(key, index), (count,))

        noise = jax.vmap(draw_noise, out_axes=1)(indices).astype(dtype)
        scale = self.scale.astype(dtype).reshape(1, 1)
        if self.dof is not None:
            proposals = noise[size : size + 2 * _GAMMA_PROPOSALS]
            precision = _sample_unit_mean_gamma(self.dof.astype(dtype) / 2, proposals)
            scale *= jax.lax.rsqrt(precision)[None]
        blocks = noise[:size].reshape(*self.factor.inverse_diagonal.shape[:2], -1)
        correlated = self.factor.solve_transposed(blocks).reshape(size, -1)
        if self.low_rank is not None:
            correlated += matmul(self.low_rank.reshape(size, -1).astype(dtype), noise[-rank:])
        return (scale * correlated).reshape(*self.basis.shape, -1)

    def derivative(self, orders: Sequence[int]) -> "GaussianFunction":
        basis = self.basis.derivative(orders)
        return self.from_factor(
            basis, self.coefficients, self.factor, self.scale, self.dof, self.low_rank
        )


@jax.jit
def add_uncertainty(function: GaussianFunction, shift: Array, low_rank: Array) -> GaussianFunction:
    """Add `shift`, and `low_rank` (*basis.shape, k) times k standard normals, to theta."""
    basis, mean, factor, scale, dof, *_ = function
    columns = jnp.concatenate(jax.tree.leaves([function.low_rank, low_rank / scale]), axis=-1)
    return GaussianFunction.from_factor(basis, mean + shift, factor, scale, dof, columns)


def _sample_unit_mean_gamma(shape: Array, noise: Array) -> Array:
    """Gamma(shape) / shape by Marsaglia and Tsang's method, from a fixed number of proposals.

    Each is accepted over 98% of the time for shape >= 2. `jax.random.gamma` is as fast when warm,
    but compiling its rejection loop made the first call of benchmark workload A take 1.5 times
    the CPU time, and that of C 2.3 times (JAX 0.12.2).
    """
    x, uniform = noise[:_GAMMA_PROPOSALS], ndtr(noise[_GAMMA_PROPOSALS:])
    d = shape - 1 / 3
    excess = x * jax.lax.rsqrt(9 * d)
    v = (1 + excess) ** 3
    log_ratio = 3 * jnp.log1p(excess) - excess * (3 + excess * (3 + excess))  # log v + 1 - v
    accepted = jnp.log(uniform) < x**2 / 2 + d * log_ratio
    first = jnp.where(accepted, v, 1)[jnp.argmax(accepted, axis=0), jnp.arange(x.shape[1])]
    return first * d / shape
