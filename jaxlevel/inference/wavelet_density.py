"""The exponentiated wavelet series of section 3.3 of Li and Ghosal, by preconditioned NUTS."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from jaxlevel.bases import TensorBasis, multiresolution
from jaxlevel.inference import nuts, roots
from jaxlevel.inference.chains import DRAW_COUNT
from jaxlevel.inference.conditioning import Conditional
from jaxlevel.inference.density import normalize_draws
from jaxlevel.inference.flexibility import Flexibility
from jaxlevel.inference.hyperparameters import Values, find_hyperparameter_mode, get_medians
from jaxlevel.inference.solver import Solution, Solver
from jaxlevel.linalg import gram
from jaxlevel.linalg.banded import CholeskyFactor
from jaxlevel.linalg.optimize import NewtonPoint, maximize
from jaxlevel.linalg.tensor import apply_per_axis
from jaxlevel.models.density import Density
from jaxlevel.models.model import Model
from jaxlevel.models.series import WaveletPrior
from jaxlevel.parallel.chunks import get_chunk_size, iterate_padded_chunks, sum_chunks

_MAX_ROUNDS = 40
_build_matrices = jax.jit(TensorBasis.build_matrices)

# The auxiliary values are the factor of the curvature, and the diagonal of the hat matrix.
type _Mode = NewtonPoint[tuple[CholeskyFactor, Array]]


class WaveletDensity(Solver[np.ndarray]):
    """Free hyperparameters maximize the Laplace evidence of the prior with Gaussian tails."""

    key: Array

    def solve(self, model: Model[WaveletPrior, Density], data: np.ndarray) -> Solution:
        basis, rule = model.basis, model.likelihood.build_quadrature(model.basis)
        medians = get_medians(model.prior.get_free_hyperpriors(basis.ndim))
        problem = build_problem(
            model.replace(prior=model.prior.replace(tails="gaussian", **medians)), data
        )
        white = np.zeros(basis.size)
        for _ in range(_MAX_ROUNDS):
            mode = problem.find_mode(white, max_steps=1)
            problem, white, change = _update_hyperparameters(problem, model.prior, mode)
            if max(mode.predicted_gain, change) < 0.01:
                break
        problem = problem._replace(prior=problem.prior.replace(tails=model.prior.tails))
        mode = problem.find_mode(white, max_steps=_MAX_ROUNDS)
        factor, hat = mode.auxiliary
        draws, report = nuts.sample(
            self.key, whiten_posterior(problem, mode.position, factor), basis.size, DRAW_COUNT
        )
        function = normalize_draws(basis, rule, center := draws.mean(axis=0), draws - center)
        return Solution(
            function,
            model.replace(prior=problem.prior),
            Flexibility.from_diagonal(hat),
            sampler=report,
        )


class Problem(NamedTuple):
    """The unknowns are standard normal a priori, one for each wavelet."""

    basis: TensorBasis
    prior: WaveletPrior
    matrices: list[Array]  # the basis at the quadrature's nodes
    weights: np.ndarray  # of those nodes
    point_count: float
    sums: Array  # of each scaling function over the points

    def compute_terms(self, white: Array) -> Array:
        return self.prior.build_transform(self.basis)(white).reshape(self.basis.shape)

    def compute_coefficients(self, white: Array) -> Array:
        return self.prior.synthesize(self.basis, self.compute_terms(white))

    def compute_expectations(self, white: Array) -> tuple[Array, Array]:
        """Return the probability at each node, and the expectation of each scaling function."""
        log_density = apply_per_axis(self.matrices, self.compute_coefficients(white))
        masses = self.weights * jnp.exp(log_density - logsumexp(log_density, b=self.weights))
        return masses, apply_per_axis([matrix.T for matrix in self.matrices], masses)

    def compute_log_posterior(self, white: Array) -> Array:
        coefficients = self.compute_coefficients(white)
        log_integral = logsumexp(apply_per_axis(self.matrices, coefficients), b=self.weights)
        log_likelihood = jnp.vdot(self.sums, coefficients) - self.point_count * log_integral
        return log_likelihood - jnp.vdot(white, white) / 2

    def find_mode(self, start: Array | np.ndarray, *, max_steps: int) -> _Mode:
        return maximize(
            lambda white: jax.device_get(_expand(self, white)), start, max_steps=max_steps
        )


class WhitenedPosterior(NamedTuple):
    """The posterior about its mode. The integral is of what remains after its linear term, for
    which float32 is enough at any n."""

    problem: Problem
    mode: Array
    root: roots.Root
    center: Array  # the coefficients at the mode
    masses: Array  # of the nodes, under the density there
    means: Array  # of the scaling functions, under the same

    def transform(self, white: Array) -> Array:
        return self.problem.compute_coefficients(self.mode + roots.multiply(self.root, white))

    def compute_potential(self, white: Array) -> Array:
        problem, position = self.problem, self.mode + roots.multiply(self.root, white)
        change = problem.compute_coefficients(position) - self.center
        linear = jnp.vdot(self.means, change)
        rest = apply_per_axis(problem.matrices, change.astype(jnp.float32)) - jnp.float32(linear)
        log_integral = linear + jnp.log1p(jnp.sum(self.masses * (jnp.expm1(rest) - rest)))
        log_likelihood = jnp.vdot(problem.sums, change) - problem.point_count * log_integral
        return jnp.vdot(position, position) / 2 - log_likelihood


def build_problem(model: Model[WaveletPrior, Density], x: np.ndarray) -> Problem:
    basis, rule = model.basis, model.likelihood.build_quadrature(model.basis)
    chunks = iterate_padded_chunks(
        get_chunk_size(64**basis.ndim // 16, max_size=2**14), x, np.ones(len(x))
    )
    sums = sum_chunks(lambda chunk: _sum_basis(basis, *chunk), chunks)
    return Problem(
        basis, model.prior, _build_matrices(basis, rule.grid), rule.weights, float(len(x)), sums
    )


@jax.jit
def whiten_posterior(problem: Problem, mode: Array, factor: CholeskyFactor) -> WhitenedPosterior:
    center, (masses, means) = problem.compute_coefficients(mode), problem.compute_expectations(mode)
    return WhitenedPosterior(
        problem, mode, roots.build_root(factor), center, masses.astype(jnp.float32), means
    )


@jax.jit
def _expand(problem: Problem, white: Array) -> _Mode:
    """Expand the log posterior with the Gauss-Newton matrix."""
    basis, (masses, means) = problem.basis, problem.compute_expectations(white)
    products = [gram.compute_outer_products(matrix, matrix, None) for matrix in problem.matrices]
    second_moments = gram.compute_weighted_sum(products, masses).transpose(0, 2, 1, 3)
    covariance = second_moments.reshape(basis.size, -1) - jnp.outer(means, means)
    _, slopes = jax.jvp(problem.compute_terms, [white], [jnp.ones_like(white)])

    def pull_back(columns: Array) -> Array:
        terms = multiresolution.analyze(basis, columns.reshape(*basis.shape, -1))
        return (slopes[..., None] * terms).reshape(columns.shape).T

    value, gradient = jax.value_and_grad(problem.compute_log_posterior)(white)
    curvature = problem.point_count * pull_back(pull_back(covariance))
    step = Conditional.from_dense(curvature, gradient, jnp.ones_like(white))
    hat = 1 - jnp.sum(step.dense_root**2, axis=1).reshape(basis.shape)
    return NewtonPoint(
        white, value, step.mean, jnp.vdot(step.mean, gradient) / 2, (step.factor, hat)
    )


@jax.jit
def _update_hyperparameters(
    problem: Problem, given: WaveletPrior, mode: _Mode
) -> tuple[Problem, Array, Array]:
    """Apply MacKay's update, whose fixed point maximizes the evidence.

    Also return the position of the same function, and the largest change in a log s.d.
    """
    basis, terms, (_, hat) = problem.basis, problem.compute_terms(mode.position), mode.auxiliary

    def compute_surrogate(values: Values) -> Array:
        variances = given.replace(**values).compute_variances(basis)
        return -jnp.sum(hat * jnp.log(variances) + terms**2 / variances) / 2

    values, _ = find_hyperparameter_mode(given.get_free_hyperpriors(basis.ndim), compute_surrogate)
    prior = problem.prior.replace(**values)
    ratio = jnp.sqrt(
        problem.prior.compute_variances(basis) / prior.compute_variances(basis)
    ).ravel()
    return problem._replace(prior=prior), mode.position * ratio, jnp.abs(jnp.log(ratio)).max()


@jax.jit
def _sum_basis(basis: TensorBasis, x: Array, weights: Array) -> Array:
    index, values = basis.evaluate_local(x)
    return jnp.zeros(basis.size).at[index].add(weights[:, None] * values).reshape(basis.shape)
