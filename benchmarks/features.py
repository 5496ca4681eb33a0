"""Time each model and query, on the first call and warm, and measure how the cost scales."""

import argparse
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import expit

import jaxlevel as jl
from benchmarks.timing import (
    describe_hardware,
    get_peak_memory_gb,
    print_header,
    print_row,
    time_calls,
)
from jaxlevel.studies.surfaces import canyon

RNG = np.random.default_rng(0)
SQUARE = [(0, 1), (0, 1)]


def prepare_regression(
    n: int, likelihood: str = "gaussian", **options: Any
) -> Callable[[], jl.Posterior]:
    x = RNG.random((n, 2))
    f = canyon(x)
    if likelihood == "binomial":
        y = RNG.binomial(1, expit(3 * f))
    else:
        y = f + 0.2 * RNG.standard_t(30, n)
    return functools.partial(jl.regression, x, y, domain=SQUARE, likelihood=likelihood, **options)


def prepare_signal(side: int, **options: Any) -> Callable[[], jl.Posterior]:
    nodes = np.indices((side, side)).reshape(2, -1).T / (side - 1)
    values = canyon(nodes).reshape(side, side) + RNG.standard_normal((side, side))
    return functools.partial(jl.signal, values, **options)


def prepare_density(n: int) -> Callable[[], jl.Posterior]:
    return functools.partial(jl.density, RNG.beta(2, 4, (n, 2)), domain=SQUARE)


def prepare_sequence(n: int) -> Callable[[], jl.Posterior]:
    return functools.partial(jl.sequence, RNG.normal(0, 0.01, n), 1e4)


def time_models() -> None:
    fits = {
        "regression": (prepare_regression, 500, 200_000),
        "binomial": (functools.partial(prepare_regression, likelihood="binomial"), 2000, 100_000),
        "Student t": (functools.partial(prepare_regression, likelihood="student_t"), 500, 20_000),
        "Gibbs": (functools.partial(prepare_regression, prior=jl.SpikeSlabPrior()), 300, 20_000),
        "signal, side": (prepare_signal, 64, 512),
        "Matérn, side": (functools.partial(prepare_signal, prior=jl.MaternPrior()), 64, 256),
        "spike and slab, side": (
            functools.partial(prepare_signal, prior=jl.SpikeSlabPrior()),
            64,
            256,
        ),
        "density": (prepare_density, 2000, 10**6),
        "sequence, terms": (prepare_sequence, 100, 4096),
    }
    print_header("Data to map", "Size", "First call", "Warm")
    for name, (prepare, *sizes) in fits.items():
        for size in sizes:
            fit = prepare(size)
            first, warm, _ = time_calls(lambda _, fit=fit: fit().level_set(0.3), 1)
            print_row(name, f"{size:,}", f"{first:.1f} s", f"{warm:.2f} s")


def time_queries() -> None:
    posterior, nodes = prepare_regression(2000)(), RNG.random((10**5, 2))
    level_set_methods = ["volume", "components", "hausdorff_radius", "geojson", "to_frame"]
    queries = {
        "mean and sd at 1e5 points": lambda: (posterior.mean(nodes), posterior.sd(nodes)),
        "band": lambda: posterior.band(nodes),
        "derivative map": lambda: posterior.derivative((1, 0)).level_set(0),
        "contours": lambda: posterior.level_set(-0.3).contours,
    } | {
        name: lambda name=name: getattr(posterior.level_set(-0.3), name)()
        for name in level_set_methods
    }
    print_header("Query", "First call", "Warm")
    for name, query in queries.items():
        first, warm, _ = time_calls(lambda _, query=query: query(), 1)
        print_row(name, f"{first:.1f} s", f"{warm:.2f} s")


def time_scaling() -> None:
    options = {"domain": SQUARE, "basis": jl.BSpline(24)}
    x, y = prepare_regression(10**6).args

    def generate_chunks(count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        signal = canyon(x)
        return ((x, signal + RNG.standard_normal(len(x))) for _ in range(count // len(x)))

    posterior = jl.regression(x[:2000], y[:2000], **options)
    tile_rows = functools.cache(lambda n: (np.tile(x, (n // len(x), 1)), np.tile(y, n // len(x))))

    def map_batch(count: int) -> Sequence[jl.LevelSet]:
        return jl.batch(x[:2000], np.tile(y[:2000, None], count), **options).level_set(-0.3)

    # Peak memory never decreases, so the tasks that should use constant memory come first.
    tasks = {
        "draws": (lambda n: posterior.level_set(-0.3, draws=n), 10**4, 10**5),
        "streamed rows": (lambda n: jl.stream(generate_chunks(n), **options), 10**7, 10**8),
        "grid nodes": (lambda n: posterior.level_set(-0.3, grid=round(n**0.5)), 10**4, 10**5),
        "members": (map_batch, 20, 200),
        "rows in memory": (lambda n: jl.regression(*tile_rows(n), **options), 10**6, 10**7),
    }
    print_header("Count of", "Sizes", "Warm", "Ratio", "Peak memory so far")
    for name, (task, *sizes) in tasks.items():
        (small, before), (large, after) = (
            (time_calls(lambda _, n=n, task=task: task(n), 1).warm, get_peak_memory_gb())
            for n in sizes
        )
        times, memory = f"{small:.2f} s, {large:.2f} s", f"{before:.2f}, {after:.2f} GB"
        print_row(name, f"{sizes[0]:,}; {sizes[1]:,}", times, f"{large / small:.1f}", memory)


if __name__ == "__main__":
    parts = {"scaling": time_scaling, "models": time_models, "questions": time_queries}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    run_part = parts[parser.parse_args().part]
    print(describe_hardware())
    run_part()
