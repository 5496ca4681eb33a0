"""Timing and reporting, shared by the benchmarks."""

import resource
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from jaxlevel.studies.markdown import format_row, format_table

WORKLOAD_COLUMNS = ("Workload", "First call", "Warm", "Peer", "Ratio", "Check")


class Timing[T](NamedTuple):
    first: float  # seconds, with compilation
    warm: float  # seconds
    result: T


def time_calls[T](function: Callable[[int], T], repeat_count: int = 5) -> Timing[T]:
    """Time the first call and the median of the rest. The argument selects a seed or data set."""
    seconds = []
    for index in range(repeat_count + 1):
        start = time.perf_counter()
        result = function(index)
        seconds.append(time.perf_counter() - start)
    return Timing(seconds[0], float(np.median(seconds[1:])), result)


def print_header(*columns: str) -> None:
    print(format_table(columns), flush=True)


def print_row(*cells: object) -> None:
    print(format_row(cells), flush=True)


def print_workload(
    name: str, ours: Timing, peer: str, peer_seconds: float | None, check: str
) -> None:
    comparison = ["skipped", ""]
    if peer_seconds:
        comparison = [f"{peer}, {peer_seconds:.2f} s", f"{peer_seconds / ours.warm:.1f}x"]
    print_row(name, f"{ours.first:.1f} s", f"{ours.warm:.3f} s", *comparison, check)


def exit_unless(condition: bool | np.bool, message: str) -> None:
    if not condition:
        sys.exit(message)


def check_no_opposite_labels(name: str, labels: np.ndarray, peer_labels: np.ndarray) -> None:
    exit_unless(np.all(labels * peer_labels >= 0), f"{name}: some labels oppose the peer's.")


def get_peak_memory_gb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def describe_hardware() -> str:
    return f"JAX {jax.__version__} on {jax.device_count()} x {jax.devices()[0].device_kind}"
