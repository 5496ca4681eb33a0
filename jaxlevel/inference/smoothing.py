"""Empirical Bayes for the difference prior: the posterior mode of its hyperparameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlevel.bases import TensorBasis
from jaxlevel.inference import conjugate
from jaxlevel.inference.statistics import Statistics
from jaxlevel.linalg.optimize import minimize
from jaxlevel.models.noise import ConjugateNoise
from jaxlevel.models.priors import (
    CoefficientPrior,
    DifferencePrior,
    get_smoothing_scales,
    initialize_smoothing,
)


class SmoothingFit(NamedTuple):
    smoothing: Array
    prior: CoefficientPrior
    log_posterior: Array  # the log evidence plus the hyperprior's log density, less its constant
    evaluations: Array
    converged: Array


@jax.jit
def fit_smoothing(
    basis: TensorBasis,
    data: Statistics,
    prior: DifferencePrior,
    noise: ConjugateNoise,
    start: Array | None = None,
    evaluations: int = 100,
) -> SmoothingFit:
    """Find the posterior mode of the default prior's hyperparameters. It needs float64.

    Args:
        basis: Splines on the unit cube.
        data: The result of `statistics`.
        prior: A `DifferencePrior`.
        noise: `Known`, `PlugIn` or `InverseGamma`.
        start: The `smoothing` of an earlier fit, on any basis. By default, a rough one.
        evaluations: The most evaluations of the evidence.

    Returns:
        The `smoothing` at the mode, the `prior` there for `posterior`, its `log_posterior`, the
        count of `evaluations`, and whether the search `converged`.
    """
    start = initialize_smoothing(basis.ndim, data.rows) if start is None else start
    scales = get_smoothing_scales(basis.ndim).astype(start.dtype)
    # The evidence's curvature in a log weight follows the degrees of freedom, and so grows at this
    # rate. An approximation is enough to put all hyperparameters on one scale.
    curvature = 10 * (data.rows / 2000) ** (basis.ndim / (basis.ndim + 4))
    posterior_sd = jax.lax.rsqrt(1 + curvature * scales**2)

    def build_prior(smoothing: Array) -> CoefficientPrior:
        return prior.replace(smoothing=smoothing).on(basis, smoothing.dtype)

    def compute_loss(standardized: Array) -> Array:
        smoothing = standardized * posterior_sd
        evidence = conjugate.log_evidence(data, build_prior(smoothing), noise)
        return jnp.vdot(smoothing, smoothing) / 2 - evidence

    best = minimize(
        compute_loss,
        start / posterior_sd,
        tolerance=curvature / 500,
        max_step=8.0,
        max_evaluations=evaluations,
    )
    mode = best.x * posterior_sd
    return SmoothingFit(mode, build_prior(mode), -best.value, best.evaluations, best.converged)
