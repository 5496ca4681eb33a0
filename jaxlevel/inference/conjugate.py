"""The exact posterior and evidence of a Gaussian regression with a Gaussian prior."""

import jax
import jax.numpy as jnp
from jax import Array

from jaxlevel.bases import TensorBasis
from jaxlevel.inference.conditioning import Conditional
from jaxlevel.inference.statistics import Statistics
from jaxlevel.linalg import banded
from jaxlevel.models.noise import ConjugateNoise, Known
from jaxlevel.models.priors import CoefficientPrior
from jaxlevel.posterior import GaussianFunction


@jax.jit
def posterior(
    basis: TensorBasis, data: Statistics, prior: CoefficientPrior, noise: ConjugateNoise
) -> GaussianFunction:
    """Compute the conjugate posterior. It is differentiable in the data and the prior.

    Args:
        basis: Splines on the unit cube.
        data: The result of `statistics`.
        prior: The result of `NormalPrior.on`, or the `prior` that `fit_smoothing` returns.
        noise: `Known`, `PlugIn` or `InverseGamma`.

    Returns:
        A Gaussian or Student t function. It is NaN if the factorization fails.
    """
    data = _subtract_mean(data, prior.mean)
    conditional = Conditional.from_band(data.gram, data.projection, prior.precision)
    shift = conditional.mean
    scale = noise.condition(data.rows, _compute_residual(data, jnp.sum(shift * data.projection)))
    return GaussianFunction.from_factor(basis, prior.mean + shift, conditional.factor, *scale)


@jax.jit
def log_evidence(data: Statistics, prior: CoefficientPrior, noise: ConjugateNoise) -> Array:
    """Compute the log marginal likelihood. It is differentiable in the data and the prior.

    Args:
        data: The result of `statistics`.
        prior: The result of `NormalPrior.on`, or the `prior` that `fit_smoothing` returns.
        noise: `Known`, `PlugIn` or `InverseGamma`.

    Returns:
        The log marginal density of sqrt(weights) * y.
    """
    data = _subtract_mean(data, prior.mean)
    precision = banded.add(data.gram, prior.precision)
    prior_log_det, _ = banded.compute_log_det_and_quadratic(prior.precision, prior.mean)
    log_det, explained = banded.compute_log_det_and_quadratic(precision, data.projection)
    # With sigma known the squares only add a constant, so working responses may leave them out.
    is_known = isinstance(noise, Known)
    residual = data.squares - explained if is_known else _compute_residual(data, explained)
    return (prior_log_det - log_det) / 2 + noise.compute_log_marginal(data.rows, residual)


def _subtract_mean(data: Statistics, mean: Array) -> Statistics:
    """Return the statistics of y - B mean."""
    projection = data.projection - banded.matvec(data.gram, mean)
    squares = data.squares - jnp.sum(mean * (data.projection + projection))
    return data._replace(projection=projection, squares=squares)


def _compute_residual(data: Statistics, explained: Array) -> Array:
    """Return the residual quadratic form, kept above its rounding error for noise-free data."""
    rounding = jnp.finfo(explained.dtype).eps ** 0.7 * data.squares
    return jnp.maximum(data.squares - explained, 0) + rounding
