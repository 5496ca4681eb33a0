"""Multithreaded passes over long arrays. NumPy and JAX release the GIL while they compute."""

import collections
import contextvars
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np
from greenlet import getcurrent

# Small blocks fit in the cache, but with many threads they increase contention for the GIL.
_BLOCK_ELEMENTS_PER_CORE = 2**16
_MAX_THREADS = 16


@functools.cache
def get_core_count() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, _MAX_THREADS)


def map_parallel[A, T](function: Callable[[A], T], items: Iterable[A]) -> Iterator[T]:
    """`map` on threads that inherit the caller's settings. The first item runs alone to compile."""
    items = iter(items)
    in_lockstep = getcurrent().parent is not None  # such a task must stay on its own thread
    yield from map(function, items if in_lockstep else itertools.islice(items, 1))
    x64, device = jax.enable_x64.value, jax.default_device.value

    def call_with_settings(item: A) -> T:
        with jax.enable_x64(x64), jax.default_device(device):
            return function(item)

    pending: collections.deque[Future[T]] = collections.deque()
    with ThreadPoolExecutor(count := get_core_count()) as pool:
        for item in items:
            pending.append(pool.submit(contextvars.copy_context().run, call_with_settings, item))
            if len(pending) > 2 * count:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def map_blocks[T](function: Callable[[np.ndarray], T], array: np.ndarray) -> list[T]:
    """Apply `function` to each block of rows."""
    size = _get_block_size(array)
    if len(array) <= size:
        return [function(array)]
    blocks = (array[start : start + size] for start in range(0, len(array), size))
    return list(map_parallel(function, blocks))


def transform_blocks(
    function: Callable[..., np.ndarray], *columns: np.ndarray, size: int = 0
) -> np.ndarray:
    """Apply a row-wise `function` to `size` rows at a time, and concatenate the results."""
    count, size = len(columns[0]), size or _get_block_size(columns[0])
    first = function(*(column[:size] for column in columns))
    if count <= size:
        return first
    result = np.empty((count, *first.shape[1:]), first.dtype)
    result[:size] = first

    def fill_block(start: int) -> None:
        rows = slice(start, start + size)
        result[rows] = function(*(column[rows] for column in columns))

    collections.deque(map_parallel(fill_block, range(size, count, size)), maxlen=0)
    return result


def compute_bounds(x: np.ndarray) -> np.ndarray:
    """The minimum and maximum of each column of x (n, d), as (d, 2)."""
    # Column by column is many times faster than a reduction over axis 0.
    parts = map_blocks(lambda rows: [(column.min(), column.max()) for column in rows.T], x)
    bounds = np.array(parts)
    return np.column_stack([bounds[..., 0].min(axis=0), bounds[..., 1].max(axis=0)])


def compute_mean_and_sd(y: np.ndarray) -> tuple[float, float]:
    mean = sum(map_blocks(np.sum, y)) / len(y)
    squares = sum(map_blocks(lambda block: np.square(block - mean).sum(), y))
    return float(mean), float(np.sqrt(squares / len(y)))


def _get_block_size(array: np.ndarray) -> int:
    return max(_BLOCK_ELEMENTS_PER_CORE * get_core_count() * len(array) // max(array.size, 1), 1)
