"""Ten-fold cross-validated RMSE of the default fit on public data sets (see docs/coverage.md)."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import jaxlevel as jl
from benchmarks.timing import print_header, print_row

DATA_SETS = {
    "meuse": (["x", "y"], "log(zinc)"),
    "sic97": (["X", "Y"], "rainfall"),
    "walker_sample": (["X", "Y"], "V"),
    "quakes": (["long", "lat"], "depth"),
}


def format_rmse(errors: np.ndarray) -> str:
    return f"{np.sqrt(np.mean(np.square(errors))):.4g}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="contains NAME.csv for each data set")
    directory = parser.parse_args().directory

    print_header("Data", "RMSE")
    for name, (inputs, response) in DATA_SETS.items():
        table = pd.read_csv(directory / f"{name}.csv")
        x, y = table[inputs].to_numpy(float), table.eval(response).to_numpy(float)
        domain = np.column_stack([x.min(axis=0), x.max(axis=0)])
        errors = []
        for is_test in (np.arange(len(y)) % 10 == fold for fold in range(10)):
            posterior = jl.regression(x[~is_test], y[~is_test], domain=domain)
            errors.append(posterior.mean(x[is_test]) - y[is_test])
        print_row(f"{name}, {response}", format_rmse(np.concatenate(errors)))

    sample = pd.read_csv(directory / "walker_sample.csv")
    field = pd.read_csv(directory / "walker_exhaustive.csv")
    domain = [(field[name].min(), field[name].max()) for name in ("X", "Y")]
    posterior = jl.regression(sample[["X", "Y"]], sample["V"], domain=domain)
    print_row("walker, against the full field", format_rmse(posterior.mean(field) - field["V"]))


if __name__ == "__main__":
    main()
