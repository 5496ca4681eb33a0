"""A rough field fitted to Gaussian rows: kriging, its calibration, and the tabulated posterior."""

import math
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxlevel.bases import TensorBasis
from jaxlevel.inference.calibration import Calibration, calibrate_errors
from jaxlevel.inference.kriging import Kriging, Prediction
from jaxlevel.inference.leave_one_out import MAX_LEVERAGE, LeftOut, get_sample_slice
from jaxlevel.inference.sites import merge_rows
from jaxlevel.models.covariance import Covariance
from jaxlevel.posterior import RandomFunction, RoughFunction
from jaxlevel.posterior.rough import select_nodes
from jaxlevel.posterior.tukey import recover_scores

_NODES_PER_SPACING = 8
# By dimension, the least and the most cells along an axis: of the tables, and of the draws.
_TABLE_CELLS = {1: (2048, 2**20), 2: (256, 1024), 3: (64, 128), 4: (16, 32)}
_DRAW_CELLS = {1: (1024, 2**16), 2: (128, 512), 3: (32, 64), 4: (16, 16)}
_OCTAVE_COUNT = 5

_compute_semivariogram = jax.jit(Covariance.compute_semivariogram)


class RoughField:
    """Unless `noise_variance` or repeated sites identify noise, all variation counts as field."""

    def __init__(
        self, x: np.ndarray, values: np.ndarray, noise_variance: np.ndarray | None
    ) -> None:
        self._center, self._spread = values.mean(), values.std()
        standardized = (values - self._center) / self._spread
        known = None if noise_variance is None else noise_variance / self._spread**2
        sites, self._site_of_row, row_variance = merge_rows(x, standardized, known)
        self._kriging = Kriging(sites)

        # The sites of the sampled rows are left out in turn.
        rows = get_sample_slice(len(values))
        self._row_values, self._row_variance = standardized[rows], row_variance[rows]
        self._tested, self._tested_of_row = np.unique(self._site_of_row[rows], return_inverse=True)
        self._observed = sites.select(self._tested)
        self._left_out = self._kriging.predict_left_out(self._tested)

    @property
    def tested_count(self) -> int:
        return len(self._tested)

    @property
    def rough_share(self) -> float:
        """The share of a left-out site's predictive variance that is neither white nor noise."""
        left_out, noise = self._left_out, self._observed.noise_variance
        total = left_out.field_variance + left_out.noise_variance + noise
        return float(1 - np.median((self._kriging.covariance.white + noise) / total))

    def compare_with_smoother(self, residuals: np.ndarray, leverage: np.ndarray) -> float:
        """Return the log ratio of kriging's leave-one-site-out squared error to a smoother's.

        `residuals` are those of all rows, and `leverage` that of the sampled rows.
        """
        counts = np.bincount(self._site_of_row)
        means = (np.bincount(self._site_of_row, residuals) / counts)[self._tested] / self._spread
        per_row = np.bincount(self._tested_of_row, leverage) / np.bincount(self._tested_of_row)
        site_leverage = (per_row * counts[self._tested]).clip(max=MAX_LEVERAGE)
        weights = 1 / (self._observed.noise_variance + self._left_out.field_variance.mean())
        own = np.sum(weights * (self._observed.values - self._left_out.mean) ** 2)
        other = np.sum(weights * (means / (1 - site_leverage)) ** 2)
        # The smoother chose its weights with every site present, which favors a flexible one.
        return math.log(own / other) - math.log1p((2 * site_leverage.mean()) ** 4)

    def build_posterior(
        self, trend: RandomFunction, effects_root: np.ndarray | None
    ) -> tuple[RoughFunction, LeftOut]:
        calibration = calibrate_errors(self._left_out, self._observed)
        site_count, ndim = self._kriging.sites.points.shape
        requested = 2 ** round(math.log2(_NODES_PER_SPACING * site_count ** (1 / ndim)))
        cell_count = int(np.clip(requested, *_TABLE_CELLS[ndim]))
        draw_cells = int(np.clip(cell_count // 2, *_DRAW_CELLS[ndim]))
        lattice = self._kriging.predict_lattice(cell_count)
        lags = np.r_[0.5 / cell_count, 0.75 * 2.0 ** np.arange(_OCTAVE_COUNT - 1) / draw_cells]
        within_cell, *by_octave = np.asarray(_compute_semivariogram(self._kriging.covariance, lags))

        variance = self._spread**2 * self._compute_variance(lattice, calibration, within_cell)
        if effects_root is not None:
            nodes = [np.linspace(0, 1, cell_count + 1)] * ndim
            variance += np.asarray(_compute_grid_variance(trend.basis, effects_root, nodes))
        # A node's variance fills the octaves from the finest up, so only gaps have long ranges.
        stationary = select_nodes(lattice.field_variance + lattice.noise_variance, draw_cells + 1)
        cumulative = np.multiply.outer([0, *by_octave, np.inf], 1 / stationary).clip(max=1)
        tables: list[Any] = [
            self._center + self._spread * lattice.mean,
            np.sqrt(variance),
            calibration.compute_side_scales(select_nodes(lattice.mean, draw_cells + 1)),
            np.sqrt(np.diff(cumulative, axis=0).clip(0)),
        ]
        function = RoughFunction._make([*tables, calibration.tail, calibration.scale_error, trend])
        return function, self._describe_rows(calibration)

    def _compute_variance(
        self, lattice: Prediction, calibration: Calibration, within_cell: float
    ) -> np.ndarray:
        amplitude = calibration.compute_amplitude(lattice)
        variance = amplitude * lattice.field_variance.clip(within_cell)
        # In a gap, variance beyond the tested range reverts halfway to the stationary amplitude.
        untested = (lattice.field_variance - calibration.max_stationary_variance).clip(0)
        variance += (1 - amplitude) / 2 * untested
        variance = variance.clip(_estimate_interpolation_variance(lattice.mean))
        # An underestimated white component must not leave the surroundings of a site certain.
        variance = variance.clip(calibration.min_variance)
        return variance + lattice.noise_variance

    def _describe_rows(self, calibration: Calibration) -> LeftOut:
        errors = self._row_values - self._left_out.mean[self._tested_of_row]
        variance = (calibration.variances + self._left_out.noise_variance)[self._tested_of_row]
        scores = recover_scores(
            errors / np.sqrt(variance + self._row_variance), calibration.tail[0]
        )
        return LeftOut(self._spread * errors, scores, self._spread * np.sqrt(self._row_variance))


@jax.jit
def _compute_grid_variance(basis: TensorBasis, root: Array, nodes: list[Array]) -> Array:
    return (basis.evaluate_grid(root, nodes) ** 2).sum(axis=-1)


def _estimate_interpolation_variance(table: np.ndarray) -> np.ndarray:
    """Return the squared error of linear interpolation at a cell's center, by second differences.

    It matters only where the sites are about as dense as the lattice.
    """
    variance = np.zeros_like(table)
    for axis in range(table.ndim):
        padding = [(int(each == axis),) * 2 for each in range(table.ndim)]
        variance += (np.pad(np.diff(table, 2, axis), padding, mode="edge") / 8) ** 2
    return variance
