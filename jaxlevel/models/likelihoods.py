"""Likelihoods of an observation y, given its linear predictor eta and its size.

Each states its NumPyro distribution. Solvers iterate on two closed forms that tests hold to it:
the *log kernel*, which is the part of the log likelihood that depends on eta, and its expected
curvature, the *information*. Where `correlation` or `clumping` inflates a variance, these are of
the distribution's quasi-likelihood, whose estimate of the mean does not rest on its higher moments.
"""

import abc
import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike

from jaxlevel.bases import TensorBasis
from jaxlevel.models.base import Component, Hyperparameter, Hyperpriors
from jaxlevel.models.data import Data
from jaxlevel.models.noise import ConjugateNoise, Known, LogNormalNoise, Noise


def _build_dispersion_prior(high: float) -> dist.Distribution:
    """Below this lower bound, rounding error dominates a mixture's log probability."""
    return dist.LogUniform(1e-7 if jax.enable_x64.value else 1e-3, high)


def _log_rising(start: Array, steps: Array) -> Array:
    """Return the logarithm of the rising factorial."""
    return gammaln(start + steps) - gammaln(start)


class Likelihood(Component, abc.ABC):
    @abc.abstractmethod
    def observe(self, basis: TensorBasis, coefficients: Array, data: Data) -> None:
        """Add the observed site to a NumPyro model."""

    @abc.abstractmethod
    def estimate_information(self, data: Data) -> ArrayLike:
        """Return roughly the total precision that the data give the prior's terms."""

    @property
    def noise_sd(self) -> ArrayLike:
        """The unit of a prior that is stated relative to Gaussian noise."""
        return 1.0

    def normalize(self, basis: TensorBasis, coefficients: Array) -> Array:
        """Remove from f any part that the likelihood does not identify."""
        return coefficients


class PointwiseLikelihood(Likelihood):
    """Rows that are independent given f at their points."""

    MAX_PREDICTOR_STEP: ClassVar[float] = 3.0  # beyond this, the quadratic expansion is unreliable
    INITIAL_VALUES: ClassVar[dict[str, object]] = {}  # these overstate the noise, which is safer

    @abc.abstractmethod
    def build_distribution(self, eta: Array, size: Array) -> dist.Distribution: ...

    @abc.abstractmethod
    def compute_log_kernel(self, eta: Array, y: Array, size: Array) -> Array: ...

    @abc.abstractmethod
    def compute_information(self, eta: Array, size: Array) -> Array: ...

    def initialize(self) -> Self:
        """Give the free parameters the values from which a solver starts."""
        return self.replace(**self.INITIAL_VALUES)

    def compute_log_prob(self, eta: Array, y: Array, size: Array) -> Array:
        """The mixtures override this: the gradient of NumPyro's `betaln` takes 5 s to compile."""
        return self.build_distribution(eta, size).log_prob(y)

    def compute_score(self, eta: Array, y: Array, size: Array) -> Array:
        return jax.grad(lambda eta: self.compute_log_kernel(eta, y, size).sum())(eta)

    def compute_residuals(self, eta: Array, y: Array, size: Array) -> Array:
        """Return Pearson's residuals."""
        return self.compute_score(eta, y, size) / jnp.sqrt(self.compute_information(eta, size))

    def observe(self, basis: TensorBasis, coefficients: Array, data: Data) -> None:
        eta = basis.evaluate(coefficients, data.x) + data.offset
        numpyro.sample("y", self.build_distribution(eta, data.size), obs=data.y)

    def estimate_information(self, data: Data) -> ArrayLike:
        zero = jnp.zeros(len(data.x))
        return self.compute_information(zero, zero + data.size).sum()


class Gaussian(PointwiseLikelihood):
    """y = eta + noise of variance sigma^2 / size."""

    noise: Noise

    MAX_PREDICTOR_STEP: ClassVar[float] = math.inf
    INITIAL_VALUES: ClassVar[dict[str, object]] = {"noise": Known(1.0)}

    @property
    def noise_sd(self) -> ArrayLike:
        """Requires known noise, as `sample_hyperparameters` and every solver return."""
        assert isinstance(self.noise, Known)
        return self.noise.sigma

    @property
    def conjugate_noise(self) -> ConjugateNoise:
        assert not isinstance(self.noise, LogNormalNoise)
        return self.noise

    def sample_hyperparameters(self, prefix: str, ndim: int) -> Self:
        return self.replace(noise=Known(self.noise.sample_sigma()))

    def build_distribution(self, eta: Array, size: Array) -> dist.Distribution:
        return dist.Normal(eta, self.noise_sd / jnp.sqrt(size))

    def compute_log_kernel(self, eta: Array, y: Array, size: Array) -> Array:
        return -self.compute_information(eta, size) * (y - eta) ** 2 / 2

    def compute_information(self, eta: Array, size: Array) -> Array:
        return size / jnp.square(self.noise_sd)


class LogNormal(Gaussian):
    """log y is Gaussian, so solvers take `Gaussian` on the logarithms in its place."""

    def build_distribution(self, eta: Array, size: Array) -> dist.Distribution:
        return dist.LogNormal(eta, self.noise_sd / jnp.sqrt(size))


