"""Noise models, named as in configs. Each returns multiples of `noise_sd` at unit-cube points."""

import numpy as np


def gaussian(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    return rng.standard_normal(len(points))


def student4(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """Student t with four degrees of freedom, scaled to unit variance."""
    return rng.standard_t(4, len(points)) / np.sqrt(2)


def rising(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """Gaussian, with s.d. rising from 0.5 to 2 along the first input."""
    return gaussian(rng, points) * (0.5 + 1.5 * points[:, 0])
