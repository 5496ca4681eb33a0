"""Device selection and the persistent compilation cache."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import jax
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh

from jaxlevel import validation
from jaxlevel.parallel.devices import build_placement, get_caller_mesh, use_placement


def compute_on(
    devices: Mesh | Sequence[jax.Device] | None = None,
    *,
    precision: Literal["float32", "float64"] | None = None,
) -> contextlib.AbstractContextManager[None]:
    """Distribute rows, draws and the members of a batch over `devices`, within a context.

    Args:
        devices: A `jax.sharding.Mesh` or a list of devices. The default is the mesh of an enclosing
            `jax.set_mesh`, or else `jax.devices()`. If the devices span several hosts, as after
            `jax.distributed.initialize`, every host must make the same calls.
        precision: With "float32", the default on TPUs, the devices sum rows and search draws in
            float32, and the small, ill-conditioned solve stays on the host's CPU in float64.

    Returns:
        A context manager. It does not affect the caller's own JAX code.

    Raises:
        InputError: If `precision` is neither "float32" nor "float64".
    """
    if devices is None:
        devices = get_caller_mesh() or jax.devices()
    if isinstance(devices, Mesh):
        devices = list(devices.devices.flat)
    if precision is None:
        return use_placement(build_placement(devices))
    validation.require_choice(precision, "precision", ["float32", "float64"])
    return use_placement(build_placement(devices, is_float32=precision == "float32"))


def cache_compilations() -> Path:
    """Store JAX's compiled programs on disk, so that later processes start faster.

    A cache directory that JAX is already configured with is kept. Otherwise it is `jaxlevel` in
    `$XDG_CACHE_HOME` or `~/.cache`, with mode 0700 because JAX executes its contents.

    Returns:
        The cache directory.

    Raises:
        OSError: If the directory cannot be created.
    """
    directory = jax.config.jax_compilation_cache_dir
    if not directory:
        directory = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "jaxlevel")
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.chmod(0o700)
        compilation_cache.set_cache_dir(str(directory))
        compilation_cache.reset_cache()  # or a process that has compiled already would ignore it
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    return Path(directory)
