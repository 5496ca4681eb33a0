"""A log density on splines, as the log intensity of a Poisson process.

With a free constant in f, the two have the same posterior once each draw is normalized.
"""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases import TensorBasis
from jaxlevel.inference import nuts
from jaxlevel.inference.chains import DRAW_COUNT
from jaxlevel.inference.laplace import fit_laplace
from jaxlevel.inference.laplace_sampling import whiten_posterior
from jaxlevel.inference.mode import Problem
from jaxlevel.inference.resolution import BasisCandidates
from jaxlevel.inference.solver import Solution, Solver
from jaxlevel.inference.statistics import accumulate_moments
from jaxlevel.linalg.tensor import build_host_grid_points
from jaxlevel.models.data import Data
from jaxlevel.models.density import Density, Quadrature
from jaxlevel.models.likelihoods import Poisson
from jaxlevel.models.model import Model
from jaxlevel.models.priors import DifferencePrior
from jaxlevel.models.rounding import Deconvolution, Lattice, Lattices, map_rounded_columns
from jaxlevel.parallel.chunks import get_chunk_size
from jaxlevel.posterior import SampledFunction

_NODES_PER_CELL = {1: (8, 16), 2: (3, 5, 8), 3: (3, 4)}  # by dimension, coarsest first
_QUADRATURE_TOLERANCE = 0.1  # in standard deviations of the total intensity
_compute_log_integral = jax.jit(Quadrature.compute_log_integral)


class SplineDensity(Solver[np.ndarray]):
    """Laplace's approximation fits the smoothing, and then NUTS samples the coefficients."""

    candidates: BasisCandidates
    lattices: Lattices
    key: Array

    def solve(self, model: Model[DifferencePrior, Density], data: np.ndarray) -> Solution:
        count, centers = len(data), map_rounded_columns(Lattice.find_centers, self.lattices, data)
        points = Data.from_unweighted(centers, np.broadcast_to(1.0, count))
        sum_points = functools.cache(lambda basis: accumulate_moments(basis, points))
        build_rule = functools.partial(model.likelihood.build_quadrature, lattices=self.lattices)

        def build_problem(per_cell: int, basis: TensorBasis) -> Problem:
            rule = build_rule(basis, per_cell)
            sizes = rule.weights.ravel()
            offset = np.full(len(sizes), math.log(count / sizes.sum()))
            nodes = Data(build_host_grid_points(rule.grid), 0 * sizes, sizes, offset)
            return Problem(basis, nodes, sum_points(basis))

        # Too few nodes would let the fit put its mass between them.
        for per_cell in _NODES_PER_CELL[model.basis.ndim]:
            solution = fit_laplace(
                functools.partial(build_problem, per_cell),
                count,
                self.candidates,
                model.prior,
                Poisson(),
            )
            basis, mode = solution.model.basis, solution.function.coefficients
            coarse, fine = build_rule(basis, per_cell), build_rule(basis, 2 * per_cell)
            totals = [float(_compute_log_integral(rule, basis, mode)) for rule in (coarse, fine)]
            if np.ptp(totals) * math.sqrt(count) < _QUADRATURE_TOLERANCE:
                break
        target = whiten_posterior(solution.approximation, coarse.grid)
        deviations, report = nuts.sample(self.key, target, basis.size, DRAW_COUNT)
        if any(self.lattices):
            fine = model.likelihood.build_quadrature(basis, 2 * per_cell)
            mode, deviations = _deconvolve(
                Deconvolution.build(basis, self.lattices), fine, mode, deviations
            )
        function = normalize_draws(basis, fine, mode, deviations)
        return solution.replace(function=function, model=model.replace(basis=basis), sampler=report)


@jax.jit
def normalize_draws(
    basis: TensorBasis, rule: Quadrature, center: Array, deviations: Array
) -> SampledFunction:
    """Return the log densities of the draws `center` + `deviations` of a log intensity."""
    center -= rule.compute_log_integral(basis, center) * basis.constant
    totals = _map_draws(
        lambda draw: rule.compute_log_integral(basis, center + draw), deviations, rule
    )
    shifts = jnp.tensordot(totals, basis.constant, 0).astype(deviations.dtype)
    return SampledFunction.of(basis, deviations - shifts, center)


@jax.jit
def find_cutoffs(function: SampledFunction, rule: Quadrature, mass: Array) -> Array:
    """Return, for each draw of a log density, the level above which it holds this mass."""
    mean, weights, mass = (
        jnp.asarray(a, jnp.float32) for a in (function.coefficients, rule.weights, mass)
    )

    def find_cutoff(deviation: Array) -> Array:
        log_density = function.basis.evaluate_grid(mean + deviation, rule.grid)
        masses = weights * jnp.exp(log_density)
        target = mass * masses.sum()

        def bisect(_: int, bounds: Array) -> Array:
            is_enough = jnp.where(log_density >= bounds.mean(), masses, 0).sum() >= target
            return bounds.at[jnp.where(is_enough, 0, 1)].set(bounds.mean())

        # Below the log of 1 - mass, the unit cube holds less than is left out.
        return jax.lax.fori_loop(
            0, 18, bisect, jnp.stack([jnp.log1p(-mass), log_density.max()])
        ).mean()

    return _map_draws(find_cutoff, function.centered_draws, rule).astype(
        function.coefficients.dtype
    )


@jax.jit
def _deconvolve(
    deconvolve: Deconvolution, rule: Quadrature, center: Array, deviations: Array
) -> tuple[Array, Array]:
    new_center = deconvolve(center)

    def deconvolve_draw(deviation: Array) -> Array:
        return (deconvolve(center + deviation) - new_center).astype(deviation.dtype)

    return new_center, _map_draws(deconvolve_draw, deviations, rule)


def _map_draws(function: Callable[[Array], Array], draws: Array, rule: Quadrature) -> Array:
    batch_size = math.gcd(len(draws), get_chunk_size(rule.weights.size))
    return jax.lax.map(function, draws, batch_size=batch_size)
