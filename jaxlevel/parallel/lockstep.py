"""Batching the kernel calls of many fits, for an accelerator that a single fit would leave idle.

A fit is host code that chooses each kernel from the result of the previous one, so it cannot be
vmapped as a whole. Instead each fit is a greenlet, which a kernel wrapped by `batch_calls`
suspends. Once all are suspended, the calls with one signature run as one vmapped call.

The greenlets share a thread, and therefore JAX's scoped settings and any lock: a task must not
call a wrapped kernel while it holds a lock, or under other settings than those of `run_tasks`.
"""

import collections
import contextvars
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from greenlet import getcurrent, greenlet

from jaxlevel.parallel.threads import transform_blocks

_MIN_BROADCAST_BYTES = 2**14  # an argument this large, if all calls share it, is transferred once
_MIN_PINNED_BYTES = 2**22  # a result this large is transferred through pinned memory

type _Leaf = jax.Array | np.ndarray


class _Task(greenlet):
    pass


class _Signature(NamedTuple):
    """What calls must have in common to be vmapped together."""

    kernel: Callable
    static: tuple
    structure: Any  # a PyTreeDef, which type checkers cannot resolve
    leaf_types: tuple  # the shape and dtype of each leaf


def is_active() -> bool:
    return isinstance(getcurrent(), _Task)


def is_key(leaf: object) -> bool:
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def batch_calls[**P, T](kernel: Callable[P, T]) -> Callable[P, T]:
    """Wrap a jitted kernel that takes arrays by position and static arguments by keyword."""
    if not is_active():
        return kernel

    def suspend(*args: P.args, **static: P.kwargs) -> T:
        leaves, structure = jax.tree.flatten(args)
        leaves = [leaf if hasattr(leaf, "dtype") else np.asarray(leaf) for leaf in leaves]
        leaf_types = tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        signature = _Signature(kernel, tuple(static.items()), structure, leaf_types)
        return getcurrent().parent.switch(signature, leaves)

    return suspend


def run_tasks(
    tasks: Iterator[Callable[[], None]], width: int, max_bytes: int, lock: AbstractContextManager
) -> None:
    """Run up to `width` tasks at a time, in vmapped calls that each use at most `max_bytes`.

    Threads on one device share `lock`, so that the host code of one overlaps another's kernels.
    """
    waiting: dict[_Signature, list[tuple[_Task, list[_Leaf]]]] = collections.defaultdict(list)

    def resume(task: _Task, *result: object) -> None:
        call = task.switch(*result)
        if not task.dead:
            waiting[call[0]].append((task, call[1]))

    while True:
        while sum(map(len, waiting.values())) < width and (function := next(tasks, None)):
            task = _Task(function)
            task.gr_context = contextvars.copy_context()
            resume(task)
        if not waiting:
            return
        # The most frequent signature runs first, while the others accumulate calls.
        signature = max(waiting, key=lambda signature: len(waiting[signature]))
        calls, (vmapped, bytes_per_call) = waiting.pop(signature), _vmap_kernel(signature)
        size = min(width, 1 << max(max_bytes // bytes_per_call, 1).bit_length() - 1)
        for start in range(0, len(calls), size):
            suspended, arguments = zip(*calls[start : start + size], strict=True)
            results = _call_padded(vmapped, arguments, size, lock)
            for task, result in zip(suspended, results, strict=True):
                resume(task, result)


def _call_padded(
    vmapped: Callable, arguments: Sequence[list[_Leaf]], size: int, lock: AbstractContextManager
) -> list:
    """Padding to `size` calls makes the program, and so the results, independent of their count."""
    count, padded = len(arguments), [*arguments, *[arguments[0]] * (size - len(arguments))]
    stacks = [_stack_leaves(leaves) for leaves in zip(*padded, strict=True)]
    with lock:
        leaves, structure = jax.tree.flatten(jax.block_until_ready(vmapped(*stacks)))
    leaves = [_copy_to_host(leaf, count) for leaf in leaves]
    return [jax.tree.unflatten(structure, [leaf[i] for leaf in leaves]) for i in range(count)]


def _copy_to_host(stack: jax.Array, count: int) -> np.ndarray:
    if stack.nbytes >= _MIN_PINNED_BYTES:  # a GPU writes to pinned memory many times faster
        stack = jax.device_put(stack, stack.sharding.with_memory_kind("pinned_host"))
    return transform_blocks(np.array, np.asarray(stack)[:count])


def _stack_leaves(leaves: Sequence[_Leaf]) -> _Leaf:
    first = leaves[0]
    is_shared = all(leaf is first for leaf in leaves)
    if is_shared and (is_key(first) or first.nbytes >= _MIN_BROADCAST_BYTES):
        return jnp.broadcast_to(first, (len(leaves), *first.shape))
    return jnp.stack(leaves) if is_key(first) else np.array(leaves)


@functools.lru_cache(maxsize=256)
def _vmap_kernel(signature: _Signature) -> tuple[Callable, int]:
    """The kernel over stacked leaves, and an upper bound on its bytes per call."""

    def call_kernel(*leaves: jax.Array) -> object:
        return signature.kernel(*signature.structure.unflatten(leaves), **dict(signature.static))

    leaves = [jax.ShapeDtypeStruct(*leaf_type) for leaf_type in signature.leaf_types]
    return jax.jit(jax.vmap(call_kernel)), _count_bytes(jax.make_jaxpr(call_kernel)(*leaves))


def _count_bytes(jaxpr: Any) -> int:
    """The size of the outputs of all operations, as if none were fused or freed."""
    total = 0
    for equation in jaxpr.eqns:
        total += sum(math.prod(v.aval.shape) * v.aval.dtype.itemsize for v in equation.outvars)
        nested = [value for value in jax.tree.leaves(equation.params) if hasattr(value, "eqns")]
        total += sum(map(_count_bytes, nested))
    return total
