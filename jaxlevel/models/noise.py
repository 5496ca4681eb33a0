"""Priors on sigma, where a row's Gaussian noise has the variance sigma^2 / weight.

Integrating out the coefficients leaves the likelihood (2 pi sigma^2)^(-n/2) exp(-q / 2 sigma^2),
for a row count n and a quadratic form q. The closed forms here take those two numbers.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from jaxlevel.models.base import PyTree, build_log_normal


class Scale(NamedTuple):
    """The posterior of sigma: sigma^2 = value^2 dof / chi^2(dof), or fixed if `dof` is None."""

    value: Array
    dof: Array | None = None


class Known(PyTree):
    """Gaussian noise of a known level.

    Args:
        sigma: The standard deviation at a weight of one.
    """

    sigma: ArrayLike

    def sample_sigma(self) -> Array:
        return jnp.asarray(self.sigma)

    def condition(self, row_count: Array, quadratic: Array) -> Scale:
        return Scale(jnp.asarray(self.sigma, quadratic.dtype))

    def compute_log_marginal(self, row_count: Array, quadratic: Array) -> Array:
        variance = jnp.square(self.sigma)
        return -(row_count * jnp.log(2 * jnp.pi * variance) + quadratic / variance) / 2


class PlugIn(PyTree):
    """Gaussian noise whose level is fixed at its marginal maximum-likelihood estimate."""

    def sample_sigma(self) -> Array:
        return numpyro.param("sigma", 1.0, constraint=dist.constraints.positive)

    def condition(self, row_count: Array, quadratic: Array) -> Scale:
        return Scale(jnp.sqrt(quadratic / row_count))

    def compute_log_marginal(self, row_count: Array, quadratic: Array) -> Array:
        return Known(jnp.sqrt(quadratic / row_count)).compute_log_marginal(row_count, quadratic)


class InverseGamma(PyTree):
    """An inverse-gamma prior on the noise variance, under which f is a Student t process.

    Args:
        shape: The concentration: half the prior's weight in rows.
        rate: In the squared units of the response.
    """

    shape: ArrayLike
    rate: ArrayLike

    def sample_sigma(self) -> Array:
        return jnp.sqrt(numpyro.sample("sigma_squared", dist.InverseGamma(self.shape, self.rate)))

    def condition(self, row_count: Array, quadratic: Array) -> Scale:
        dof = row_count + 2 * self.shape
        return Scale(jnp.sqrt((quadratic + 2 * self.rate) / dof), dof)

    def compute_log_marginal(self, row_count: Array, quadratic: Array) -> Array:
        shape, rate = row_count / 2 + self.shape, quadratic / 2 + self.rate
        prior = self.shape * jnp.log(self.rate) - gammaln(self.shape)
        return prior + gammaln(shape) - shape * jnp.log(rate) - row_count * jnp.log(2 * jnp.pi) / 2


class LogNormalNoise(PyTree):
    """A wide, proper prior on sigma, for a response of unit variance. It is not conjugate."""

    def build_distribution(self) -> dist.Distribution:
        return build_log_normal(0.3, 4.0)

    def sample_sigma(self) -> Array:
        return numpyro.sample("sigma", self.build_distribution())


type ConjugateNoise = Known | PlugIn | InverseGamma
type Noise = ConjugateNoise | LogNormalNoise

VAGUE_NOISE = InverseGamma(1e-6, 1e-14)  # for a response of unit variance
