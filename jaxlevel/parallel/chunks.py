"""Running a compiled function over any number of rows, in chunks of one size."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlevel.parallel.devices import get_placement
from jaxlevel.parallel.threads import map_parallel, transform_blocks


def is_cpu_backend() -> bool:
    return jax.default_backend() == "cpu"


@functools.cache
def get_device_memory(device: jax.Device) -> int:
    """The memory limit in bytes, or 8 GiB if `device` reports none."""
    return (device.memory_stats() or {}).get("bytes_limit", 2**33)


def get_chunk_size(elements_per_item: int, *, max_size: int = 2**20) -> int:
    """The number of items per chunk, as a power of two.

    On a CPU a chunk should fit in the cache. An accelerator is fastest with few, large launches,
    but a few dozen chunks must fit in its memory.
    """
    memory = get_device_memory(jax.local_devices()[0])
    budget = 2**20 if is_cpu_backend() else min(memory // 256, 2**27)
    return min(1 << max(budget // elements_per_item, 1).bit_length() - 1, max_size)


def iterate_padded_chunks(
    size: int, first: np.ndarray, *others: np.ndarray | None
) -> Iterator[tuple[Any, ...]]:
    """Yield `size` rows of each column at a time; a column that is None stays None.

    The last chunk is padded with zeros, so that a new row count causes no compilation.
    """
    for start in range(0, len(first), size):
        yield jax.tree.map(functools.partial(_slice_padded, start, size), (first, *others))


def map_rows(
    function: Callable[..., Array], size: int, first: np.ndarray, *others: np.ndarray | None
) -> np.ndarray:
    """Apply a row-wise kernel to `size` rows of each column at a time; None stays None."""
    columns, structure = jax.tree.flatten((first, *others))

    def map_chunk(*chunk: np.ndarray) -> np.ndarray:
        padded = [_slice_padded(0, size, rows) for rows in chunk]
        values = function(*jax.tree.unflatten(structure, padded))
        return np.asarray(values)[: len(chunk[0])].copy()

    return transform_blocks(map_chunk, *columns, size=size)


def sum_chunks[A, T](function: Callable[[A], T], chunks: Iterable[A]) -> T:
    """Sum the pytrees `function(chunk)` on the host. `chunks` must not be empty."""
    # The devices of a mesh must all execute its collectives in the same order.
    map_chunks = map if get_placement().size > 1 else map_parallel
    parts = map_chunks(lambda chunk: jax.tree.map(np.asarray, function(chunk)), chunks)
    return functools.reduce(functools.partial(jax.tree.map, np.add), parts)


def _slice_padded(start: int, size: int, column: np.ndarray) -> np.ndarray:
    rows = column[start : start + size]
    if len(rows) == size:
        return rows
    padded = np.zeros((size, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    return padded
