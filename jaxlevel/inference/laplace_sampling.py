"""The Laplace solver, which checks its approximation and runs NUTS where that is poor."""

import functools
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases import TensorBasis
from jaxlevel.inference import nuts, roots
from jaxlevel.inference.chains import DRAW_COUNT
from jaxlevel.inference.laplace import Approximation, LaplaceSolution, fit_laplace
from jaxlevel.inference.mode import Mode, Problem, compute_predictor
from jaxlevel.inference.resolution import BasisCandidates
from jaxlevel.inference.solver import Solution, Solver
from jaxlevel.inference.statistics import get_rows_per_chunk, project_rows, statistics
from jaxlevel.linalg import banded
from jaxlevel.linalg.tensor import apply_per_axis, matmul
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import PointwiseLikelihood, Poisson
from jaxlevel.models.model import Model
from jaxlevel.models.priors import DifferencePrior
from jaxlevel.parallel.chunks import map_rows, sum_chunks
from jaxlevel.posterior import GaussianFunction, SampledFunction

type Inference = Literal["auto", "laplace", "nuts"]

_MAX_SKEW = 0.6  # in standard deviations, between the mode and the mean
_HERMITE_NODE_COUNT = 9


class Laplace(Solver[Data]):
    """A `DifferencePrior` under a non-Gaussian likelihood, at its most probable smoothing."""

    candidates: BasisCandidates
    key: Array
    inference: Inference = "auto"

    def solve(
        self, model: Model[DifferencePrior, PointwiseLikelihood], data: Data
    ) -> LaplaceSolution:
        build_problem = functools.partial(Problem, data=data)
        return fit_laplace(
            build_problem, len(data.y), self.candidates, model.prior, model.likelihood
        )

    def refine(self, solution: LaplaceSolution) -> Solution:
        function, approximation = solution.function, solution.approximation
        if self.inference != "nuts":
            shift, skew = _estimate_mean_shift(approximation, function)
            if skew < _MAX_SKEW:
                return solution.replace(
                    function=function._replace(coefficients=function.coefficients + shift)
                )
            if self.inference == "laplace":
                return solution
        target = whiten_posterior(approximation)
        deviations, report = nuts.sample(self.key, target, function.basis.size, DRAW_COUNT)
        sampled = SampledFunction.of(function.basis, deviations, function.coefficients)
        return solution.replace(function=sampled, sampler=report)


def _estimate_mean_shift(
    approximation: Approximation, function: GaussianFunction
) -> tuple[Array, float]:
    """Return the posterior mean less the mode, and its maximum at a row in standard deviations.

    The posterior averages the gradient of its own logarithm to zero. One Newton step on the
    approximation's average of that gradient therefore estimates the error of its mean.
    """
    problem = approximation.problem
    kernel = functools.partial(_solve_mean_shift, approximation.likelihood, function)
    shift = sum_chunks(kernel, problem.iterate_chunks())
    standardize = functools.partial(_standardize, function._replace(coefficients=shift))
    return shift, map_rows(standardize, get_rows_per_chunk(problem.basis), problem.data.x).max()


class WhitenedPosterior(NamedTuple):
    """The posterior in coordinates in which Laplace's approximation is standard normal.

    The remainder of the log likelihood is small, and so is accurate at any n.
    """

    basis: TensorBasis
    likelihood: PointwiseLikelihood
    data: Data
    design: list[Array] | tuple[Array, Array]  # a matrix for each axis of a grid, or sparse rows
    root: roots.Root  # of the covariance
    gradient: Array  # of the log posterior at the origin, which is nearly zero
    eta: Array
    log_kernel: Array
    score: Array
    information: Array

    def transform(self, white: Array) -> Array:
        """Return the coefficients less the mode."""
        return roots.multiply(self.root, white).reshape(self.basis.shape)

    def compute_potential(self, white: Array) -> Array:
        coefficients = self.transform(white)
        if isinstance(self.design, list):
            change = apply_per_axis(self.design, coefficients).ravel()
        else:
            change = jnp.sum(self.design[1] * coefficients.ravel()[self.design[0]], axis=1)
        if isinstance(
            self.likelihood, Poisson
        ):  # the same as below, without cancellation in float32
            higher_orders = change + change**2 / 2 - jnp.expm1(change)
            remainder = self.information.astype(change.dtype) * higher_orders
        else:
            moved = self.likelihood.compute_log_kernel(
                self.eta + change, self.data.y, self.data.size
            )
            remainder = (
                moved - self.log_kernel - change * (self.score - self.information * change / 2)
            )
        return jnp.vdot(white, white / 2 - self.gradient) - remainder.sum().astype(white.dtype)


def whiten_posterior(
    approximation: Approximation, grid: list[np.ndarray] | None = None
) -> WhitenedPosterior:
    """`grid` has the axes of the data, if they are the nodes of one."""
    (basis, data, _), likelihood, precision, mode, _ = approximation
    if grid is None:  # two lengths to each doubling, so that most new n compile nothing
        size = 1 << (len(data.y) - 1).bit_length()
        (data,) = data.iterate_chunks(size * 3 // 4 if len(data.y) <= size * 3 // 4 else size)
    return _whiten(basis, data, likelihood, precision, mode, grid)


@jax.jit
def _whiten(
    basis: TensorBasis,
    data: Data,
    likelihood: PointwiseLikelihood,
    precision: Array,
    mode: Mode,
    grid: list[Array] | None,
) -> WhitenedPosterior:
    moments, factor = mode.auxiliary
    curvature = banded.add(statistics(basis, moments).gram, precision)
    gradient = factor.solve_lower(
        banded.matvec(curvature, mode.step).reshape(len(curvature), -1, 1)
    )
    design = basis.evaluate_local(data.x) if grid is None else basis.build_matrices(grid)
    design = jax.tree.map(
        lambda a: a.astype(jnp.float32) if a.dtype == gradient.dtype else a, design
    )
    eta = compute_predictor(basis, mode.position, data)
    return WhitenedPosterior(
        *(basis, likelihood, data, design, roots.build_root(factor), gradient.ravel(), eta),
        likelihood.compute_log_kernel(eta, data.y, data.size),
        likelihood.compute_score(eta, data.y, data.size),
        likelihood.compute_information(eta, data.size),
    )


@jax.jit
def _solve_mean_shift(
    likelihood: PointwiseLikelihood, function: GaussianFunction, data: Data
) -> Array:
    nodes, weights = np.polynomial.hermite_e.hermegauss(_HERMITE_NODE_COUNT)
    eta, sd = compute_predictor(function.basis, function.coefficients, data), function.sd(data.x)
    compute_score = functools.partial(likelihood.compute_score, y=data.y, size=data.size)
    scores = jax.vmap(lambda node: compute_score(eta + node * sd))(nodes)
    excess = jnp.where(
        data.size > 0, matmul(weights / weights.sum(), scores) - compute_score(eta), 0
    )
    return function.factor.solve(project_rows(function.basis, data.x, excess))


@jax.jit
def _standardize(function: GaussianFunction, points: Array) -> Array:
    return jnp.abs(function.mean(points)) / function.sd(points)
