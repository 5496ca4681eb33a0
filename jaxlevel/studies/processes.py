"""Running independent tasks in worker processes."""

import contextlib
import multiprocessing
import os
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing.queues import SimpleQueue

from jaxlevel.api.runtime import cache_compilations


def run_tasks[K, T](
    tasks: Mapping[K, Callable[[], T]], worker_count: int
) -> Generator[tuple[K, T], None, None]:
    """Yield `(key, task())` in order of completion. Closing the generator cancels pending tasks.

    With `worker_count` 1 the tasks run in this process; otherwise they must be picklable.
    """
    worker_count = min(worker_count, len(tasks))
    if worker_count <= 1:
        yield from ((key, task()) for key, task in tasks.items())
        return
    context = multiprocessing.get_context("spawn")  # forking JAX's threads can deadlock
    worker_indices = context.SimpleQueue()
    for index in range(worker_count):
        worker_indices.put(index)
    pool = ProcessPoolExecutor(
        worker_count, context, _initialize_worker, (worker_indices, worker_count)
    )
    try:
        keys = {pool.submit(task): key for key, task in tasks.items()}
        yield from ((keys[future], future.result()) for future in as_completed(keys))
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker(worker_indices: "SimpleQueue[int]", worker_count: int) -> None:
    # XLA and jaxlevel size their thread pools by the CPU affinity, so the workers divide the cores.
    if hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, cores[worker_indices.get() % len(cores) :: worker_count])
    with contextlib.suppress(OSError):  # the cache is optional, and home may be read-only
        cache_compilations()
