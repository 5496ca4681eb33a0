"""The spike-and-slab prior on wavelets. On a complete image its posterior is exact."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logit

from jaxlevel.bases import TensorBasis, multiresolution
from jaxlevel.inference.flexibility import Flexibility
from jaxlevel.inference.solver import Solution, Solver
from jaxlevel.linalg.tensor import apply_per_axis
from jaxlevel.models.data import Image
from jaxlevel.models.likelihoods import Gaussian
from jaxlevel.models.model import Model
from jaxlevel.models.noise import Known
from jaxlevel.models.series import SpikeSlabPrior
from jaxlevel.posterior import IndependentFunction, RandomFunction

type SpikeSlabModel = Model[SpikeSlabPrior, Gaussian]

_EM_STEP_COUNT = 60
_MAX_FINEST_INCLUSION = 0.25  # more suggests that the next level would matter too


class SlabPosterior(NamedTuple):
    """One coefficient is N(mean, variance) with probability `inclusion`, and otherwise zero."""

    inclusion: Array
    mean: Array
    variance: Array


class WaveletShrinkage(Solver[Image]):
    """The white-noise model, on the least-squares coefficients of evenly spaced pixels.

    Near the edges, pixels are not scaling coefficients, so they cannot be taken as such.
    """

    def solve(self, model: SpikeSlabModel, data: Image) -> Solution:
        return _solve_image(model, data.values)


def condition_slab(
    probability: Array, slab_variance: Array, precision: Array, weighted: Array
) -> SlabPosterior:
    """Condition on an observation of this precision; `weighted` is their product."""
    variance = 1 / (precision + 1 / slab_variance)
    log_bayes_factor = (jnp.log(variance / slab_variance) + variance * weighted**2) / 2
    inclusion = jax.nn.sigmoid(logit(probability) + log_bayes_factor)
    return SlabPosterior(inclusion, variance * weighted, variance)


def sum_by_level(levels: np.ndarray, values: Array) -> Array:
    return jax.ops.segment_sum(values.ravel(), levels.ravel(), int(levels.max()) + 1)


def build_solution(
    model: SpikeSlabModel, function: RandomFunction, sigma: Array, hat: Array
) -> Solution:
    """`hat` is the data's fraction of each term's precision, and zero where the term is absent."""
    is_finest = multiresolution.get_levels(model.basis) == multiresolution.get_depth(model.basis)
    limited = jnp.mean(hat, where=is_finest) > _MAX_FINEST_INCLUSION
    fitted = model.replace(likelihood=Gaussian(Known(sigma)))
    return Solution(function, fitted, Flexibility.from_diagonal(hat), basis_limited=limited)


@jax.jit
def _solve_image(model: SpikeSlabModel, image: Array) -> Solution:
    basis = model.basis
    matrices = basis.build_matrices([jnp.linspace(0, 1, count) for count in image.shape])
    duals = [jnp.linalg.solve(matrix.T @ matrix, matrix.T) for matrix in matrices]
    scaling = apply_per_axis(duals, image)
    squares = jnp.sum((image - apply_per_axis(matrices, scaling)) ** 2)
    dof = jnp.asarray(image.size - basis.size, image.dtype)
    sigma, _ = model.likelihood.conjugate_noise.condition(dof, squares + 1e-12 * dof)

    def sum_variance(variances: Array) -> Array:
        factors = [dual.T for dual in duals]
        return multiresolution.compute_variance(basis, variances, factors, apply_per_axis).sum()

    # Its gradient is each dual function's sum of squares, and so that coefficient's noise variance.
    precision = 1 / (sigma**2 * jax.grad(sum_variance)(scaling))
    slab = _fit_levels(basis, model.prior, multiresolution.analyze(basis, scaling), precision)
    function = IndependentFunction.of(basis, slab.mean, jnp.sqrt(slab.variance), slab.inclusion)
    return build_solution(model, function, sigma, slab.inclusion * slab.variance * precision)


def _fit_levels(
    basis: TensorBasis, prior: SpikeSlabPrior, terms: Array, precision: Array
) -> SlabPosterior:
    """Condition on independent noisy terms, with each level's hyperparameters fitted by EM."""
    levels = multiresolution.get_levels(basis)
    counts = np.bincount(levels.ravel())

    def condition(probabilities: Array, variances: Array) -> SlabPosterior:
        probabilities, variances = (
            probabilities.at[0].set(1),
            variances.at[0].set(prior.SLAB_VARIANCE),
        )
        return condition_slab(
            probabilities[levels], variances[levels], precision, precision * terms
        )

    def update(_: int, hyperparameters: tuple[Array, Array]) -> tuple[Array, Array]:
        slab = condition(*hyperparameters)
        included = sum_by_level(levels, slab.inclusion)
        power = sum_by_level(levels, slab.inclusion * (slab.mean**2 + slab.variance))
        # A slab narrower than the noise, or an empty one, would make the level exactly zero.
        noise = sum_by_level(levels, 1 / precision) / counts
        return (included + 1) / (counts + 2), jnp.maximum(power / included, noise)

    if prior.weights == "theory":
        probabilities = jnp.asarray(prior.compute_theory_probabilities(levels))
        return condition(probabilities, jnp.full(len(counts), prior.SLAB_VARIANCE))
    start = jnp.full(len(counts), 0.2), 5 * sum_by_level(levels, terms**2 + 1 / precision) / counts
    return condition(*jax.lax.fori_loop(0, _EM_STEP_COUNT, update, start))
