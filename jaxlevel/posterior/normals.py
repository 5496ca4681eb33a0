"""Standard normal variates.

They are float32, which suffices for Monte Carlo and gives the same draws at every precision.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array

# Relative to the mean variance, so the skipped entries hold less than this fraction of the total.
_MIN_RELATIVE_VARIANCE = 1e-5
_BLOCK_SIZE, _MAX_BLOCKS_PER_STEP = 32, 2048


def sample_normals(key: Array, shape: tuple[int, ...]) -> Array:
    """`jax.random.normal` with half the Threefry evaluations.

    Threefry gives two words per counter: `split` keeps both, whereas `bits` combines them into
    one. With `jax.random.normal`, benchmark workload C took 18% more CPU time (JAX 0.12.2).
    """
    count = math.prod(shape)
    words = jax.random.key_data(jax.random.split(key, -(-count // 2)))
    halves = [_convert_to_normal(words[:, 0]), _convert_to_normal(words[:, 1])]
    # The barrier keeps XLA's CPU backend from fusing the steps into a loop that is not vectorized.
    return jnp.concatenate(jax.lax.optimization_barrier(halves))[:count].reshape(shape)


def build_normal_sampler(sd: Array) -> Callable[[Array], Array]:
    """Build a map from a key to independent normals with the standard deviations `sd`.

    Blocks of entries with negligible variance, the majority in a smooth spectrum, stay zero. With
    `sd * jax.random.normal`, benchmark workload G took 1.7 times the CPU time (JAX 0.12.2).
    """
    blocks_per_step = min(_MAX_BLOCKS_PER_STEP, -(-sd.size // _BLOCK_SIZE))
    padding = -sd.size % (blocks_per_step * _BLOCK_SIZE)
    blocks = jnp.pad(sd.ravel(), (0, padding)).reshape(-1, _BLOCK_SIZE)
    is_negligible = jnp.mean(blocks**2, axis=1) < _MIN_RELATIVE_VARIANCE * jnp.mean(blocks**2)
    (indices,) = jnp.nonzero(~is_negligible, size=len(blocks), fill_value=len(blocks))
    indices = indices.reshape(-1, blocks_per_step)
    steps = -(-jnp.sum(~is_negligible) // blocks_per_step)

    def sample(key: Array) -> Array:
        def fill_blocks(step: Array, values: Array) -> Array:
            noise = sample_normals(jax.random.fold_in(key, step), (blocks_per_step, _BLOCK_SIZE))
            return values.at[indices[step]].set(noise, mode="drop")

        values = jax.lax.fori_loop(0, steps, fill_blocks, jnp.zeros_like(blocks))
        return sd * values.ravel()[: sd.size].reshape(sd.shape)

    return sample


def _convert_to_normal(words: Array) -> Array:
    uniform = (words >> 9).astype(jnp.float32) * 2.0**-22 + (2.0**-23 - 1)  # exact, and symmetric
    return math.sqrt(2) * jax.lax.erf_inv(uniform)
