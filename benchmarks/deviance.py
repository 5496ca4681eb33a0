"""Ten-fold cross-validated deviance of jaxlevel and mgcv (see docs/coverage.md)."""

import argparse
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import xlogy

import jaxlevel as jl
from benchmarks.timing import print_header, print_row

R_SCRIPT = Path(__file__).with_name("mgcv_folds.R")
# The inputs, the response, the exposure or None, and mgcv's formula and family.
DATA_SETS = {
    "mack": (
        ["lon", "lat"],
        "egg.count",
        "net.area",
        "s(lon, lat, k = 100) + offset(log(net.area))",
        "nb()",
    ),
    "bird": (["x", "y"], "crestlark", None, "s(x, y, k = 300)", "binomial()"),
}


def compute_deviances(y: np.ndarray, mean: np.ndarray, *, counts: bool) -> dict[str, float]:
    log_ratio = xlogy(y, y / mean)
    if not counts:
        return {"binomial": 2 * np.sum(log_ratio + xlogy(1 - y, (1 - y) / (1 - mean)))}
    return {
        "Poisson": 2 * np.sum(log_ratio - y + mean),
        "negative binomial of shape 1": 2
        * np.sum(log_ratio - (y + 1) * np.log((y + 1) / (mean + 1))),
    }


def predict_folds(x: np.ndarray, y: np.ndarray, exposure: np.ndarray | None) -> np.ndarray:
    """Return out-of-fold means: of counts if there is an `exposure`, else of binary outcomes."""
    domain, means = np.c_[x.min(axis=0), x.max(axis=0)], np.empty(len(y))
    for is_test in (np.arange(len(y)) % 10 == fold for fold in range(10)):
        options = {"likelihood": "binomial"}
        if exposure is not None:
            options = {"likelihood": "poisson", "exposure": exposure[~is_test]}
        posterior = jl.regression(x[~is_test], y[~is_test], domain=domain, **options)
        means[is_test] = posterior.mean(x[is_test])
    return means if exposure is None else means * exposure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains NAME.csv for each data set")
    directory = parser.parse_args().directory

    print_header("Data", "Deviance", "jaxlevel", "mgcv", "Over mgcv")
    for name, (inputs, response, exposure, smooth, family) in DATA_SETS.items():
        table = pd.read_csv(path := directory / f"{name}.csv")
        x, y = table[inputs].to_numpy(float), table[response].to_numpy(float)
        means = predict_folds(x, y, table[exposure].to_numpy() if exposure else None)
        command = ["Rscript", R_SCRIPT, path, f"{response} ~ {smooth}", family]
        peer_means = np.array(subprocess.check_output(command).split(), float)
        ours = compute_deviances(y, means, counts=bool(exposure))
        for kind, peer in compute_deviances(y, peer_means, counts=bool(exposure)).items():
            print_row(
                name, kind, f"{ours[kind]:.0f}", f"{peer:.0f}", f"{ours[kind] / peer - 1:+.1%}"
            )


if __name__ == "__main__":
    main()
