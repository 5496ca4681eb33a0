"""Workloads A, B, D and E, compared with mgcv."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import jaxlevel as jl
from benchmarks import mgcv
from benchmarks.timing import (
    Timing,
    check_no_opposite_labels,
    exit_unless,
    get_peak_memory_gb,
    print_workload,
    time_calls,
)
from jaxlevel.api.batch import Batch
from jaxlevel.studies import surfaces
from jaxlevel.studies.cases import Case

LEVEL, DOMAIN = 2.1, [(0, 1), (0, 1)]
THIN_PLATE = "s(x1, x2, k = 300)"


def time_regression(
    name: str, n: int, draws: int, basis: jl.BSpline | None, **mgcv_options: Any
) -> None:
    """Time a fit and its labels. Without `mgcv_options`, the peer is skipped."""
    case = Case("ring", surfaces.ring, LEVEL, n=n)
    data_sets = [case.simulate(run) for run in range(6 if mgcv_options else 2)]
    nodes, initial_memory = case.build_evaluation_grid(128), get_peak_memory_gb()

    def compute_labels(index: int) -> np.ndarray:
        posterior = jl.regression(*data_sets[index % len(data_sets)], domain=DOMAIN, basis=basis)
        return posterior.level_set(LEVEL, draws=draws, grid=128).classify(nodes)

    ours = time_calls(compute_labels)
    check = f"peak memory up {get_peak_memory_gb() - initial_memory:.2f} GB"
    if not mgcv_options or not mgcv.is_available():
        return print_workload(name, ours, "mgcv", None, check)
    *_, peer = mgcv.compute_maps(data_sets[-2:], nodes, LEVEL, draws=draws, **mgcv_options)
    check_no_opposite_labels(name, ours.result, peer.labels)
    seconds = peer.fit_seconds + peer.band_seconds
    return print_workload(name, ours, "mgcv", seconds, f"no opposite labels; {check}")


def time_command_line(name: str) -> None:
    """Time whole processes. The first starts with an empty compilation cache."""
    case = Case("ring", surfaces.ring, LEVEL)
    data_sets, nodes = [case.simulate(run) for run in range(4)], case.build_evaluation_grid(128)
    options = f"--inputs a,b --response f --level {LEVEL} --json".split()
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | {"XDG_CACHE_HOME": directory}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        paths = [Path(directory, f"{index}.csv") for index in range(len(data_sets))]
        for path, data in zip(paths, data_sets, strict=True):
            np.savetxt(path, np.c_[*data], delimiter=",", header="a,b,f", comments="")

        def run_command(index: int) -> dict:
            command = [sys.executable, "-m", "jaxlevel", "regression", paths[index], *options]
            process = subprocess.run(command, env=environment, capture_output=True, check=True)
            return json.loads(process.stdout)

        ours = time_calls(run_command, 3)
    if not mgcv.is_available():
        return print_workload(name, ours, "Rscript", None, "")
    peer = time_calls(
        lambda i: mgcv.compute_maps([data_sets[i]], nodes, LEVEL, smooth=THIN_PLATE), 2
    )
    peer_above = np.mean(peer.result[0].labels > 0)
    check = f"first call {ours.first / peer.warm:.1f} times the peer; "
    check += f"above {ours.result['shares']['above']:.1%} and {peer_above:.1%}"
    return print_workload(name, ours, "Rscript", peer.warm, check)


def time_batch(name: str, response_count: int) -> None:
    """Time a batch. The peer's time is extrapolated from three responses."""
    case, rng = Case("ring", surfaces.ring, LEVEL), np.random.default_rng(0)
    (x, _), nodes = case.simulate(0), case.build_evaluation_grid(128)
    y = surfaces.ring(x)[:, None] + 0.1 * rng.standard_normal((len(x), response_count))

    def time_level_sets(responses: np.ndarray) -> tuple[float, Batch]:
        start = time.perf_counter()
        level_sets = jl.batch(x, responses, domain=DOMAIN).level_set(LEVEL, grid=128)
        return time.perf_counter() - start, level_sets

    first_seconds, _ = time_level_sets(y[:, -4:] + 0.01)
    ours = Timing(first_seconds, *time_level_sets(y))
    exit_unless(not ours.result.failures, f"{name}: {ours.result.failures}")
    if not mgcv.is_available():
        return print_workload(name, ours, "mgcv", None, "")
    maps = mgcv.compute_maps([(x, column) for column in y.T[:4]], nodes, LEVEL, smooth=THIN_PLATE)
    for level_set, peer in zip(ours.result, maps, strict=False):
        check_no_opposite_labels(name, level_set.classify(nodes), peer.labels)
    seconds = response_count * np.mean([peer.fit_seconds + peer.band_seconds for peer in maps[1:]])
    check = "no opposite labels; the first call has 4 responses"
    return print_workload(name, ours, "mgcv", seconds, check)
