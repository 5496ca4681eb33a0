"""Chunking, multithreaded passes and lockstep tasks."""

import functools
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import threadpoolctl

from jaxlevel.parallel import blas, lockstep, threads, workers
from jaxlevel.parallel.chunks import iterate_padded_chunks, map_rows, sum_chunks

LONG_ARRAY = 1e3 + np.random.default_rng(0).standard_normal((1_200_001, 2))


def test_blockwise_passes_match_numpy():
    assert (
        threads.compute_bounds(LONG_ARRAY).tolist()
        == np.c_[LONG_ARRAY.min(axis=0), LONG_ARRAY.max(axis=0)].tolist()
    )
    assert threads.compute_mean_and_sd(LONG_ARRAY[:, 0]) == pytest.approx(
        (LONG_ARRAY[:, 0].mean(), LONG_ARRAY[:, 0].std())
    )
    np.testing.assert_array_equal(
        threads.transform_blocks(np.sqrt, LONG_ARRAY), np.sqrt(LONG_ARRAY)
    )


def test_threads_compute_at_the_callers_precision(x64):
    np.testing.assert_array_equal(map_rows(jax.jit(jnp.negative), 2**16, LONG_ARRAY), -LONG_ARRAY)
    assert sum_chunks(jnp.sum, np.array_split(LONG_ARRAY, 7)) == pytest.approx(
        LONG_ARRAY.sum(), rel=1e-13
    )


def test_none_columns_pass_through_chunking():
    x = np.arange(5.0)
    *_, (last, missing, doubled) = iterate_padded_chunks(4, x, None, 2 * x)
    assert (last.tolist(), missing, doubled.tolist()) == ([4, 0, 0, 0], None, [8, 0, 0, 0])
    total = map_rows(lambda a, missing, b: a + b if missing is None else a, 4, x, None, 2 * x)
    np.testing.assert_array_equal(total, 3 * x)


@pytest.mark.parametrize(("max_bytes", "batch_size"), [(2**30, 8), (2**20, 2)])
def test_diverging_tasks_get_their_own_results_within_the_memory_limit(
    max_bytes, batch_size, monkeypatch
):
    @jax.jit
    def step(n, table):
        return jnp.where(n % 2, 3 * n + 1, n // 2) + jnp.min(table * n)

    table, lengths, sizes = np.arange(100_000, dtype=np.int32), {}, set()

    def count_collatz_steps(start):
        n, lengths[start] = np.int32(start), 0
        while n != 1:
            n, lengths[start] = lockstep.batch_calls(step)(n, table), lengths[start] + 1

    stack = lockstep._stack_leaves
    monkeypatch.setattr(
        lockstep, "_stack_leaves", lambda leaves: sizes.add(len(leaves)) or stack(leaves)
    )
    tasks = (functools.partial(count_collatz_steps, start) for start in range(1, 13))
    lockstep.run_tasks(tasks, 8, max_bytes, threading.Lock())
    assert list(lengths.values()) == [0, 1, 7, 2, 5, 8, 16, 3, 19, 6, 14, 9]
    assert sizes == {batch_size}


def test_an_error_in_one_member_lets_running_members_finish():
    results, double = [], jax.jit(lambda x: 2 * x)

    def run_member(index):
        if index == 1:
            raise KeyError(index)
        results.append(int(lockstep.batch_calls(double)(index)))

    with pytest.raises(KeyError):
        list(workers.run_members(run_member, range(3), 4))
    assert results[0] == 0


def test_the_last_caller_to_exit_restores_blas_threads():
    def get_thread_counts():
        libraries = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
        return {library["num_threads"] for library in libraries}

    with blas.limit_blas_threads():
        if not get_thread_counts():
            pytest.skip("this BLAS library has no thread count to set")
    first, second = blas.limit_blas_threads(), blas.limit_blas_threads()
    with threadpoolctl.threadpool_limits(2, "blas"):
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert get_thread_counts() == {1}
        assert get_thread_counts() == {2}
