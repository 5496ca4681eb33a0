"""Limiting the BLAS library, which JAX's CPU backend calls for factorizations, to one thread.

BLAS parallelizes even a 32 x 32 triangular solve. Its threads then busy-wait on the cores that XLA
and the other members of a batch need.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

from threadpoolctl import ThreadpoolController

_LOCK = threading.Lock()
_LIMITS: list[Any] = []  # one entry per active caller; only the first holds the original limits


@contextlib.contextmanager
def limit_blas_threads() -> Iterator[None]:
    """The limit is process-wide, so the last caller to exit restores it."""
    with _LOCK:
        _LIMITS.append(None if _LIMITS else _get_blas_controller().limit(limits=1))
    try:
        yield
    finally:
        with _LOCK:
            if limit := _LIMITS.pop():
                limit.restore_original_limits()


@functools.cache
def _get_blas_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads the library that JAX calls)

    return ThreadpoolController().select(user_api="blas")
