"""Regression on wavelets with the spike-and-slab prior, by Gibbs sampling."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlevel.bases import TensorBasis, multiresolution
from jaxlevel.inference.chains import BLOCK_LENGTH, CHAIN_COUNT, DRAW_COUNT, Convergence, run_chains
from jaxlevel.inference.conditioning import Conditional
from jaxlevel.inference.solver import Solution, Solver
from jaxlevel.inference.spike_slab import (
    SpikeSlabModel,
    build_solution,
    condition_slab,
    sum_by_level,
)
from jaxlevel.inference.statistics import Statistics
from jaxlevel.linalg.tensor import matmul
from jaxlevel.models.data import Data
from jaxlevel.parallel.chunks import get_chunk_size
from jaxlevel.posterior import SampledFunction

_WARMUP = 200


class _Chain(NamedTuple):
    terms: Array
    probabilities: Array  # of inclusion, at each level
    slab_variances: Array
    noise_variance: Array


class _State(NamedTuple):
    key: Array
    chains: _Chain
    sweeps_per_block_update: ArrayLike


class Gibbs(Solver[Data]):
    key: Array
    draws: int = DRAW_COUNT

    def solve(self, model: SpikeSlabModel, data: Data) -> Solution:
        model = model.replace(prior=model.prior.bind_rows(len(data.y)))
        statistics, history = _accumulate_statistics(model.basis, data), list[_Chain]()

        def advance(state: _State, _: bool) -> tuple[_State, Array, int]:
            state, coefficients = _advance_block(model, statistics, state)
            history.append(state.chains)
            return state, coefficients, 0

        def retune(state: _State, _: Convergence) -> _State:
            return state._replace(sweeps_per_block_update=np.int32(5))

        start = _State(self.key, _initialize_chains(model, statistics), np.int32(BLOCK_LENGTH))
        draws, report = run_chains(
            "Gibbs", advance, start, warmup=_WARMUP, draws=self.draws, retune=retune
        )
        recent = jax.tree.map(lambda *parts: np.concatenate(parts), *history[len(history) // 2 :])
        function = SampledFunction.of(model.basis, draws)
        return _summarize(model, statistics, recent).replace(function=function, sampler=report)


def _accumulate_statistics(basis: TensorBasis, data: Data) -> Statistics:
    """Return the statistics in wavelet terms, with a dense Gram matrix."""
    sums = np.zeros((basis.size, basis.size)), np.zeros(basis.size)
    for chunk in data.iterate_chunks(get_chunk_size(math.prod(basis.widths) ** 2 // 4)):
        sums = _add_chunk(basis, *sums, chunk)
    squares = np.einsum("i,i,i", data.size, data.y, data.y)
    gram, projection = _analyze_sums(basis, *sums)
    return Statistics(jnp.asarray(float(len(data.y))), gram, projection, squares)


def _sweep(key: Array, model: SpikeSlabModel, data: Statistics, chain: _Chain) -> _Chain:
    """Update each term in turn with its inclusion; then the variances and the probabilities."""
    levels, (spike_key, slab_key, gamma_key) = (
        multiresolution.get_levels(model.basis).ravel(),
        jax.random.split(key, 3),
    )

    def update(unexplained: Array, site: tuple[Array, ...]) -> tuple[Array, Array]:
        index, row, old, probability, slab_variance, uniform, normal = site
        weighted = (unexplained[index] + row[index] * old) / chain.noise_variance
        slab = condition_slab(
            probability, slab_variance, row[index] / chain.noise_variance, weighted
        )
        new = jnp.where(uniform < slab.inclusion, slab.mean + jnp.sqrt(slab.variance) * normal, 0)
        return unexplained - row * (new - old), new

    sites = (
        *(jnp.arange(len(levels)), data.gram, chain.terms),
        *(chain.probabilities[levels], chain.slab_variances[levels]),
        *(jax.random.uniform(spike_key, levels.shape), jax.random.normal(slab_key, levels.shape)),
    )
    unexplained, terms = jax.lax.scan(
        update, data.projection - matmul(data.gram, chain.terms), sites
    )

    counts, included = np.bincount(levels), sum_by_level(levels, (terms != 0).astype(terms.dtype))
    residual = (data.squares - jnp.vdot(terms, data.projection + unexplained)).clip(1e-12)
    scale, dof = model.likelihood.conjugate_noise.condition(data.rows, residual)
    shapes = jnp.r_[
        1 + included, 1 + counts - included, 1 + included / 2, 1 if dof is None else dof / 2
    ]
    gammas = jax.random.gamma(gamma_key, shapes)
    noise_variance = scale**2 * (1 if dof is None else dof / 2 / gammas[-1])
    if model.prior.weights == "theory":
        return chain._replace(terms=terms, noise_variance=noise_variance)
    present, absent, slab = gammas[:-1].reshape(3, -1)
    rates = model.prior.slab_rate + sum_by_level(levels, terms**2) / 2
    slab_variances = (rates / slab).at[0].set(model.prior.SLAB_VARIANCE)
    return _Chain(
        terms, (present / (present + absent)).at[0].set(1), slab_variances, noise_variance
    )


def _update_jointly(key: Array, basis: TensorBasis, data: Statistics, chain: _Chain) -> _Chain:
    """Redraw all included terms at once: single updates hardly move where data are lacking."""
    levels, included = multiresolution.get_levels(basis).ravel(), chain.terms != 0
    gram = jnp.where(included[:, None] & included[None, :], data.gram / chain.noise_variance, 0)
    projection = included * data.projection / chain.noise_variance
    conditional = Conditional.from_dense(gram, projection, 1 / chain.slab_variances[levels])
    terms = conditional.transform(jax.random.normal(key, included.shape))
    return chain._replace(terms=jnp.where(included, terms, 0))


@jax.jit
def _advance_block(model: SpikeSlabModel, data: Statistics, state: _State) -> tuple[_State, Array]:
    def step(chains: _Chain, inputs: tuple[Array, Array]) -> tuple[_Chain, Array]:
        index, (joint_keys, sweep_keys) = inputs

        def update_all(chains: _Chain) -> _Chain:
            # Sequentially: a batch of factorizations takes four times the memory.
            return jax.lax.map(
                lambda pair: _update_jointly(pair[0], basis, data, pair[1]), (joint_keys, chains)
            )

        is_due = index % state.sweeps_per_block_update == 0
        chains = jax.lax.cond(is_due, update_all, lambda chains: chains, chains)
        chains = jax.vmap(_sweep, (0, None, None, 0))(sweep_keys, model, data, chains)
        return chains, chains.terms

    basis, (key, block_key) = model.basis, jax.random.split(state.key)
    keys = jax.random.split(block_key, (BLOCK_LENGTH, 2, CHAIN_COUNT))
    chains, terms = jax.lax.scan(
        step, state.chains, (jnp.arange(BLOCK_LENGTH, dtype=jnp.int32), keys)
    )
    columns = multiresolution.synthesize(
        basis, terms.reshape(-1, basis.size).T.reshape(*basis.shape, -1)
    )
    coefficients = jnp.moveaxis(columns, -1, 0).reshape(BLOCK_LENGTH, CHAIN_COUNT, *basis.shape)
    return state._replace(key=key, chains=chains), coefficients


@jax.jit
def _initialize_chains(model: SpikeSlabModel, data: Statistics) -> _Chain:
    """Chain c starts with the first c levels of detail included, and all of y taken for noise."""
    levels = multiresolution.get_levels(model.basis)
    probabilities = jnp.asarray(model.prior.compute_theory_probabilities(levels))
    variances = jnp.full_like(probabilities, model.prior.SLAB_VARIANCE)
    if model.prior.weights == "data":
        variances = variances.at[1:].set(10 / data.rows)
    sigma, _ = model.likelihood.conjugate_noise.condition(data.rows, data.squares)
    included = jnp.asarray(np.arange(CHAIN_COUNT)[:, None] >= levels.ravel(), variances.dtype)
    return jax.vmap(lambda terms: _Chain(terms, probabilities, variances, sigma**2))(included)


@jax.jit
def _summarize(model: SpikeSlabModel, data: Statistics, chains: _Chain) -> Solution:
    levels = multiresolution.get_levels(model.basis).ravel()
    signal = jnp.diagonal(data.gram)[None, :] * chains.slab_variances[:, levels]
    hat = jnp.mean((chains.terms != 0) * signal / (signal + chains.noise_variance[:, None]), axis=0)
    sigma = jnp.sqrt(chains.noise_variance.mean())
    return build_solution(model, None, sigma, hat.reshape(model.basis.shape))  # type: ignore[arg-type]


@jax.jit
def _add_chunk(
    basis: TensorBasis, gram: Array, projection: Array, data: Data
) -> tuple[Array, Array]:
    index, values = basis.evaluate_local(data.x)
    weighted = data.size[:, None] * values
    products = weighted[:, :, None] * values[:, None, :]
    gram = gram.at[index[:, :, None], index[:, None, :]].add(products)
    return gram, projection.at[index].add(weighted * data.y[:, None])


@jax.jit
def _analyze_sums(basis: TensorBasis, gram: Array, projection: Array) -> tuple[Array, Array]:
    def analyze(columns: Array) -> Array:
        return multiresolution.analyze(basis, columns.reshape(*basis.shape, -1)).reshape(
            columns.shape
        )

    return analyze(analyze(gram).T), analyze(projection)
