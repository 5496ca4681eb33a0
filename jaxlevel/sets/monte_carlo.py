"""Streaming a statistic over posterior draws, and its quantiles."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxlevel.parallel import devices
from jaxlevel.parallel.chunks import get_chunk_size


class Quantile(NamedTuple):
    value: Array
    error: Array  # its Monte Carlo standard error


def get_draw_chunk_size(elements_per_draw: int) -> int:
    """Enough draws to fill the SIMD lanes, unless that would take too much memory."""
    simd_size = min(256, 2**21 // elements_per_draw)
    return max(get_chunk_size(elements_per_draw, max_size=2**14), simd_size, 2)


def map_draws[T](
    statistic: Callable[[Array], T], draws: int, chunk_size: int, mesh: Mesh | None = None
) -> T:
    """Apply `statistic` to the indices of all draws, at most `chunk_size` at a time per device."""
    return _map_indices(statistic, jnp.arange(draws, dtype=jnp.int32), chunk_size, mesh)


def _map_indices[T](
    statistic: Callable[[Array], T], indices: Array, chunk_size: int, mesh: Mesh | None
) -> T:
    draws, device_count = len(indices), 1 if mesh is None else mesh.size
    chunk_count = -(-draws // (chunk_size * device_count)) * device_count
    padded = jnp.pad(indices, (0, -draws % chunk_count)).reshape(chunk_count, -1)
    results = devices.map_shards(lambda shard: jax.lax.map(statistic, shard), mesh, padded)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[3:])[:draws], results)


def map_largest_draws(
    statistic: Callable[[Array], Array],
    upper_bound: Callable[[Array], Array],
    count: Array,
    draws: int,
    chunk_size: int,
    mesh: Mesh | None = None,
) -> Array:
    """`map_draws` for a non-negative statistic of which only the `count` largest values are
    needed. Draws that a cheaper `upper_bound` rules out are left at zero."""
    bounds = map_draws(upper_bound, draws, chunk_size, mesh)
    order = jnp.argsort(bounds, descending=True).astype(jnp.int32)
    step = min(chunk_size * (1 if mesh is None else mesh.size), -(-draws // 8))

    def should_continue(state: tuple[Array, Array]) -> Array:
        position, values = state
        is_complete = jnp.sum(values >= bounds[order[position]]) >= count
        # One round always runs, so that a NaN reaches the result.
        return (position == 0) | (position < draws) & ~is_complete

    def evaluate_next(state: tuple[Array, Array]) -> tuple[Array, Array]:
        position, values = state
        indices = jax.lax.dynamic_slice_in_dim(order, position, step)
        exact = _map_indices(statistic, indices, chunk_size, mesh)
        return position + step, values.at[indices].set(exact)

    initial = jnp.int32(0), jnp.zeros_like(bounds)
    return jax.lax.while_loop(should_continue, evaluate_next, initial)[1]


def get_quantile_ranks(count: int, probability: ArrayLike) -> Array:
    """The rank of the order statistic that bounds a new draw with at least this `probability`,
    between the ranks two binomial standard deviations below and above it."""
    rank = jnp.ceil(probability * (count + 1) - 1e-3) - 1
    margin = jnp.ceil(2 * jnp.sqrt(count * probability * (1 - probability)))
    return jnp.stack([rank - margin, rank, rank + margin]).clip(0, count - 1).astype(jnp.int32)


def estimate_quantile(values: Array, probability: ArrayLike) -> Quantile:
    """The order statistic at the middle of `get_quantile_ranks`; the outer two give its error."""
    ranks = get_quantile_ranks(len(values), probability)
    rank_sd = jnp.sqrt(len(values) * probability * (1 - probability))
    lower, value, upper = jnp.sort(values)[ranks]
    per_rank = (upper - lower) / (ranks[2] - ranks[0]).astype(values.dtype)
    # Sorting puts NaN last, where the quantile would ignore it.
    value = jnp.where(jnp.isnan(values).any(), jnp.nan, value)
    return Quantile(value, per_rank * rank_sd.astype(values.dtype))


def correct_in_sample_bias(critical: Quantile, stored_draw_count: int | None) -> Quantile:
    """Convert a studentized critical value from the stored draws to that for a new draw.

    A stored draw shifts the mean towards itself and inflates the s.d., so its z is less extreme
    than that of a new draw. This is the identity between its z and its leave-one-out t.
    """
    if stored_draw_count is None:
        return critical
    n = float(stored_draw_count)
    denominator = ((n - 1) ** 2 - n * critical.value**2).clip(1e-6)
    factor = n * jnp.sqrt((n - 2) / (n - 1) / denominator)
    return Quantile(factor * critical.value, factor * (n - 1) ** 2 / denominator * critical.error)
