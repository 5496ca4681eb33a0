"""The public API computes in float64 without changing the caller's JAX settings."""

import contextlib
import functools
from collections.abc import Callable

import jax

from jaxlevel.parallel import devices


def run_in_float64[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` with x64 enabled, on the caller's devices.

    `function` must return NumPy arrays: outside the scope, JAX truncates its float64 arrays.
    """

    @functools.wraps(function)
    def wrapper(*args: P.args, **kwargs: P.kwargs) -> T:
        placement = devices.get_placement()
        with (
            jax.enable_x64(True),
            devices.use_placement(placement),
            contextlib.ExitStack() as stack,
        ):
            if (mesh := devices.get_caller_mesh()) is not None:
                # It would replicate every kernel, and conflict with the mesh of `placement`.
                stack.enter_context(jax.set_mesh(None))
                stack.enter_context(jax.default_device(mesh.local_devices[0]))
            if placement.is_float32:
                stack.enter_context(jax.default_device(jax.local_devices(backend="cpu")[0]))
            return function(*args, **kwargs)

    return wrapper
