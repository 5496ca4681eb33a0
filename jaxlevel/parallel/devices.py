"""Device placement: which devices run the kernels, and at what precision."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from jaxlevel.parallel.lockstep import batch_calls, is_key

_AXIS_NAME = "work"


class Placement(NamedTuple):
    mesh: Mesh | None = None  # one-dimensional; None for JAX's default device
    is_float32: bool = False  # the mesh computes in float32, and the host's CPU solves in float64

    @property
    def size(self) -> int:
        return 1 if self.mesh is None else self.mesh.size

    def restrict_to_local_devices(self) -> "Placement":
        """Restrict the mesh to the devices of this process."""
        if self.mesh is None:
            return self
        return build_placement(self.mesh.local_devices, self.is_float32)

    def run[T](self, kernel: Callable[..., T], *args: object, **static: object) -> T:
        """Call a kernel that takes a `mesh`, on host arrays that are equal in every process."""
        if self.mesh is None:
            return batch_calls(kernel)(*args, **static)
        args = jax.tree.map(lambda leaf: leaf if is_key(leaf) else np.asarray(leaf), args)
        with jax.enable_x64(not self.is_float32):  # also casts the arguments
            result = jax.device_get(kernel(*args, mesh=self.mesh, **static))
        return jax.tree.map(lambda leaf: leaf.astype(float), result)


_PLACEMENT = contextvars.ContextVar[Placement | None]("placement", default=None)


def build_placement(devices: Sequence[jax.Device], is_float32: bool | None = None) -> Placement:
    """By default only TPUs, which have no usable float64, compute in float32."""
    mesh = Mesh(np.ravel(devices), (_AXIS_NAME,))
    return Placement(mesh, mesh.devices[0].platform == "tpu" if is_float32 is None else is_float32)


def get_placement() -> Placement:
    """The placement set by `use_placement`, else by `jax.set_mesh`, else by the default device."""
    if (placement := _PLACEMENT.get()) is not None:
        return placement
    if (mesh := get_caller_mesh()) is not None:
        # Local devices only: nothing guarantees that the other processes make the same call.
        return build_placement(mesh.local_devices)
    device = get_default_device()
    return build_placement([device]) if device.platform == "tpu" else Placement()


@contextlib.contextmanager
def use_placement(placement: Placement) -> Iterator[None]:
    token = _PLACEMENT.set(placement)
    try:
        yield
    finally:
        _PLACEMENT.reset(token)


def get_caller_mesh() -> Mesh | None:
    """The mesh of an enclosing `jax.set_mesh`, if any."""
    try:
        mesh = jax.sharding.get_mesh()
    except ValueError:  # inside a transformation, where the mesh can be neither read nor set
        return None
    return None if mesh.empty else mesh


def get_default_device() -> jax.Device:
    setting = jax.default_device.value  # a device, a platform name or None
    return setting if isinstance(setting, jax.Device) else jax.local_devices(backend=setting)[0]


def map_shards[T](function: Callable[..., T], mesh: Mesh | None, *arrays: Array) -> T:
    """Apply `function` to each device's shard of the leading axis, and stack the results."""
    if mesh is None:
        return jax.tree.map(lambda leaf: leaf[None], function(*arrays))

    @jax.shard_map(mesh=mesh, in_specs=P(_AXIS_NAME), out_specs=P(), check_vma=False)
    def apply_and_gather(*shards: Array) -> T:
        return jax.lax.all_gather(function(*shards), _AXIS_NAME)

    return apply_and_gather(*arrays)


def gather_bytes(data: bytes) -> list[bytes]:
    """The `data` of every process, in process order."""
    from jax.experimental.multihost_utils import process_allgather

    lengths = np.ravel(process_allgather(np.int64(len(data))))
    padded = np.pad(np.frombuffer(data, np.uint8), (0, lengths.max() - len(data)))
    return [row[:n].tobytes() for row, n in zip(process_allgather(padded), lengths, strict=True)]


def get_process_indices(count: int, mesh: Mesh | None) -> range:
    """The indices in `range(count)` that are assigned to this process."""
    if mesh is None or not mesh.is_multi_process:
        return range(count)
    return range(jax.process_index(), count, jax.process_count())
