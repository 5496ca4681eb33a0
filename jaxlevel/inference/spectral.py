"""A trigonometric series through noisy pixels: conjugate, one coefficient at a time."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.sparse.linalg import cg

from jaxlevel.bases import TensorBasis, Trigonometric
from jaxlevel.inference.flexibility import Flexibility
from jaxlevel.inference.hyperparameters import Values, find_hyperparameter_mode
from jaxlevel.inference.solver import Solution, Solver
from jaxlevel.linalg.tensor import apply_per_axis, map_per_axis
from jaxlevel.models.data import Image
from jaxlevel.models.likelihoods import Gaussian
from jaxlevel.models.model import Model
from jaxlevel.models.noise import Known, LogNormalNoise
from jaxlevel.models.series import MaternPrior, SpectralPrior, TrigonometricPrior, widen_constant
from jaxlevel.posterior import IndependentFunction

type _Model = Model[SpectralPrior, Gaussian]
type _Solution = Solution[IndependentFunction]

_MIN_NOISE_SD = 1e-6
_BAND_RATIO = 1.04  # harmonics this close share one term of the evidence
_MAX_PHASE_PER_STEP = 0.45  # how far a typical posterior draw may turn between nodes of a grid
_IMPUTATION_COUNT = 12


class Spectral(Solver[Image]):
    """The free hyperparameters, and any unknown noise level, go to their posterior mode.

    Missing cells are handled by stochastic EM. The mean is then exact for the hyperparameters
    found, but the function's variances are not: `sample_deviations` draws about that mean.
    """

    key: Array

    def solve(self, model: _Model, data: Image) -> _Solution:
        if data.observed is None:
            return _solve_complete(model, data.values)
        values = data.values
        for index in range(_IMPUTATION_COUNT):
            solution = _solve_complete(model, values)
            mean, values, solved = _impute(jax.random.fold_in(self.key, index), solution, data)
        function = solution.function._replace(coefficients=mean, term_mean=mean)
        return solution.replace(function=function, converged=solution.converged & solved)


def build_basis(shape: tuple[int, ...], prior: SpectralPrior) -> TensorBasis:
    periodic = isinstance(prior, TrigonometricPrior) and prior.periodic
    return TensorBasis.of(
        *(Trigonometric(n, "periodic" if periodic else "mirrored") for n in shape)
    )


def set_oversampling(function: IndependentFunction, max_nodes: int) -> IndependentFunction:
    """Give the function a basis that requests as fine a grid as its draws need."""
    variances, basis = np.asarray(function.term_sd) ** 2, function.basis
    max_steps = max(int((max_nodes / basis.size) ** (1 / basis.ndim)), 1)
    axes = []
    for index, axis in enumerate(basis.sinusoids):
        power = variances.sum(axis=tuple(np.delete(range(basis.ndim), index)))
        phase = math.sqrt(np.average(axis.frequencies**2, weights=power)) / axis.cells
        steps = min(math.ceil(phase / _MAX_PHASE_PER_STEP), max_steps)
        axes.append(dataclasses.replace(axis, oversampling=steps))
    return function._replace(basis=TensorBasis.of(*axes))


@jax.jit
def sample_deviations(key: Array, solution: _Solution, observed: Array, indices: Array) -> Array:
    """Draw about the mean, by solving for a right-hand side whose covariance is the precision."""
    gain = _compute_gain(solution)

    def sample_one(index: Array) -> Array:
        terms, pixels = jax.random.normal(jax.random.fold_in(key, index), (2, *observed.shape))
        noise = jnp.sqrt(observed.size * gain) * _transform(solution.model.basis, observed * pixels)
        return _solve_masked(
            solution, observed, jnp.sqrt((1 - gain).clip(0)) * terms + noise, 1e-3
        )[0]

    return jnp.moveaxis(jax.lax.map(sample_one, indices), 0, -1)


@jax.jit
def _solve_complete(model: _Model, image: Array) -> _Solution:
    basis, noise = model.basis, model.likelihood.noise
    terms, harmonics = _transform(basis, image), [axis.harmonics for axis in basis.sinusoids]
    bands = list(map(_group_harmonics, harmonics))
    power = apply_per_axis(bands, terms**2)
    counts = functools.reduce(np.multiply.outer, [band.sum(axis=1) for band in bands])
    centers = [band @ j / band.sum(axis=1) for band, j in zip(bands, harmonics, strict=True)]

    def substitute(values: Values) -> tuple[SpectralPrior, Array]:
        own = {name: value for name, value in values.items() if name != "sigma"}
        sigma = values["sigma"] + _MIN_NOISE_SD if "sigma" in values else noise.sample_sigma()
        return model.prior.replace(**own), sigma

    def compute_log_evidence(values: Values) -> Array:
        prior, sigma = substitute(values)
        total = widen_constant(prior.compute_spectrum(centers)) + sigma**2 / image.size
        return -jnp.sum(counts * jnp.log(total) + power / total) / 2

    free = model.prior.get_free_hyperpriors(image.ndim)
    if isinstance(noise, LogNormalNoise):
        free["sigma"] = noise.build_distribution()
    values, converged = find_hyperparameter_mode(free, compute_log_evidence)
    prior, sigma = substitute(values)
    if isinstance(prior, MaternPrior):
        # What varies faster than the cells is unknown between them, however little noise there is.
        sigma = jnp.maximum(sigma, jnp.sqrt(2 * _sum_unresolved_variance(prior, image.shape)))
    variances = prior.compute_variances(basis)
    hat = variances / (variances + sigma**2 / image.size)
    function = IndependentFunction.of(basis, hat * terms, sigma * jnp.sqrt(hat / image.size))
    fitted = Model(basis, prior, Gaussian(Known(sigma)))
    return Solution(function, fitted, Flexibility.from_diagonal(hat), converged)


@jax.jit
def _impute(key: Array, solution: _Solution, data: Image) -> tuple[Array, Array, Array]:
    """Return the posterior mean, the image with a draw in its missing cells, and a solver flag."""
    basis, sigma, (image, observed) = solution.model.basis, solution.model.likelihood.noise_sd, data
    weighted = (
        solution.function.term_sd * image.size / sigma**2 * _transform(basis, observed * image)
    )
    mean, solved = _solve_masked(solution, observed, weighted, 1e-9)
    draw_key, noise_key = jax.random.split(key)
    draw = mean + sample_deviations(draw_key, solution, observed, jnp.zeros(1, int))[..., 0]
    noise = sigma * jax.random.normal(noise_key, image.shape)
    return mean, jnp.where(observed, image, basis.evaluate_nodes(draw, image.shape) + noise), solved


def _solve_masked(
    solution: _Solution, observed: Array, vector: Array, tolerance: float
) -> tuple[Array, Array]:
    """Run conjugate gradients, in units of the s.d. that each term has with no cell missing."""
    basis, root = solution.model.basis, jnp.sqrt(_compute_gain(solution))

    def apply_precision(white: Array) -> Array:
        pixels = basis.evaluate_nodes(root * white, observed.shape)
        return white - root * _transform(basis, ~observed * pixels)

    white, _ = cg(apply_precision, vector, tol=tolerance, maxiter=2000)
    return solution.function.term_sd * white, jnp.abs(apply_precision(white) - vector).max() < 0.01


def _compute_gain(solution: _Solution) -> Array:
    """Return the fraction of each term's precision that a complete image would supply."""
    return (
        solution.function.term_sd / solution.model.likelihood.noise_sd
    ) ** 2 * solution.model.basis.size


def _sum_unresolved_variance(prior: SpectralPrior, shape: tuple[int, ...]) -> Array:
    """Sum the prior's variance in harmonics up to 16 times as fine as the cells resolve."""
    edges = [
        np.unique(np.r_[0, np.geomspace(1, n, 24).round(), n * np.geomspace(1, 16, 17)])
        for n in shape
    ]
    counts = functools.reduce(np.multiply.outer, map(np.diff, edges))
    resolved = functools.reduce(
        np.logical_and.outer, [e[1:] <= n for e, n in zip(edges, shape, strict=True)]
    )
    return jnp.sum(
        counts * ~resolved * prior.compute_spectrum([(e[1:] + e[:-1] - 1) / 2 for e in edges])
    )


def _transform(basis: TensorBasis, image: Array) -> Array:
    return map_per_axis([axis.transform_pixels for axis in basis.sinusoids], image)


def _group_harmonics(harmonics: np.ndarray) -> np.ndarray:
    """Return the indicator [band, term] of the terms in each narrow band of harmonics."""
    band = np.floor(np.log1p(harmonics) / np.log(_BAND_RATIO))
    return (np.unique(band)[:, None] == band).astype(float)
