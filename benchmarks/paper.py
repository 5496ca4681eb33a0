"""Time the paper's study in a new process with an empty cache, against NumPy and SciPy."""

import functools
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from pathlib import Path

import contourpy
import numpy as np
from scipy.interpolate import BSpline, NdBSpline
from scipy.linalg import cho_solve, solve_triangular
from scipy.spatial import KDTree

from jaxlevel.studies import surfaces
from jaxlevel.studies.paper import Experiment, summarize_runs

CONFIG = Path(__file__).parents[1] / "configs" / "paper.toml"
NODES = np.linspace(-1, 1, 128)


def build_knots(size: int, order: int) -> np.ndarray:
    return np.pad(np.linspace(-1, 1, size - order + 2), order - 1, mode="edge")


def build_design_matrix(columns: np.ndarray, sizes: tuple[int, int], order: int) -> np.ndarray:
    a, b = (
        BSpline.design_matrix(x, build_knots(size, order), order - 1).toarray()
        for x, size in zip(columns, sizes, strict=True)
    )
    return (a[:, :, None] * b[:, None, :]).reshape(len(a), -1)


def compute_suprema(coefficients: np.ndarray, size: int, order: int) -> np.ndarray:
    """Follow the paper: the best grid node, then gradient ascent, vectorized over draws."""
    spline = BSpline(build_knots(size, order), np.eye(size), order - 1)
    nodes = np.reshape(np.meshgrid(NODES, NODES, indexing="ij"), (2, -1))
    grid_basis = build_design_matrix(nodes, (size, size), order)
    heights = np.abs(coefficients @ grid_basis.T)
    best, x = heights.max(axis=1), NODES[np.array(np.divmod(heights.argmax(axis=1), len(NODES)))]
    tensors = coefficients.reshape(-1, size, size)
    for step in 0.01 * 0.7 ** np.arange(20):
        value, *gradient = (
            np.einsum("si,sij,sj->s", spline(x[0], i), tensors, spline(x[1], j))
            for i, j in ((0, 0), (1, 0), (0, 1))
        )
        best = np.maximum(best, np.abs(value))
        x = np.clip(x + step * np.sign(value * np.array(gradient)), -1, 1)
    return best


def extract_contour(function: Callable[[np.ndarray], np.ndarray], level: float) -> np.ndarray:
    nodes = np.linspace(-1, 1, 384)
    values = function(np.reshape(np.meshgrid(nodes, nodes), (2, -1)).T).reshape(384, 384)
    return np.concatenate(contourpy.contour_generator(nodes, nodes, values).lines(level))


def compute_numpy_run(study: Experiment, run: int) -> dict[str, object]:
    (x, y), rng = study.case.simulate(run), np.random.default_rng(run)

    @functools.cache
    def fit(sizes: tuple[int, int]) -> tuple[float, np.ndarray, np.ndarray, float]:
        matrix = build_design_matrix(x.T, sizes, study.order)
        prior_precision = np.eye(matrix.shape[1]) / study.prior_covariance
        lower = np.linalg.cholesky(matrix.T @ matrix + prior_precision)
        mean = cho_solve((lower, True), matrix.T @ y)
        variance = (y @ y - mean @ (matrix.T @ y)) / len(y)
        log_det = 2 * np.log(np.diag(lower)).sum() + len(mean) * np.log(study.prior_covariance)
        return -len(y) * np.log(variance) - log_det, mean, lower, np.sqrt(variance)

    candidates = range(study.order, study.max_size + 1)
    mode, previous = max(((j, j) for j in candidates), key=lambda sizes: fit(sizes)[0]), None
    common = mode[0]
    while mode != previous:
        previous = mode
        mode = max(((j, mode[1]) for j in candidates), key=lambda sizes: fit(sizes)[0])
        mode = max(((mode[0], j) for j in candidates), key=lambda sizes: fit(sizes)[0])

    _, mean, lower, sigma = fit((study.size, study.size))

    def sample_suprema(draws: int) -> np.ndarray:
        deviations = sigma * solve_triangular(lower.T, rng.standard_normal((len(mean), draws))).T
        return compute_suprema(deviations, study.size, study.order)

    quantile = np.quantile(sample_suprema(study.radius_draws), study.credibility, method="higher")
    radius, knot_vector = study.rho * quantile, build_knots(study.size, study.order)
    surface = NdBSpline((knot_vector, knot_vector), mean.reshape(study.size, -1), study.order - 1)
    estimate, truth = (
        extract_contour(surface, study.level),
        extract_contour(surfaces.paper, study.level),
    )
    slopes = np.hypot(surface(estimate, nu=(1, 0)), surface(estimate, nu=(0, 1)))
    return {
        "common_mode": common,
        "mode": mode,
        "radius": radius,
        "c1": 6 / slopes.min(),
        "credibility": np.mean(sample_suprema(study.credibility_draws) <= radius),
        "hausdorff": max(
            KDTree(a).query(b)[0].max() for a, b in ((estimate, truth), (truth, estimate))
        ),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "jaxlevel", "study", CONFIG, "--out", directory, "--json"]
        start = time.perf_counter()
        output = subprocess.check_output(command, env=os.environ | {"XDG_CACHE_HOME": directory})
        seconds = time.perf_counter() - start
    print(f"jaxlevel, with start-up, compilation and figures: {seconds:.1f} s\n{output.decode()}")

    config = tomllib.loads(CONFIG.read_text())
    study = Experiment(**{key: value for key, value in config.items() if key != "kind"})
    start = time.perf_counter()
    results = summarize_runs(study, [compute_numpy_run(study, run) for run in range(study.runs)])
    peer_seconds = time.perf_counter() - start
    print(f"NumPy, without figures: {peer_seconds:.1f} s\n{json.dumps(results)}")
    print(f"Ratio: {peer_seconds / seconds:.1f}")


if __name__ == "__main__":
    main()
