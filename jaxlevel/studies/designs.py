"""Sampling designs, named as in configs. Each returns (n, d) points in the unit cube."""

import numpy as np

from jaxlevel.linalg.tensor import build_host_grid_points


def uniform(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    return rng.random((n, d))


def clustered(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """80% of the points lie in three tight clusters in the first two inputs."""
    centers = np.array([(0.25, 0.3), (0.7, 0.25), (0.5, 0.75)])[:, :d]
    points = rng.random((n, d))
    clustered_count = round(0.8 * n)
    points[:clustered_count, :2] = rng.normal(rng.choice(centers, clustered_count), 0.05)
    return points.clip(0, 1)


def pixels(_: np.random.Generator, n: int, d: int) -> np.ndarray:
    """A regular grid that includes the edges, with round(n^(1/d)) nodes per axis."""
    axes = [np.linspace(0, 1, round(n ** (1 / d)))] * d
    return build_host_grid_points(axes)
