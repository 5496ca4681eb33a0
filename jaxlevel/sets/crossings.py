"""The statistic of "local" regions: the largest distance from the estimated contour, in posterior
standard deviations, at which a draw is on the wrong side of the level."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh

from jaxlevel.parallel.chunks import is_cpu_backend
from jaxlevel.posterior import RandomFunction
from jaxlevel.sets import grids
from jaxlevel.sets.monte_carlo import get_draw_chunk_size, map_draws, map_largest_draws

_MAX_PILOT_DRAWS = 64


@functools.partial(jax.jit, static_argnames=("draws", "grid", "side", "mesh"))
def compute_excursions(
    key: Array,
    function: RandomFunction,
    level: Array,
    *,
    draws: int,
    grid: grids.Shape,
    where: Array | None = None,
    side: int = 0,
    largest: Array | None = None,
    mesh: Mesh | None = None,
) -> Array:
    """For each draw f, the supremum of |z| = |mean - level| / sd over the points where f and the
    mean are on opposite sides of the level.

    The supremum lies on the draw's own contour, so the search covers the edges of the grid as well
    as its nodes. It visits only the edges that a draw can cross, which are few for a thin region.
    `where` masks the nodes. `side` +1 or -1 counts only points whose mean is above or below the
    level. Given `largest`, only that many of the largest values are exact; the rest may be zero.
    """
    basis, axes, ends = function.basis, grids.build_axes(function, grid), _build_edges(grid)
    sd = function.evaluate_sd_grid(axes).ravel()
    z = (basis.evaluate_nodes(function.coefficients, grid).ravel() - level) / sd
    loss = _estimate_interpolation_loss(key, function, sd.reshape(grid), ends)
    correction = 1 + loss.astype(sd.dtype)
    # One row per edge: z at both ends, then the factor that standardizes an error at both ends.
    table = jnp.concatenate([z[ends], correction[None, :] / sd[ends]]).T.astype(jnp.float32)

    def check_either_end(node_mask: Array) -> Array:
        return node_mask[ends[0]] | node_mask[ends[1]]

    edge_mask = jnp.ones(len(table), bool) if where is None else check_either_end(where.ravel())

    def find_edges(max_error: Array) -> tuple[Array, Array]:
        """The padded indices, and the count, of the edges where z + error can change sign."""
        crossable = check_either_end(z < max_error) & check_either_end(z > -max_error) & edge_mask
        # The padding repeats the first edge, which changes no maximum.
        (edges,) = jnp.nonzero(crossable, size=len(crossable), fill_value=jnp.argmax(crossable))
        return edges, crossable.sum()

    def search_edges(
        edges: Array, edge_count: Array, get_errors: Callable[[Array], Array], deviations: Array
    ) -> Array:
        draw_count = deviations.shape[-1]
        size = min(max(2**15 // draw_count, 128) if is_cpu_backend() else 2048, len(table))

        def search_chunk(step: Array, maxima: Array) -> Array:
            chunk = jax.lax.dynamic_slice_in_dim(edges, step * size, size)
            z0, z1, scale0, scale1 = jnp.split(table[chunk], 4, axis=1)
            error0, error1 = map(get_errors, ends[:, chunk])
            excursions = _compute_edge_excursions(z0, scale0 * error0, z1, scale1 * error1, side)
            return jnp.maximum(maxima, excursions)

        zeros = jnp.zeros((size, draw_count), jnp.float32)
        maxima = jax.lax.fori_loop(0, -(-edge_count // size), search_chunk, zeros).max(axis=0)
        # A failed factorization gives NaN draws, which fail every comparison and so never cross.
        return jnp.where(jnp.isfinite(deviations[(0,) * len(grid)]), maxima, jnp.nan)

    def draw_deviations(indices: Array) -> Array:
        return function.deviations(key, indices, jnp.float32)

    if (tail_bound := function.tail_bound) is not None:
        near_edges = find_edges(tail_bound)

        def search_near_level(indices: Array) -> Array:
            deviations = draw_deviations(indices)
            slabs = basis.build_slabs(deviations, axes)
            return search_edges(*near_edges, slabs.evaluate_nodes, deviations)

        chunk_size = get_draw_chunk_size(len(z) // grid[0] * basis.shape[0])
        return map_draws(search_near_level, draws, chunk_size, mesh).astype(sd.dtype)

    def evaluate_errors(deviations: Array) -> Array:
        return basis.evaluate_nodes(deviations, grid).reshape(len(z), -1)

    def search_grid(indices: Array) -> Array:
        errors = evaluate_errors(deviations := draw_deviations(indices))
        max_error = correction.max() * jnp.abs(errors).max(axis=1).astype(sd.dtype) / sd
        return search_edges(*find_edges(max_error), lambda nodes: errors[nodes], deviations)

    chunk_size = get_draw_chunk_size(len(z))
    if largest is None:
        return map_draws(search_grid, draws, chunk_size, mesh).astype(sd.dtype)
    node_tables = _reduce_to_nodes(table, jnp.where(edge_mask, ends, len(z)), len(z))
    bound_node = functools.partial(_bound_excursion, side=side)

    def bound_draws(indices: Array) -> Array:
        deviations = draw_deviations(indices)
        if basis.is_local and grid != basis.shape:
            slabs = basis.build_slabs(deviations, axes)
            return slabs.compute_maxima(bound_node, *(part.reshape(grid) for part in node_tables))
        errors = evaluate_errors(deviations).T
        return _compute_row_maxima(bound_node, errors, *(part[None] for part in node_tables))

    excursions = map_largest_draws(search_grid, bound_draws, largest, draws, chunk_size, mesh)
    return excursions.astype(sd.dtype)


def _compute_row_maxima(function: Callable[..., Array], *tables: Array) -> Array:
    """`function(*tables).max(axis=1)` for an elementwise `function`.

    XLA's CPU backend materializes the operand of a reduction, so quarters are combined first.
    """
    count = tables[0].shape[1]
    size = math.ceil(count / 4)
    starts = np.minimum(size * np.arange(4), count - size)
    parts = (function(*(table[:, start : start + size] for table in tables)) for start in starts)
    return functools.reduce(jnp.maximum, parts).max(axis=1)


def _reduce_to_nodes(table: Array, ends: Array, node_count: int) -> tuple[Array, Array, Array]:
    """The minimum z, the maximum z and the maximum error scale over the edges of each node."""
    z0, z1 = table[:, 0], table[:, 1]
    return (
        jnp.full(node_count, jnp.inf, table.dtype).at[ends].min(jnp.minimum(z0, z1)[None]),
        jnp.full(node_count, -jnp.inf, table.dtype).at[ends].max(jnp.maximum(z0, z1)[None]),
        jnp.zeros(node_count, table.dtype).at[ends].max(table[:, 2:].T),
    )


def _bound_excursion(error: Array, min_z: Array, max_z: Array, scale: Array, side: int) -> Array:
    """The largest |z| on a node's edges whose sign the error at that node could reverse.

    To reverse the sign of z, a draw needs an opposite error at least as large at one end of that
    edge. So the maximum of these values over the nodes bounds the draw's excursion.
    """
    limit = -scale * error
    nearest = limit.clip(min_z, max_z)
    return jnp.where(nearest * (limit - nearest) >= 0, _apply_side(nearest, side), 0)


def _build_edges(grid: grids.Shape) -> Array:
    """The flat indices (2, edges) of each node and its successor along each axis. A node with no
    successor is paired with itself, so that every node starts an edge."""
    node = jnp.arange(math.prod(grid), dtype=jnp.int32)
    strides = [math.prod(grid[axis + 1 :]) for axis in range(len(grid))]
    successors = [
        jnp.where(node // stride % count < count - 1, node + stride, node)
        for stride, count in zip(strides, grid, strict=True)
    ]
    return jnp.stack([jnp.repeat(node, len(grid)), jnp.stack(successors, axis=1).ravel()])


def _estimate_interpolation_loss(
    key: Array, function: RandomFunction, sd: Array, ends: Array
) -> Array:
    """For each edge, the fraction of a peak of the standardized error that the grid misses.

    With correlation r between an edge's ends, linear interpolation lowers a peak by (1 - r) / 6 on
    average, and each other axis, along which it falls between edges, by about (1 - r) / 8.
    Uncorrected, a nominal 95% is 94.1% at six nodes per knot cell. Pilot draws estimate r.
    """
    count = min(_MAX_PILOT_DRAWS, max(2**25 // sd.size, 8))
    pilot = function.deviations(key, jnp.arange(count, dtype=jnp.int32), jnp.float32)
    errors = function.basis.evaluate_nodes(pilot, sd.shape) / sd[..., None].astype(jnp.float32)
    errors = errors.reshape(sd.size, count)

    def estimate_decorrelation(successors: Array) -> Array:
        return jnp.mean((errors[successors] - errors) ** 2, axis=1) / 2

    decorrelation = jax.lax.map(estimate_decorrelation, ends[1].reshape(-1, sd.ndim).T).T
    return decorrelation.ravel() * (1 / 6 + (sd.ndim - 1) / 8)


def _compute_edge_excursions(
    z0: Array, error0: Array, z1: Array, error1: Array, side: int
) -> Array:
    """The largest |z| at which z + error has the other sign, with both linear along each edge."""
    draw0, draw1 = z0 + error0, z1 + error1
    # Where the draw crosses, z is minus the error, which stays accurate however steep z is.
    crossing = (draw0 * error1 - draw1 * error0) / (draw1 - draw0)
    at_start = jnp.where(draw0 * z0 < 0, _apply_side(z0, side), 0)
    between = jnp.where(draw0 * draw1 < 0, _apply_side(crossing, side), 0)
    return jnp.maximum(at_start, between)


def _apply_side(z: Array, side: int) -> Array:
    return side * z if side else jnp.abs(z)
