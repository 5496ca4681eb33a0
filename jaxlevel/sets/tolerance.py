"""The threshold of a map in which a bounded fraction of the labeled volume may be wrong.

Each node of a grid stands for its cell. One pass over the draws tests a fixed sequence of candidate
thresholds, so memory does not depend on the number of draws.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.sharding import Mesh
from scipy.special import ndtri

from jaxlevel.parallel import devices
from jaxlevel.parallel.chunks import is_cpu_backend
from jaxlevel.posterior import RandomFunction
from jaxlevel.sets import grids
from jaxlevel.sets.monte_carlo import get_draw_chunk_size, get_quantile_ranks

_CANDIDATE_COUNT = 512
_MAX_Z = 1e100  # z is infinite where all draws are equal
_MIN_SCORE = 1e-3  # keeps the candidates positive for a credibility of 0.5 or less

_get_quantile_ranks = jax.jit(get_quantile_ranks, static_argnums=0)


class Cells(NamedTuple):
    """The cells that some candidate threshold labels. The first axis of each array is the level."""

    error_factors: np.ndarray  # (levels, nodes): a label is wrong where this times f - mean is > 1
    bins: np.ndarray  # (levels, nodes): the number of candidates that label the node
    volumes: np.ndarray  # (levels, nodes)
    max_wrong_volumes: np.ndarray  # (levels, candidates)


def get_normal_floor(credibility: float) -> float:
    """The |z| at which a normal marginal has the pointwise probability `credibility`."""
    return max(float(ndtri(credibility)), _MIN_SCORE)


def find_pointwise_floor(scores: np.ndarray, exceedance: np.ndarray, credibility: float) -> float:
    """The largest |score| whose label has a pointwise probability under `credibility`, or zero."""
    probability = np.where(scores > 0, exceedance, 1 - exceedance)
    # The margin excludes that node even if its score is recomputed with another rounding error.
    return (1 + 1e-6) * float(np.abs(scores[probability < credibility - 1e-9]).max(initial=0))


def build_candidates(floor: float, strict_threshold: float) -> np.ndarray:
    return np.geomspace(floor, strict_threshold, _CANDIDATE_COUNT)


def build_cells(
    scores: np.ndarray,
    z: np.ndarray,
    sd: np.ndarray,
    volumes: np.ndarray,
    candidates: np.ndarray,
    tolerance: float,
    stored_draw_count: int | None,
) -> Cells:
    """Tabulate the nodes.

    Args:
        scores: (levels, nodes), compared with `candidates` in magnitude; zero if never labeled.
        z: (levels, nodes), the signed distance of the mean from the level, in inflated s.d.
        sd: (nodes,), without inflation.
        volumes: (nodes,), zero outside the domain and where data are lacking.
        candidates: The thresholds, in increasing order.
        tolerance: The fraction of the labeled volume that may be wrong.
        stored_draw_count: As in `RandomFunction`.
    """
    bins = np.where(volumes > 0, np.searchsorted(candidates, np.abs(scores)), 0)
    if n := stored_draw_count:
        # The inverse of `correct_in_sample_bias`: the z of a stored draw with this leave-one-out t.
        z = z.clip(-_MAX_Z, _MAX_Z)
        z = z * (n - 1) / np.sqrt(n**2 * (n - 2) / (n - 1) + n * z**2)
    factors = np.divide(-1, z * sd, out=np.zeros(z.shape), where=(bins > 0) & (sd > 0))
    labeled = np.stack([_sum_labeled(row, volumes) for row in bins])
    return Cells(factors, bins, np.broadcast_to(volumes, bins.shape), tolerance * labeled)


@functools.partial(jax.jit, static_argnames=("draws", "grid", "mesh"))
def count_valid_draws(
    key: Array,
    function: RandomFunction,
    cells: Cells,
    sd: Array,
    *,
    draws: int,
    grid: grids.Shape,
    mesh: Mesh | None = None,
) -> Array:
    """For each candidate, count the draws whose wrong volume is within bounds at every level."""
    basis, node_count, tail_bound = function.basis, math.prod(grid), function.tail_bound
    slab_size = node_count if tail_bound is None else node_count // grid[0] * basis.shape[0]
    device_count = 1 if mesh is None else mesh.size
    chunk_count = -(-draws // (min(get_draw_chunk_size(slab_size), 2048) * device_count))
    chunk_size = -(-draws // (chunk_count * device_count))
    block_size = min(max(2**15 // chunk_size, 128) if is_cpu_backend() else 2**14, node_count)

    def select_nodes(factors: Array, bins: Array, volumes: Array) -> tuple[Array, ...]:
        """Move the nodes whose label can be wrong to the front, and pad with zero volume."""
        can_be_wrong = bins > 0
        if tail_bound is not None:
            can_be_wrong &= jnp.abs(factors) * sd * tail_bound > 1
        (nodes,) = jnp.nonzero(can_be_wrong, size=node_count + -node_count % block_size)
        count = can_be_wrong.sum()
        volumes = jnp.where(jnp.arange(len(nodes)) < count, volumes[nodes], 0)
        columns = nodes.astype(jnp.int32), factors[nodes].astype(jnp.float32), bins[nodes], volumes
        return -(-count // block_size), *(column.reshape(-1, block_size) for column in columns)

    columns = cells.error_factors, cells.bins, cells.volumes
    tables = jax.vmap(select_nodes)(*map(jnp.asarray, columns))

    def add_chunk(counts: Array, indices: Array) -> tuple[Array, None]:
        deviations = function.deviations(key, indices % draws, jnp.float32)
        if tail_bound is None:
            get_errors = basis.evaluate_nodes(deviations, grid).reshape(node_count, -1).__getitem__
        else:
            axes = grids.build_axes(function, grid)
            get_errors = basis.build_slabs(deviations, axes).evaluate_nodes

        def check_level(is_valid: Array, level: tuple) -> tuple[Array, None]:
            (block_count, nodes, factors, bins, volumes), max_wrong = level

            def add_block(block: Array, totals: Array) -> Array:
                is_wrong = get_errors(nodes[block]) * factors[block, :, None] > 1
                wrong = jnp.where(is_wrong, volumes[block, :, None].astype(jnp.float32), 0)
                return totals.at[bins[block]].add(wrong)

            zeros = jnp.zeros((_CANDIDATE_COUNT + 1, chunk_size), jnp.float32)
            totals = jax.lax.fori_loop(0, block_count, add_block, zeros)
            wrong_volumes = jax.lax.cumsum(totals[1:], reverse=True)
            return is_valid & (wrong_volumes <= max_wrong[:, None].astype(jnp.float32)), None

        is_draw = jnp.broadcast_to(indices[None, :] < draws, (_CANDIDATE_COUNT, chunk_size))
        is_valid, _ = jax.lax.scan(check_level, is_draw, (tables, cells.max_wrong_volumes))
        return counts + is_valid.sum(axis=1, dtype=jnp.int32), None

    def count_shard(chunks: Array) -> Array:
        return jax.lax.scan(add_chunk, jnp.zeros(_CANDIDATE_COUNT, jnp.int32), chunks)[0][None]

    indices = jnp.arange(device_count * chunk_count * chunk_size, dtype=jnp.int32)
    counts = devices.map_shards(count_shard, mesh, indices.reshape(-1, chunk_size))
    return counts.reshape(-1, _CANDIDATE_COUNT).sum(axis=0)


def select_threshold(
    candidates: np.ndarray, valid_counts: np.ndarray, draws: int, credibility: float
) -> tuple[float, float]:
    """The lowest candidate that is valid in enough draws, and its Monte Carlo standard error.

    The last candidate is the strict threshold, which is valid for every tolerance.
    """
    ranks = np.asarray(_get_quantile_ranks(draws, credibility))
    is_valid = valid_counts[None, :] > ranks[:, None]
    is_valid[:, -1] = True
    lower, value, upper = candidates[is_valid.argmax(axis=1)].tolist()
    return value, (upper - lower) / 4


def compute_point_threshold(
    draws: np.ndarray,
    z: np.ndarray,
    exceedance: np.ndarray,
    strict: tuple[float, float],
    credibility: float,
    tolerance: float,
    rho: float,
) -> tuple[float, float]:
    """The critical value and its error for `draws` (draws, points) at equally weighted points."""
    z = np.where(np.isnan(z), 0, z)
    floor = max(get_normal_floor(credibility), find_pointwise_floor(z, exceedance, credibility))
    floor /= min(rho, 1)
    if not floor < strict[0]:
        return strict
    candidates, inflated_z = build_candidates(floor, strict[0]), z[None] / rho
    mean, sd = draws.mean(axis=0), draws.std(axis=0, ddof=1)
    (factors,), (bins,), (volumes,), (max_wrong,) = build_cells(
        inflated_z, inflated_z, sd, np.ones(len(z)), candidates, tolerance, len(draws)
    )
    counts = np.zeros(_CANDIDATE_COUNT, int)
    for draw in draws:
        is_wrong = (draw - mean) * factors > 1
        counts += _sum_labeled(bins[is_wrong], volumes[is_wrong]) <= max_wrong
    return select_threshold(candidates, counts, len(draws), credibility)


def _sum_labeled(bins: np.ndarray, volumes: np.ndarray) -> np.ndarray:
    """For each candidate, the sum of `volumes` over the nodes that it labels."""
    return np.bincount(bins, volumes, _CANDIDATE_COUNT + 1)[:0:-1].cumsum()[::-1]
