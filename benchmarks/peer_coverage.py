"""Measure a peer's coverage and undecided area on the first data sets of a study.

The peer is mgcv's band, or for densities a bootstrap band around a kernel estimate.
"""

import argparse
import math
import sys
import tomllib
from pathlib import Path

import numpy as np
from scipy.stats import norm

from benchmarks import mgcv
from benchmarks.timing import print_header, print_row
from jaxlevel.studies.cases import score_labels, summarize_scores
from jaxlevel.studies.config import read_cases

NODES_PER_AXIS = {1: 1000, 2: 128, 3: 28}
FAMILIES = {"binomial": "binomial()", "poisson": "poisson()", "negative_binomial": "nb()"}


def compute_kde_labels(x: np.ndarray, nodes: np.ndarray, level: float, seed: int) -> np.ndarray:
    """Label `nodes` with a Gaussian kernel estimate on the unit cube, reflected at its faces.

    The bandwidth is selected by least-squares cross-validation. The bootstrap band is on the
    square-root scale, which stabilizes the variance.
    """

    def evaluate_kernels(points: np.ndarray, bandwidth: np.ndarray) -> np.ndarray:
        factors = (
            sum(norm.pdf(at[:, None], mirrored, h) for mirrored in (data, -data, 2 - data))
            for at, data, h in zip(points.T, x.T, bandwidth, strict=True)
        )
        return math.prod(factors)

    def estimate_risk(bandwidth: np.ndarray) -> float:
        pairs = evaluate_kernels(x, bandwidth)
        leave_one_out = (pairs.sum() - pairs.trace()) / (len(x) * (len(x) - 1))
        return evaluate_kernels(x, np.sqrt(2) * bandwidth).mean() - 2 * leave_one_out

    scott = x.std(axis=0) * len(x) ** (-1 / (x.shape[1] + 4))
    bandwidth = min((scott * k for k in (0.3, 0.45, 0.65, 1, 1.4)), key=estimate_risk)
    matrix = evaluate_kernels(nodes, bandwidth)
    resample_counts = np.random.default_rng(seed).multinomial(
        len(x), np.full(len(x), 1 / len(x)), 500
    )
    root = np.sqrt(matrix.mean(axis=1))
    radius = np.quantile(
        np.abs(np.sqrt(resample_counts @ matrix.T / len(x)) - root).max(axis=1), 0.95
    )
    excess = root - np.sqrt(level)
    return np.sign(excess) * (np.abs(excess) > radius)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    args = parser.parse_args()
    if not mgcv.is_available():
        sys.exit(mgcv.MISSING_MESSAGE)

    print_header("Case", "Peer covers", "Peer area")
    for case in read_cases(tomllib.loads(args.config.read_text()), args.config.parent):
        ndim = len(case.domain)
        inputs = ", ".join(f"x{axis + 1}" for axis in range(ndim))
        smooth = f"s({inputs}, k = {min(40 if ndim == 1 else 300, case.n // 2)})"
        nodes = case.build_evaluation_grid(NODES_PER_AXIS[ndim])
        data_sets = [case.simulate(run) for run in range(args.runs)]
        if case.readings == "points":
            labels = [
                compute_kde_labels(x, nodes, case.level, run)
                for run, (x, _) in enumerate(data_sets)
            ]
        else:
            family = FAMILIES.get(case.readings, "gaussian()")
            level = 0.0 if case.readings in FAMILIES else case.level
            discrete = case.readings != "gaussian"  # several times faster on many rows
            maps = mgcv.compute_maps(
                data_sets, nodes, level, smooth=smooth, family=family, discrete=discrete
            )
            labels = [peer.labels for peer in maps]
        truth = case.evaluate_truth(nodes)
        scores = [score_labels(run_labels, truth, case.response_level) for run_labels in labels]
        summary = summarize_scores(scores)
        print_row(case.name, f"{summary['coverage']:.0%}", f"{summary['area']:.4f}")


if __name__ == "__main__":
    main()
