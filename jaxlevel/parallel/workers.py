"""Running the members of a batch concurrently, on the devices of the current placement."""

import functools
import math
import queue
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax

from jaxlevel.parallel import devices, lockstep
from jaxlevel.parallel.chunks import get_device_memory
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.parallel.threads import get_core_count

_ACCELERATOR_WIDTH = 256
_LOCKSTEP_THREADS = 2  # per device: the host code of one overlaps the kernels of the other


def run_members[T](
    task: Callable[[int], T], indices: Sequence[int], width: int | None = None
) -> Generator[tuple[int, T], None, None]:
    """Yield `(index, task(index))` in order of completion. `width` members share each kernel call.

    Closing the generator lets the running members finish, and starts no others.
    """
    mesh, is_float32 = devices.get_placement()
    default_device = jax.default_device.value
    local_devices = [devices.get_default_device()] if mesh is None else mesh.local_devices
    # A CPU runs one whole fit per core. An accelerator needs many fits in each kernel call.
    solves_on_cpu = is_float32 or local_devices[0].platform == "cpu"
    width = width or (1 if solves_on_cpu else _ACCELERATOR_WIDTH)
    cores_per_device = math.ceil(get_core_count() / len(local_devices))
    worker_devices = local_devices * (cores_per_device if width == 1 else _LOCKSTEP_THREADS)
    locks = {device: threading.Lock() for device in local_devices}
    outcomes = queue.SimpleQueue[tuple[int, T] | BaseException]()
    pending, is_stopped = iter(indices), False

    def forward_errors[A](function: Callable[[A], None], argument: A) -> None:
        try:
            function(argument)
        except BaseException as error:
            outcomes.put(error)

    def run_member(index: int) -> None:
        outcomes.put((index, task(index)))

    def iterate_tasks() -> Iterator[Callable[[], None]]:
        while not is_stopped and (index := next(pending, None)) is not None:
            yield functools.partial(forward_errors, run_member, index)

    @run_in_float64
    def run_tasks(device: jax.Device) -> None:
        if width > 1:
            max_bytes = get_device_memory(devices.get_default_device()) // _LOCKSTEP_THREADS
            lockstep.run_tasks(iterate_tasks(), width, max_bytes, locks[device])
        else:
            for run_task in iterate_tasks():
                run_task()

    def run_worker(device: jax.Device) -> None:
        placement = devices.build_placement([device], True) if is_float32 else devices.Placement()
        # The default device is part of the key of JAX's cache, so it is set only when necessary.
        with (
            devices.use_placement(placement),
            jax.default_device(default_device if mesh is None else device),
        ):
            run_tasks(device)

    with ThreadPoolExecutor(len(worker_devices)) as pool:
        try:
            for device in worker_devices[: math.ceil(len(indices) / width)]:
                pool.submit(forward_errors, run_worker, device)
            for _ in indices:
                if isinstance(outcome := outcomes.get(), BaseException):
                    raise outcome
                yield outcome
        finally:
            is_stopped = True
