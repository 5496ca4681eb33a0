"""Predict the test cells of Heaton and others' satellite benchmark (see docs/real-data.md)."""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.stats import norm

import jaxlevel as jl
from benchmarks import peer_gpboost
from benchmarks.timing import describe_hardware, print_header, print_row, time_calls

QUANTILE_COUNT = 100

type QuantileFunction = Callable[[float], np.ndarray]


class Split(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    test_x: np.ndarray
    test_y: np.ndarray
    domain: list[tuple[float, float]]


class Prediction(NamedTuple):
    """The distribution of a new observation at each test cell, with its 95% interval."""

    mean: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    compute_quantile: QuantileFunction


def load_split(path: Path, stride: int) -> Split:
    with np.load(path) as data:
        axes = [data[name][::stride] for name in ("x", "y")]
        values, train, test = (data[name][::stride, ::stride] for name in ("temp", "train", "test"))
    points, values = np.stack(np.meshgrid(*axes, indexing="ij"), -1), values.astype(float)
    domain = [(axis.min(), axis.max()) for axis in axes]
    return Split(points[train], values[train], points[test], values[test], domain)


def build_prediction(mean: np.ndarray, compute_quantile: QuantileFunction) -> Prediction:
    return Prediction(mean, compute_quantile(0.025), compute_quantile(0.975), compute_quantile)


def predict_jaxlevel(split: Split, seed: int) -> Prediction:
    posterior = jl.regression(split.x, split.y, domain=split.domain, seed=seed)
    distribution = posterior.predict_observations(split.test_x)

    def compute_quantile(probability: float) -> np.ndarray:
        return np.asarray(distribution.icdf(np.full(len(split.test_x), probability)))

    return build_prediction(np.asarray(distribution.mean), compute_quantile)


def predict_gpboost(split: Split) -> Prediction:
    mean, sd = peer_gpboost.predict_exponential(split.x, split.y, split.test_x)
    return build_prediction(mean, norm(mean, sd).ppf)


def compute_crps(compute_quantile: QuantileFunction, y: np.ndarray) -> float:
    """Return the mean CRPS: twice the integral of the quantile loss, by the midpoint rule."""
    losses = []
    for probability in (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT:
        errors = y - compute_quantile(probability)
        losses.append(np.mean(errors * (probability - (errors < 0))))
    return 2 * float(np.mean(losses))


def format_scores(prediction: Prediction, y: np.ndarray) -> list[str]:
    rmse = np.sqrt(np.mean((prediction.mean - y) ** 2))
    coverage = np.mean((prediction.lower <= y) & (y <= prediction.upper))
    return [f"{rmse:.3f}", f"{compute_crps(prediction.compute_quantile, y):.3f}", f"{coverage:.1%}"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains heaton_modis.npz")
    parser.add_argument("--gpboost", action="store_true", help="also run GPBoost")
    parser.add_argument("--stride", type=int, default=1, help="subsample each axis, for a trial")
    args = parser.parse_args(arguments)
    if args.stride < 1:
        parser.error(f"--stride must be at least 1, not {args.stride}.")
    if not (path := args.directory / "heaton_modis.npz").is_file():
        parser.error(f"{path} does not exist.")
    if args.gpboost:
        peer_gpboost.require_installed()
    split = load_split(path, args.stride)

    print(
        f"{len(split.y):,} training and {len(split.test_y):,} test cells; {describe_hardware()}\n"
    )
    print_header("Model", "RMSE", "CRPS", "95% coverage", "First call", "Warm")
    first, warm, prediction = time_calls(lambda seed: predict_jaxlevel(split, seed), 1)
    scores = format_scores(prediction, split.test_y)
    print_row("jaxlevel", *scores, f"{first:.1f} s", f"{warm:.1f} s")
    if args.gpboost:
        start = time.perf_counter()
        prediction = predict_gpboost(split)
        seconds = time.perf_counter() - start
        print_row("GPBoost", *format_scores(prediction, split.test_y), f"{seconds:.1f} s", "")
        print(f"\nTime over GPBoost's: {first / seconds:.2f} first, {warm / seconds:.2f} warm")


if __name__ == "__main__":
    main()