class StudentT(PointwiseLikelihood):
    """y = eta + scale t, with `dof` degrees of freedom. The size is one, or zero for padding."""

    scale: Hyperparameter = None
    dof: Hyperparameter = None

    INITIAL_VALUES: ClassVar[dict[str, object]] = {"scale": 1.0, "dof": 10.0}

    def build_hyperpriors(self, ndim: int) -> Hyperpriors:
        return {"scale": dist.LogUniform(1e-6, 100.0), "dof": dist.LogUniform(1.0, 100.0)}

    def build_distribution(self, eta: Array, size: Array) -> dist.Distribution:
        return dist.StudentT(self.dof, eta, self.scale)

    def compute_log_kernel(self, eta: Array, y: Array, size: Array) -> Array:
        squares = self.compute_residuals(eta, y, size) ** 2
        return -size * (self.dof + 1) / 2 * jnp.log1p(squares / self.dof)

    def compute_information(self, eta: Array, size: Array) -> Array:
        return size * (self.dof + 1) / (self.dof + 3) / jnp.square(self.scale)

    def compute_residuals(self, eta: Array, y: Array, size: Array) -> Array:
        return (y - eta) / self.scale


class Binomial(PointwiseLikelihood):
    """Successes in `size` independent trials, with a logit link."""

    def build_distribution(self, eta: Array, size: Array) -> dist.Distribution:
        return dist.Binomial(size, logits=eta)

    def compute_log_kernel(self, eta: Array, y: Array, size: Array) -> Array:
        return (y * eta - size * jax.nn.softplus(eta)) / self.compute_inflation(size)

    def compute_information(self, eta: Array, size: Array) -> Array:
        return size * jax.nn.sigmoid(eta) * jax.nn.sigmoid(-eta) / self.compute_inflation(size)

    def compute_inflation(self, size: Array) -> ArrayLike:
        return 1.0


class BetaBinomial(Binomial):
    """Successes in trials that have this `correlation` within a row."""

    correlation: Hyperparameter = None

    INITIAL_VALUES: ClassVar[dict[str, object]] = {"correlation": 0.2}

    def build_hyperpriors(self, ndim: int) -> Hyperpriors:
        return {"correlation": _build_dispersion_prior(0.9)}

    def build_distribution(self, eta: Array, size: Array) -> dist.Distribution:
        total = 1 / self.correlation - 1
        return dist.BetaBinomial(total * jax.nn.sigmoid(eta), total * jax.nn.sigmoid(-eta), size)

    def compute_log_prob(self, eta: Array, y: Array, size: Array) -> Array:
        mixture = self.build_distribution(eta, size)
        a, b = mixture.concentration1, mixture.concentration0
        log_binomial = _log_rising(size - y + 1, y) - gammaln(y + 1)
        return (
            log_binomial + _log_rising(a, y) + _log_rising(b, size - y) - _log_rising(a + b, size)
        )

    def compute_inflation(self, size: Array) -> ArrayLike:
        return 1 + (size - 1).clip(0) * self.correlation


class Poisson(PointwiseLikelihood):
    """Counts of mean size exp(eta)."""

    def build_distribution(self, eta: Array, size: Array) -> dist.Distribution:
        return dist.Poisson(size * jnp.exp(eta))

    def compute_log_kernel(self, eta: Array, y: Array, size: Array) -> Array:
        return y * eta - size * jnp.exp(eta)

    def compute_information(self, eta: Array, size: Array) -> Array:
        return size * jnp.exp(eta)


class NegativeBinomial(PointwiseLikelihood):
    """Counts of mean m = size exp(eta), and variance (1 + clumping)(m + dispersion m^2)."""

    dispersion: Hyperparameter = None
    clumping: Hyperparameter = None

    INITIAL_VALUES: ClassVar[dict[str, object]] = {"dispersion": 1.0, "clumping": 0.3}

    def build_hyperpriors(self, ndim: int) -> Hyperpriors:
        return {
            "dispersion": _build_dispersion_prior(1e2),
            "clumping": _build_dispersion_prior(1e3),
        }

    def build_distribution(self, eta: Array, size: Array) -> dist.Distribution:
        mean = (size * jnp.exp(eta)).clip(1e-30)
        excess = self.clumping + (1 + self.clumping) * self.dispersion * mean  # variance / mean - 1
        return dist.GammaPoisson(mean / excess, 1 / excess)

    def compute_log_prob(self, eta: Array, y: Array, size: Array) -> Array:
        mixture = self.build_distribution(eta, size)
        shape, rate = mixture.concentration, mixture.rate
        return (
            _log_rising(shape, y)
            - gammaln(y + 1)
            - y * jnp.log1p(rate)
            - shape * jnp.log1p(1 / rate)
        )

    def compute_log_kernel(self, eta: Array, y: Array, size: Array) -> Array:
        cumulant = (y + 1 / self.dispersion) * jnp.log1p(self.dispersion * size * jnp.exp(eta))
        return (y * eta - cumulant) / (1 + self.clumping)

    def compute_information(self, eta: Array, size: Array) -> Array:
        mean = size * jnp.exp(eta)
        return mean / (1 + self.dispersion * mean) / (1 + self.clumping)


class Diagonal(Likelihood):
    """A sequence model: y_i = x_i theta_i + N(0, 1 / size), with n singular values x."""

    def observe(self, basis: TensorBasis, coefficients: Array, data: Data) -> None:
        mean = data.x * coefficients + data.offset
        numpyro.sample("y", dist.Normal(mean, jnp.asarray(data.size) ** -0.5), obs=data.y)

    def estimate_information(self, data: Data) -> ArrayLike:
        return data.size * data.x**2
