"""The sequence model y_i = kappa_i theta_i + noise / sqrt(n), by empirical or full Bayes."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.inference.chains import DRAW_COUNT
from jaxlevel.inference.flexibility import Flexibility
from jaxlevel.inference.solver import Solution, Solver
from jaxlevel.linalg.tensor import matmul
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import Diagonal
from jaxlevel.models.model import Model
from jaxlevel.models.series import SequencePrior
from jaxlevel.posterior import IndependentFunction, RandomFunction, SampledFunction

_GRID_SIZE = 129  # values of the hyperparameter, on each of the nested grids
_MAX_LOG_POSTERIOR_DROP = 15.0
_EXACT_TERM_COUNT = 256  # in a distance; the many small terms after them sum to a normal variable


class Mixture(NamedTuple):
    """The posterior: for each of some values of the hyperparameter, independent normal terms."""

    values: Array
    weights: Array
    means: Array  # (values, terms)
    variances: Array
    tail_variances: Array  # the total of all the terms after those

    @property
    def mean(self) -> Array:
        return matmul(self.weights, self.means)

    def find_mode(self) -> float:
        """Return the hyperparameter whose logarithm is most probable, from a parabola through the
        best three values. The evidence alone often peaks at infinite smoothness."""
        best = int(np.argmax(self.weights))
        if best in (0, len(self.weights) - 1):
            return float(self.values[best])
        before, peak, after = np.log(self.weights[best - 1 : best + 2])
        steps = (before - after) / (before - 2 * peak + after) / 2
        return float(self.values[best] * (self.values[best + 1] / self.values[best]) ** steps)


class SequenceSolution(Solution[RandomFunction]):
    mixture: Mixture = dataclasses.field(kw_only=True)


class GridIntegration(Solver[Data]):
    """A free hyperparameter is integrated out on a grid or, if `empirical`, fixed at its mode."""

    key: Array
    empirical: bool

    def solve(self, model: Model[SequencePrior, Diagonal], data: Data) -> SequenceSolution:
        mixture = jax.device_get(_compute_mixture(model, data))
        if self.empirical and model.prior.value is None:
            model = model.replace(prior=model.prior.replace(value=np.asarray(mixture.find_mode())))
            mixture = jax.device_get(_compute_mixture(model, data))
        function: RandomFunction
        if len(mixture.weights) == 1:
            function = IndependentFunction.of(
                model.basis, mixture.means[0], np.sqrt(mixture.variances[0])
            )
        else:
            function = SampledFunction.of(model.basis, sample_terms(self.key, mixture, DRAW_COUNT))
        hat = model.likelihood.estimate_information(data) * (mixture.weights @ mixture.variances)
        return SequenceSolution(function, model, Flexibility.from_diagonal(hat), mixture=mixture)


@functools.partial(jax.jit, static_argnames="draws")
def sample_terms(key: Array, mixture: Mixture, draws: int) -> Array:
    """Return posterior draws (draws, terms)."""
    value_key, term_key = jax.random.split(key)
    indices = jax.random.choice(value_key, len(mixture.weights), (draws,), p=mixture.weights)
    white = jax.random.normal(term_key, (draws, mixture.means.shape[1]))
    return mixture.means[indices] + jnp.sqrt(mixture.variances[indices]) * white


@functools.partial(jax.jit, static_argnames="draws")
def sample_distances(key: Array, mixture: Mixture, draws: int) -> Array:
    """Draw the L2 distance from the posterior mean, far more cheaply than the function itself."""
    offsets, tail_offsets = jnp.split(mixture.means - mixture.mean[None, :], [_EXACT_TERM_COUNT], 1)
    variances, tail_variances = jnp.split(mixture.variances, [_EXACT_TERM_COUNT], 1)
    tail_mean = jnp.sum(tail_offsets**2 + tail_variances, axis=1) + mixture.tail_variances
    tail_sd = jnp.sqrt(jnp.sum(2 * tail_variances * (tail_variances + 2 * tail_offsets**2), axis=1))
    sd = jnp.sqrt(variances)

    def sample_one(key: Array) -> Array:
        value_key, term_key = jax.random.split(key)
        index = jax.random.choice(value_key, len(sd), p=mixture.weights)
        white = jax.random.normal(term_key, (_EXACT_TERM_COUNT + 1,), jnp.float32).astype(sd.dtype)
        squares = jnp.sum((offsets[index] + sd[index] * white[1:]) ** 2)
        return jnp.sqrt(squares + tail_mean[index] + tail_sd[index] * white[0])

    return jax.lax.map(sample_one, jax.random.split(key, draws), batch_size=1000)


@jax.jit
def _compute_mixture(model: Model[SequencePrior, Diagonal], data: Data) -> Mixture:
    basis, (kappa, y, n, _) = model.basis, data

    def compute_log_evidence(value: Array) -> Array:
        total = kappa**2 * model.prior.replace(value=value).compute_variances(basis) + 1 / n
        return -jnp.sum(jnp.log(total) + y**2 / total) / 2

    def condition(value: Array) -> tuple[Array, Array, Array]:
        prior = model.prior.replace(value=value)
        variances = prior.compute_variances(basis)
        variances /= 1 + n * kappa**2 * variances
        return variances * n * kappa * y, variances, prior.compute_tail_variance(basis)

    if model.prior.value is not None:
        values, weights = jnp.reshape(model.prior.value, 1), jnp.ones(1)
    else:
        hyperprior, bounds = (
            model.prior.build_hyperpriors(1)["value"],
            (jnp.array(-4.0), jnp.array(4.0)),
        )
        for _ in range(3):  # each grid spans the part of the last that had posterior mass
            white = jnp.linspace(*bounds, _GRID_SIZE)
            values = jnp.exp(hyperprior.loc + hyperprior.scale * white)
            scores = jax.vmap(compute_log_evidence)(values) - white**2 / 2
            kept, step = scores >= scores.max() - _MAX_LOG_POSTERIOR_DROP, white[1] - white[0]
            bounds = (
                white.min(where=kept, initial=4) - step,
                white.max(where=kept, initial=-4) + step,
            )
        weights = jax.nn.softmax(scores)
    return Mixture(values, weights, *jax.vmap(condition)(values))
