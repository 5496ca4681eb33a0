"""mgcv's three-way map, through Rscript."""

import functools
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

MISSING_MESSAGE = "mgcv is skipped: install R and mgcv (Debian: r-cran-mgcv libopenblas0-pthread)."


class Map(NamedTuple):
    labels: np.ndarray
    fit_seconds: float
    band_seconds: float


@functools.cache
def is_available() -> bool:
    if not shutil.which("Rscript"):
        return False
    return subprocess.run(["Rscript", "-e", "library(mgcv)"], capture_output=True).returncode == 0


def compute_maps(
    data_sets: Sequence[tuple[np.ndarray, np.ndarray]],
    nodes: np.ndarray,
    level: float,
    *,
    smooth: str,
    discrete: bool = False,
    draws: int = 2000,
    family: str = "gaussian()",
) -> list[Map]:
    """Compute a 95% map for each data set, all in one R process."""
    script = Path(__file__).with_name("mgcv_band.R")
    with tempfile.TemporaryDirectory() as directory:
        nodes.tofile(Path(directory, "nodes.bin"))
        paths = [Path(directory, f"data{index:04}.bin") for index in range(len(data_sets))]
        for path, (x, y) in zip(paths, data_sets, strict=True):
            np.column_stack([x, y]).tofile(path)
        settings = [nodes.shape[1], f"y ~ {smooth}", str(discrete).upper(), level, draws, family]
        subprocess.run(["Rscript", script, directory, *map(str, settings)], check=True)
        results = [np.fromfile(f"{path}.out") for path in paths]
    return [Map(result[:-2], *result[-2:]) for result in results]
