"""Time the workloads and their peers, and check that their results agree."""

import argparse
import subprocess
import sys

import jax

import jaxlevel as jl
from benchmarks import against_hsgp, against_mgcv, against_numpy, mgcv, timing
from benchmarks.against_mgcv import THIN_PLATE, time_regression


def run_workload(letter: str) -> None:
    # Querying the backend initializes it, and D's subprocesses need the device to be free.
    has_accelerator = letter in "BC" and jax.default_backend() != "cpu"
    match letter:
        case "A":
            time_regression("A: 2,000 rows to a map", 2000, 2000, None, smooth=THIN_PLATE)
        case "B":
            mgcv_options = {"smooth": "te(x1, x2, k = 24)", "discrete": True}
            time_regression("B: 1e6 rows to a map", 10**6, 10_000, jl.BSpline(24), **mgcv_options)
            if has_accelerator:
                time_regression("B with 1e8 rows", 10**8, 10_000, jl.BSpline(24))
        case "C":
            against_numpy.time_radius("C: R from 10,000 draws", 10_000, with_peer=True)
            if has_accelerator:
                against_numpy.time_radius("C with 1e6 draws", 10**6, with_peer=False)
        case "D":
            against_mgcv.time_command_line("D: A as a whole command")
        case "E":
            against_mgcv.time_batch("E: 1,000 responses, a map each", 1000)
        case "F":
            against_numpy.time_given_draws("F: a map from 2,000 given draws")
        case "G":
            against_numpy.time_image("G: a 1,024 x 1,024 image, fit and R")
        case "H":
            against_hsgp.time_logistic_surface("H: 1,000 effective draws in NumPyro")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="?", default="ABCDEFGH", help="letters (default all)")
    workloads = parser.parse_args().workloads
    if len(workloads) == 1:
        run_workload(workloads)
        return
    # One process per workload isolates its compilation and its peak memory.
    code = "from benchmarks.timing import describe_hardware; print(describe_hardware())"
    subprocess.run([sys.executable, "-c", code], check=True)
    if not mgcv.is_available():
        print(mgcv.MISSING_MESSAGE)
    timing.print_header(*timing.WORKLOAD_COLUMNS)
    for letter in workloads:
        subprocess.run([sys.executable, "-m", "benchmarks.speed", letter], check=True)


if __name__ == "__main__":
    main()
