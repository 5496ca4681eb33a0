"""Posterior quantiles of sup |f - mean|, plain or in standard deviations."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxlevel.linalg.tensor import build_grid_points, matmul
from jaxlevel.parallel.chunks import get_chunk_size, is_cpu_backend
from jaxlevel.posterior import IndependentFunction, RandomFunction
from jaxlevel.sets import grids
from jaxlevel.sets.monte_carlo import (
    Quantile,
    correct_in_sample_bias,
    estimate_quantile,
    get_draw_chunk_size,
    map_draws,
)

_ASCENT_STARTS = 6
_ASCENT_STEPS = 20
_BLOCK_SIZE = 32  # each start comes from a different block of consecutive search points
_MAX_ASCENT_TERMS = 2**14  # for a non-local basis, whose terms all contribute at every point
_MIN_HALTON_NDIM = 4  # from this dimension, Halton points replace the grid


@functools.partial(jax.jit, static_argnames=("draws", "grid", "studentized", "mesh"))
def radius(
    key: Array,
    function: RandomFunction,
    credibility: ArrayLike,
    *,
    draws: int,
    grid: grids.Shape,
    studentized: bool = False,
    where: Array | None = None,
    mesh: Mesh | None = None,
) -> Quantile:
    """Estimate the `credibility` quantile of sup |f - mean| over the unit cube.

    Every draw is searched on the grid. Those that could change the quantile are then refined by
    gradient ascent from several starts.

    Args:
        key: PRNG key for the draws.
        function: The posterior of f.
        credibility: The probability of the quantile, in (0, 1).
        draws: The number of posterior draws.
        grid: The number of grid nodes along each axis.
        studentized: Whether to divide |f - mean| by the pointwise posterior s.d.
        where: Boolean mask of shape `grid`. The supremum is over the points whose nearest node is
            True; by default over all points.
        mesh: A one-dimensional mesh whose axis is named "work", over which to shard the draws.

    Returns:
        The quantile's `value` and its Monte Carlo standard `error`. The value is NaN if the
        posterior's factorization failed.
    """
    search = _Search(key, function, grid, studentized, where)
    maxima = search.compute_maxima(draws, mesh)
    suprema = search.refine_maxima(
        maxima, lambda values: estimate_quantile(values, credibility).value
    )
    # The error comes from the grid maxima, since ascent raises only those near the quantile.
    value = estimate_quantile(suprema, credibility).value.astype(function.coefficients.dtype)
    result = Quantile(value, estimate_quantile(maxima, credibility).error.astype(value.dtype))
    return correct_in_sample_bias(result, function.stored_draw_count) if studentized else result


@functools.partial(jax.jit, static_argnames=("draws", "grid", "studentized"))
def is_within_radius(
    key: Array,
    function: RandomFunction,
    radius: ArrayLike,
    *,
    draws: int,
    grid: grids.Shape,
    studentized: bool = False,
    where: Array | None = None,
) -> Array:
    """For each draw, whether its supremum is at most `radius`."""
    search = _Search(key, function, grid, studentized, where)
    threshold = jnp.asarray(radius, jnp.float32)
    return search.refine_maxima(search.compute_maxima(draws), lambda _: threshold) <= threshold


class _Refinement(NamedTuple):
    values: Array
    is_refined: Array
    max_gain: Array  # the largest relative increase from ascent so far
    shortfall: Array  # relative to the threshold; infinite where ascent cannot matter


class _Search:
    """Finds the suprema of draws, given their indices. Deviations need only float32."""

    def __init__(
        self,
        key: Array,
        function: RandomFunction,
        grid: grids.Shape,
        studentized: bool,
        where: Array | None,
    ) -> None:
        self.key, self.function, self.studentized, self.where = key, function, studentized, where
        self.grid, self.axes = grid, grids.build_axes(function, grid)
        self.design: Array | None = None  # at the Halton points, where they replace the grid
        if len(grid) >= _MIN_HALTON_NDIM:
            self.points = jnp.asarray(_build_halton_points(len(grid)), function.coefficients.dtype)
            self.design = function.basis.build_design(self.points.astype(jnp.float32))
            sd, mask = function.sd(self.points), self._get_mask(self.points)
        else:
            self.points = build_grid_points(self.axes)
            sd = function.evaluate_sd_grid(self.axes).ravel()
            mask = jnp.ones_like(sd) if where is None else where.ravel().astype(sd.dtype)
        self.weights = (mask / sd if studentized else mask).astype(jnp.float32)

    def compute_maxima(self, draws: int, mesh: Mesh | None = None) -> Array:
        """The maximum of every draw over the search points."""
        function, basis = self.function, self.function.basis
        if (series := _get_long_series(function)) and series.is_stationary_on(self.grid):
            draw_maximum = series.build_maximum_sampler(self.key)
            maxima = map_draws(lambda indices: draw_maximum(indices[0])[None], draws, 1, mesh)
            return self.weights.max() * maxima

        def search_points(indices: Array) -> Array:
            return self._evaluate_points(self._draw_deviations(indices)).max(axis=0)

        def search_slabs(indices: Array) -> Array:
            slabs = basis.build_slabs(self._draw_deviations(indices), self.axes)
            weights = self.weights.reshape(self.grid)
            return slabs.compute_maxima(lambda value, weight: jnp.abs(value) * weight, weights)

        if not basis.is_local or self.design is not None:
            return map_draws(search_points, draws, get_draw_chunk_size(len(self.points)), mesh)
        elements_per_draw = len(self.points) // self.grid[0] * basis.shape[0]
        chunk_size = max(get_chunk_size(elements_per_draw, max_size=2**14), 32)
        return map_draws(search_slabs, draws, chunk_size, mesh)

    def refine_maxima(self, maxima: Array, get_threshold: Callable[[Array], Array]) -> Array:
        """Run ascent on the draws just under the threshold, since it can only raise a maximum.

        It stops when no draw's shortfall is within twice the largest gain so far.
        """
        if series := _get_long_series(self.function):
            # A peak between nodes with correlation r is higher by under (1 - r) / 8 per axis.
            return maxima * (1 + series.compute_decorrelation(self.grid) / 8).astype(maxima.dtype)
        draws = len(maxima)
        batch_size = 64 if is_cpu_backend() else max(256, min(draws // 128, 2048))
        batch_size = min(batch_size, draws, max(get_chunk_size(len(self.points) // 16), 4))

        def build_state(values: Array, is_refined: Array, max_gain: Array) -> _Refinement:
            threshold = get_threshold(values)
            is_final = is_refined | (values > threshold)
            shortfall = jnp.where(is_final, jnp.inf, 1 - values / threshold)
            return _Refinement(values, is_refined, max_gain, shortfall)

        def refine_nearest(state: _Refinement) -> _Refinement:
            _, indices = jax.lax.top_k(-state.shortfall, batch_size)
            suprema = self._compute_suprema(indices)
            gain = jnp.nanmax(1 - state.values[indices] / suprema, initial=0).clip(state.max_gain)
            values = state.values.at[indices].max(suprema)
            return build_state(values, state.is_refined.at[indices].set(True), gain)

        def should_continue(state: _Refinement) -> Array:
            return ~state.is_refined.any() | jnp.any(state.shortfall <= 2 * state.max_gain)

        initial = build_state(maxima, jnp.zeros(draws, bool), jnp.float32(0))
        return jax.lax.while_loop(should_continue, refine_nearest, initial).values

    def _compute_suprema(self, indices: Array) -> Array:
        """Run ascent from the best search points of each draw."""
        deviations = self._draw_deviations(indices)
        values = self._evaluate_points(deviations)
        padded = jnp.pad(values, ((0, -len(values) % _BLOCK_SIZE), (0, 0)))
        blocks = padded.reshape(-1, _BLOCK_SIZE, len(indices))

        def refine_draw(deviation: Array, blocks: Array, block_maxima: Array) -> Array:
            maxima, best = jax.lax.top_k(block_maxima, min(_ASCENT_STARTS, len(blocks)))
            offsets = jnp.argmax(blocks[best], axis=1).astype(jnp.int32)
            starts = self.points[best * _BLOCK_SIZE + offsets].astype(jnp.float32)
            return jnp.maximum(maxima[0], self._run_ascent(deviation, starts))

        return jax.vmap(refine_draw, -1)(deviations, blocks, blocks.max(axis=1))

    def _draw_deviations(self, indices: Array) -> Array:
        return self.function.deviations(self.key, indices, jnp.float32)

    def _evaluate_points(self, deviations: Array) -> Array:
        """The weighted |f - mean| at the search points, as (points, draws)."""
        if self.design is None:
            values = self.function.basis.evaluate_nodes(deviations, self.grid)
        else:
            values = matmul(self.design, deviations.reshape(-1, deviations.shape[-1]))
        return jnp.abs(values).reshape(len(self.points), -1) * self.weights[:, None]

    def _run_ascent(self, deviation: Array, starts: Array) -> Array:
        """The largest value visited. Adam's steps do not depend on the scale of the function."""
        initial_step = 0.45 / len(self.points) ** (1 / len(self.grid))
        schedule = optax.exponential_decay(initial_step, transition_steps=1, decay_rate=0.85)
        optimizer = optax.adam(schedule, b1=0.3, b2=0.9, eps=1e-20)

        def compute_loss(points: Array) -> tuple[Array, Array]:
            values = jnp.abs(self.function.basis.evaluate(deviation, points))
            if self.studentized:
                sd = self.function.sd(points.astype(self.function.coefficients.dtype))
                values /= sd.astype(jnp.float32)
            return -values.sum(), jnp.max(values * self._get_mask(points))

        def step(carry: tuple, _: None) -> tuple[tuple, Array]:
            points, state = carry
            gradient, maximum = jax.grad(compute_loss, has_aux=True)(points)
            update, state = optimizer.update(gradient, state)
            return (jnp.clip(points + update, 0, 1), state), maximum

        return jax.lax.scan(step, (starts, optimizer.init(starts)), length=_ASCENT_STEPS)[1].max()

    def _get_mask(self, points: Array) -> Array:
        """One where `where` is True at the nearest grid node, otherwise zero."""
        if self.where is None:
            return jnp.ones(len(points), points.dtype)
        nearest = [
            jnp.searchsorted(((axis[1:] + axis[:-1]) / 2).astype(x.dtype), x, method="compare_all")
            for axis, x in zip(self.axes, points.T, strict=True)
        ]
        return self.where[tuple(nearest)].astype(points.dtype)


def _get_long_series(function: RandomFunction) -> IndependentFunction | None:
    """`function`, if it is a series of sinusoids with too many terms for ascent."""
    if isinstance(function, IndependentFunction) and not function.basis.is_local:
        return function if function.basis.size > _MAX_ASCENT_TERMS else None
    return None


def _build_halton_points(ndim: int, count: int = 8192) -> np.ndarray:
    """Stretched and clipped, to put many on the faces and corners, where suprema tend to lie."""
    from scipy.stats import qmc  # slow to import

    return (1.3 * qmc.Halton(ndim, scramble=False).random(count) - 0.15).clip(0, 1)
