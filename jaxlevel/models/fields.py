"""Slowly varying random fields, for quantities that change over the domain."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
from jax import Array

from jaxlevel.linalg.tensor import apply_per_axis


@dataclasses.dataclass(frozen=True)
class CosineField:
    """A Gaussian field on the unit cube with average zero, average variance one and a Matérn
    spectrum (nu = 2), as a cosine series with standard normal coefficients."""

    ndim: int
    modes: int
    length: float

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.modes,) * self.ndim

    @property
    def amplitudes(self) -> np.ndarray:
        frequency = np.pi * np.linalg.norm(np.indices(self.shape), axis=0)
        power = (1 + (self.length * frequency) ** 2) ** -(2 + self.ndim / 2) * (frequency > 0)
        return np.sqrt(power / power.sum())

    def evaluate_grid(self, white: Array, grid: Sequence[np.ndarray]) -> Array:
        """Evaluate the field for coefficients of shape (*shape, batch)."""
        amplitudes = self.amplitudes[..., None].astype(white.dtype)
        return apply_per_axis(list(map(self._evaluate_cosines, grid)), amplitudes * white)

    def build_matrix(self, grid: Sequence[np.ndarray]) -> np.ndarray:
        """Return the map from flat coefficients to flat values on the grid."""
        return (
            functools.reduce(np.kron, map(self._evaluate_cosines, grid)) * self.amplitudes.ravel()
        )

    def _evaluate_cosines(self, x: np.ndarray) -> np.ndarray:
        mode = np.arange(self.modes)
        return np.where(mode > 0, np.sqrt(2), 1) * np.cos(np.pi * x[:, None] * mode)
