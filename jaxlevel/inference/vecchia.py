"""The posterior mode of a `Covariance`, under Vecchia's approximation to the likelihood.

The likelihood is a product of each site's density given its nearest predecessors. A fixed number of
those terms determines the few parameters well enough, so the search costs the same at any size.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from jaxlevel.inference.sites import Sites, find_predecessors
from jaxlevel.linalg.optimize import minimize
from jaxlevel.models.covariance import Covariance, compute_log_hyperprior, get_hyperprior_moments
from jaxlevel.parallel.chunks import is_cpu_backend

_NEIGHBOR_COUNT = 16
_MAX_TERMS = 4096
_CPU_CHUNK_SIZE = 64


def fit_covariance(sites: Sites) -> Covariance:
    site_count, ndim = sites.points.shape
    term_count = min(site_count, _MAX_TERMS)
    indices = np.linspace(0, site_count - 1, term_count).round().astype(int)
    groups = np.c_[find_predecessors(sites.points, indices, _NEIGHBOR_COUNT), indices]
    terms = sites.select(np.pad(groups, ((0, _MAX_TERMS - term_count), (0, 0)), constant_values=-1))
    return jax.device_get(_find_mode(terms, term_count, *get_hyperprior_moments(ndim, site_count)))


def evaluate_term(vector: Array, term: Sites) -> tuple[Array, Array]:
    """Return the negative log density of the last site given the others, and its gradient.

    The derivative by the covariance matrix has rank one, so the factorization needs no derivative.
    """

    def build_matrix(vector: Array) -> Array:
        covariance = Covariance.from_vector(vector, term.points.shape[1])
        return covariance.build_matrix(*map(jnp.asarray, (term.points, term.noise_variance)))

    matrix, pull_back = jax.vjp(build_matrix, vector)
    factor = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    white = solve_triangular(factor, term.values, lower=True)
    last, residual = jnp.zeros_like(white).at[-1].set(1), white[-1]
    columns = jnp.stack([last, white * (1 - last)], axis=1)
    contrast, dual = solve_triangular(factor, columns, lower=True, trans=1).T
    (gradient,) = pull_back(jnp.outer(contrast, (1 - residual**2) / 2 * contrast - residual * dual))
    return jnp.log(factor[-1, -1]) + residual**2 / 2, gradient


@jax.jit
def _find_mode(terms: Sites, term_count: Array, mean: Array, sd: Array) -> Covariance:
    """Only the first `term_count` terms are evaluated, so one program serves every size."""
    ndim, size = terms.points.shape[-1], _CPU_CHUNK_SIZE if is_cpu_backend() else _MAX_TERMS
    chunks = jax.tree.map(lambda leaf: leaf.reshape(-1, size, *leaf.shape[1:]), terms)

    def add_chunk(vector: Array, index: Array, total: tuple[Array, Array]) -> tuple[Array, Array]:
        chunk = jax.tree.map(lambda leaf: leaf[index], chunks)
        values, gradients = jax.vmap(evaluate_term, (None, 0))(vector, chunk)
        is_term = index * size + jnp.arange(size) < term_count
        return total[0] + values.sum(where=is_term), total[1] + gradients.sum(
            0, where=is_term[:, None]
        )

    def compute_loss(vector: Array) -> Array:
        fixed, zeros = (
            jax.lax.stop_gradient(vector),
            (jnp.zeros_like(mean[0]), jnp.zeros_like(mean)),
        )
        add = functools.partial(add_chunk, fixed)
        value, gradient = jax.lax.fori_loop(0, -(-term_count // size), add, zeros)
        linearized = value + jnp.vdot(gradient, vector - fixed)
        return linearized - compute_log_hyperprior(vector, mean, sd, ndim)

    best = minimize(compute_loss, mean, tolerance=0.01, max_step=1.0, max_evaluations=100)
    return Covariance.from_vector(best.x, ndim)
