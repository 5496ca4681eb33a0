"""The default prior under any pointwise likelihood, by Laplace's approximation.

The smoothing is fitted to the Gaussian model that matches the likelihood at the mode, then the mode
is found again, and so on until neither moves.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit

from jaxlevel.bases import TensorBasis
from jaxlevel.inference.mode import Mode, Problem, compute_predictor
from jaxlevel.inference.resolution import BasisCandidates, CandidateFit, select_basis_size
from jaxlevel.inference.solver import Solution
from jaxlevel.inference.spline_fit import (
    MIN_SIGNAL,
    SplineFit,
    SplineProblem,
    fit_spline,
    select_adaptivity,
)
from jaxlevel.inference.statistics import get_rows_per_chunk
from jaxlevel.linalg import banded
from jaxlevel.linalg.optimize import minimize
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import PointwiseLikelihood
from jaxlevel.models.model import Model
from jaxlevel.models.noise import Known
from jaxlevel.models.priors import DifferencePrior
from jaxlevel.parallel.chunks import sum_chunks
from jaxlevel.posterior import GaussianFunction

_MIN_PRIOR_VARIANCE = 100.0  # of the predictor about its offset
_MAX_ROUNDS = 15
_LOG_POSTERIOR_TOLERANCE = 0.5  # that new smoothing, or another Newton step, may still gain
_INFORMATION_TOLERANCE = 0.05  # relative, when the likelihood's parameters are refitted


class Approximation(NamedTuple):
    problem: Problem
    likelihood: PointwiseLikelihood
    precision: Array  # the prior's, as a band
    mode: Mode
    converged: bool = True


class LaplaceSolution(Solution[GaussianFunction]):
    approximation: Approximation = dataclasses.field(kw_only=True)


def fit_laplace(
    build_problem: Callable[[TensorBasis], Problem],
    row_count: int,
    candidates: BasisCandidates,
    prior: DifferencePrior,
    likelihood: PointwiseLikelihood,
) -> LaplaceSolution:
    """Return the Gaussian approximation at the mode, on the first basis that is fine enough."""

    def fit_candidate(
        basis: TensorBasis, coarser: CandidateFit[Approximation] | None
    ) -> CandidateFit[Approximation]:
        start = coarser.details.likelihood if coarser else likelihood.initialize()
        fit, approximation = _fit_basis(build_problem(basis), prior, start)
        log_hyperprior = -np.square(fit.smoothing).sum() / 2
        return CandidateFit(
            fit, _compute_log_evidence(approximation) + log_hyperprior, approximation
        )

    (fit, _, approximation), limited = select_basis_size(candidates, row_count, fit_candidate)
    model = Model(fit.problem.basis, fit.prior, approximation.likelihood)
    function = _build_gaussian(model.basis, approximation.mode)
    return LaplaceSolution(
        function,
        model,
        fit.flexibility,
        approximation.converged,
        limited,
        approximation=approximation,
    )


def _fit_basis(
    problem: Problem, prior: DifferencePrior, likelihood: PointwiseLikelihood
) -> tuple[SplineFit, Approximation]:
    basis, max_ridge = problem.basis, prior.ridge
    position: Array | np.ndarray = np.zeros(basis.shape)
    _, moments = jax.device_get(problem.expand(likelihood, position))

    # First the likelihood's own parameters converge, at a bandwidth that depends on n alone. The
    # prior is in units of a typical row's variance, as it is under Gaussian noise.
    for _ in range(_MAX_ROUNDS):
        variance = float(moments.rows.sum() / moments.total_weight)
        working = SplineProblem(
            basis, Known(variance**0.5), moments, np.full(basis.cells, 1 / variance)
        )
        prior = prior.replace(ridge=min(variance / _MIN_PRIOR_VARIANCE, max_ridge))
        rough = fit_spline(working, prior, evaluations=1)
        initial = _update_mode(problem, rough, likelihood, position)
        likelihood, position, (moments, _) = (
            initial.likelihood,
            initial.mode.position,
            initial.mode.auxiliary,
        )
        if initial.converged:
            break

    fit, current = select_adaptivity(working._replace(moments=moments), prior), initial
    for _ in range(_MAX_ROUNDS):
        current = _update_mode(problem, fit, current.likelihood, current.mode.position)
        arguments = working._replace(moments=current.mode.auxiliary[0]), fit.prior, fit.smoothing
        unchanged, fit = fit_spline(*arguments, evaluations=1), fit_spline(*arguments)
        gain = fit.log_posterior - unchanged.log_posterior
        if converged := bool(current.converged and gain < _LOG_POSTERIOR_TOLERANCE):
            break
    # As under Gaussian noise, data that barely differ from a constant keep the rough start.
    if unchanged.signal < MIN_SIGNAL and unchanged.edf < rough.edf:
        return rough, initial
    return unchanged, current._replace(converged=converged)


def _update_mode(
    problem: Problem, fit: SplineFit, likelihood: PointwiseLikelihood, start: Array | np.ndarray
) -> Approximation:
    """Find the mode under the prior of `fit`, refitting the likelihood's parameters once."""
    prior = fit.prior.replace(smoothing=fit.smoothing)
    precision = _compute_precision(problem.basis, prior, fit.problem.noise)
    mode, change = problem.find_mode(likelihood, precision, start), 0.0
    if likelihood.INITIAL_VALUES:
        stride = -(-len(problem.data.y) // get_rows_per_chunk(problem.basis))
        sample = problem._replace(data=problem.data.select_rows(slice(None, None, stride)))
        (chunk,) = sample.iterate_chunks()  # enough for a parameter or two
        likelihood, change = _refit_likelihood(problem.basis, chunk, likelihood, mode)
        mode = problem.find_mode(likelihood, precision, mode.position)
    converged = (
        float(change) < _INFORMATION_TOLERANCE and mode.predicted_gain < _LOG_POSTERIOR_TOLERANCE
    )
    return Approximation(problem, likelihood, precision, mode, bool(converged))


@jax.jit
def _compute_precision(basis: TensorBasis, prior: DifferencePrior, noise: Known) -> Array:
    return prior.on(basis, float).precision / jnp.square(noise.sigma)


@jax.jit
def _refit_likelihood(
    basis: TensorBasis, data: Data, likelihood: PointwiseLikelihood, mode: Mode
) -> tuple[PointwiseLikelihood, Array]:
    """Maximize the likelihood with Cox and Reid's adjustment, within the hyperpriors' supports.

    Also return the relative change in the rows' information.
    """
    eta = compute_predictor(basis, mode.position, data)
    is_row, size = data.size > 0, jnp.where(data.size > 0, data.size, 1)
    variance = _build_gaussian(basis, mode).sd(data.x) ** 2
    before = likelihood.compute_information(eta, size)
    hyperpriors = likelihood.build_hyperpriors(basis.ndim)
    low, high = jnp.log(jnp.array([(each.low, each.high) for each in hyperpriors.values()])).T

    def constrain(free: Array) -> PointwiseLikelihood:
        values = jnp.exp(low + (high - low) * jax.nn.sigmoid(free))
        return likelihood.replace(**dict(zip(hyperpriors, values, strict=True)))

    def compute_loss(free: Array) -> Array:
        added = variance * (constrain(free).compute_information(eta, size) - before)
        log_prob = constrain(free).compute_log_prob(eta, data.y, size)
        return -jnp.sum(log_prob - jnp.log1p(added.clip(-0.999)) / 2, where=is_row)

    # Near its lower bound a dispersion has no gradient, so the search never starts there.
    logs = jnp.log(jnp.array([getattr(likelihood, name) for name in hyperpriors]))
    start = logit(((logs - low) / (high - low)).clip(0.6, 0.9))
    best = constrain(
        minimize(compute_loss, start, tolerance=1e-3, max_step=0.5, max_evaluations=60).x
    )
    after = best.compute_information(eta, size)
    return best, jnp.abs(jnp.log(jnp.sum(after, where=is_row) / jnp.sum(before, where=is_row)))


@jax.jit
def _build_gaussian(basis: TensorBasis, mode: Mode) -> GaussianFunction:
    scale = jnp.ones((), mode.position.dtype)
    return GaussianFunction.from_factor(basis, mode.position, mode.auxiliary[1], scale, None)


def _compute_log_evidence(approximation: Approximation) -> float:
    problem, likelihood, precision, mode, _ = approximation
    total = float(_integrate_gaussian(mode, precision))
    if likelihood.INITIAL_VALUES:  # the normalizer depends on the likelihood's parameters
        arguments = problem.basis, likelihood, mode.position
        total += sum_chunks(
            lambda chunk: _sum_normalizers(*arguments, chunk), problem.iterate_chunks()
        )
    return total


@jax.jit
def _sum_normalizers(
    basis: TensorBasis, likelihood: PointwiseLikelihood, coefficients: Array, data: Data
) -> Array:
    eta = compute_predictor(basis, coefficients, data)
    log_prob = likelihood.compute_log_prob(eta, data.y, data.size)
    return jnp.sum(
        log_prob - likelihood.compute_log_kernel(eta, data.y, data.size), where=data.size > 0
    )


@jax.jit
def _integrate_gaussian(mode: Mode, precision: Array) -> Array:
    return mode.value + (banded.cholesky(precision).log_det - mode.auxiliary[1].log_det) / 2
