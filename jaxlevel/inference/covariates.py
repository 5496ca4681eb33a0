"""Linear covariates beside the surface.

Fitted jointly, a covariate that follows position can absorb a real pattern of the surface, because
a smoother surface is more probable; the map is then confident and wrong. So the effects are
estimated beside an undersmoothed surface, from only those contrasts that no surface could explain
(Speckman's estimator), and their uncertainty is added to the posterior.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases import TensorBasis
from jaxlevel.inference.conditioning import Conditional
from jaxlevel.inference.mode import Problem, compute_predictor, compute_working_rows
from jaxlevel.inference.solver import Solution, Solver
from jaxlevel.inference.statistics import Moments, get_rows_per_chunk, project_rows, statistics
from jaxlevel.linalg import banded
from jaxlevel.linalg.tensor import matmul
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import Gaussian, PointwiseLikelihood
from jaxlevel.models.model import Model
from jaxlevel.models.noise import Known
from jaxlevel.models.priors import DifferencePrior, initialize_smoothing
from jaxlevel.parallel.chunks import iterate_padded_chunks, sum_chunks
from jaxlevel.posterior import GaussianFunction, SampledFunction
from jaxlevel.posterior.gaussian import add_uncertainty

_TOLERANCE = 0.25  # in standard deviations of an effect
_PRIOR_PRECISION = 0.01  # of the effect of one standard deviation of a covariate
_MAX_ROUNDS = 15
_MIN_ROWS_PER_EDF = 3  # of the undersmoothed surface
_PENALTY_FACTORS = 10.0 ** np.arange(-5, 2)  # on the default prior's starting precision


class Effects(NamedTuple):
    """For standard normal z, the effects are `mean` + `root` z and the coefficients of the surface
    move by `surface_root` z."""

    mean: np.ndarray
    root: np.ndarray
    surface_root: np.ndarray

    @property
    def sd(self) -> np.ndarray:
        return np.linalg.norm(self.root, axis=1)


class _CovariateSums(NamedTuple):
    """With Z the covariates, B the design matrix and W the weights."""

    cross: Array  # B^T W Z, in the shape (*basis.shape, k)
    gram: Array  # Z^T W Z
    projection: Array  # Z^T W y


def fit_covariates(
    model: Model,
    data: Data,
    solver: Solver[Data],
    covariates: np.ndarray,
    reference: np.ndarray,
    key: Array,
) -> tuple[Solution, Effects]:
    """Alternate between the effects and the fit given them, until they converge.

    `covariates` (n, k) are standardized. The returned function holds them at `reference`.
    """
    mean, likelihood = np.zeros(covariates.shape[1]), model.likelihood.initialize()
    problem = Problem(model.basis, data.add_offset(covariates @ mean))
    effects = _estimate_effects(problem, likelihood, np.zeros(model.basis.shape), covariates, mean)
    for _ in range(_MAX_ROUNDS):
        step = effects.mean - mean
        mean = mean + step / max(1, np.abs(covariates @ step).max() / likelihood.MAX_PREDICTOR_STEP)
        adjusted = data.add_offset(covariates @ mean)
        solution = _correct_noise(model, solver.solve(model, adjusted), *covariates.shape)
        weighted = solution.apply_cell_variance(adjusted.reweight(solution.outlier_weights))
        problem, likelihood = Problem(solution.model.basis, weighted), solution.model.likelihood
        effects = _estimate_effects(
            problem, likelihood, solution.function.coefficients, covariates, mean
        )
        if converged := bool(np.all(np.abs(effects.mean - mean) < _TOLERANCE * effects.sd)):
            break

    solution = solver.refine(solution)
    shift, root = float(reference @ mean), effects.surface_root + reference @ effects.root
    function = _add_effects(solution.function, shift, root, key)
    smoother = (solution.smoother or solution.function)._replace(coefficients=function.coefficients)
    converged = converged and bool(solution.converged)
    solution = solution.replace(function=function, smoother=smoother, converged=converged)
    return solution, effects._replace(mean=mean, surface_root=root)


def _correct_noise(model: Model, solution: Solution, row_count: int, effect_count: int) -> Solution:
    """Correct an estimated Gaussian noise level for the degrees of freedom of the effects."""
    if not isinstance(model.likelihood, Gaussian) or isinstance(model.likelihood.noise, Known):
        return solution
    dof = max(row_count - float(solution.flexibility.edf), effect_count + 1)
    scale = solution.function.scale * np.sqrt(dof / (dof - effect_count))
    fitted = solution.model.replace(likelihood=Gaussian(Known(scale)))
    return solution.replace(function=solution.function._replace(scale=scale), model=fitted)


def _add_effects(
    function: GaussianFunction | SampledFunction, shift: float, root: np.ndarray, key: Array
) -> GaussianFunction | SampledFunction:
    if isinstance(function, GaussianFunction):
        return add_uncertainty(function, shift, root)
    white = np.asarray(jax.random.normal(key, (function.stored_draw_count, root.shape[-1])))
    deviations = function.centered_draws + np.tensordot(white, root, (1, -1))
    return SampledFunction.of(function.basis, deviations, function.coefficients + shift)


def _estimate_effects(
    problem: Problem,
    likelihood: PointwiseLikelihood,
    coefficients: Array | np.ndarray,
    covariates: np.ndarray,
    mean: np.ndarray,
) -> Effects:
    """Take one step of Fisher scoring from the effects `mean`, which the offsets include."""
    basis, (_, moments) = problem.basis, problem.expand(likelihood, coefficients)
    chunks = iterate_padded_chunks(get_rows_per_chunk(basis), covariates, *problem.data)
    sums = sum_chunks(
        lambda chunk: _sum_covariates(basis, likelihood, coefficients, *chunk), chunks
    )
    return Effects(*jax.device_get(_solve_effects(basis, moments, sums, mean)))


@jax.jit
def _sum_covariates(
    basis: TensorBasis,
    likelihood: PointwiseLikelihood,
    coefficients: Array,
    covariates: Array,
    *columns: Array,
) -> _CovariateSums:
    data = Data(*columns)
    weights, weighted_y = compute_working_rows(
        likelihood, compute_predictor(basis, coefficients, data), data
    )
    weighted = weights[None, :] * covariates.T
    cross = jnp.moveaxis(jax.lax.map(lambda row: project_rows(basis, data.x, row), weighted), 0, -1)
    return _CovariateSums(cross, matmul(weighted, covariates), matmul(weighted_y, covariates))


@jax.jit
def _solve_effects(
    basis: TensorBasis, moments: Moments, sums: _CovariateSums, mean: Array
) -> tuple[Array, Array, Array]:
    data, count = statistics(basis, moments), len(mean)
    prior = DifferencePrior(ridge=1e-3, smoothing=initialize_smoothing(basis.ndim, data.rows))
    precision = prior.on(basis, mean.dtype).precision * moments.total_weight / data.rows

    def factorize(penalty: Array) -> banded.CholeskyFactor:
        return banded.cholesky(banded.add(data.gram, penalty * precision))

    def compute_edf(penalty: Array) -> Array:
        return banded.compute_product_trace(factorize(penalty).compute_inverse_band(), data.gram)

    edfs = jax.lax.map(compute_edf, _PENALTY_FACTORS)
    is_allowed = (edfs < (data.rows - count) / _MIN_ROWS_PER_EDF).at[-1].set(True)
    factor = factorize(jnp.asarray(_PENALTY_FACTORS)[is_allowed.argmax()])

    # Eliminating the surface leaves a Schur complement for the effects.
    cross = sums.cross.reshape(basis.size, count)
    projected_covariates = jax.vmap(factor.solve, 1, 1)(cross)
    gram = sums.gram - matmul(cross.T, projected_covariates)
    score = sums.projection - matmul(data.projection.ravel(), projected_covariates)
    step = Conditional.from_dense(
        gram, score - _PRIOR_PRECISION * mean, jnp.full(count, _PRIOR_PRECISION)
    )
    surface_root = -matmul(projected_covariates, step.dense_root).reshape(sums.cross.shape)
    return mean + step.mean, step.dense_root, surface_root
