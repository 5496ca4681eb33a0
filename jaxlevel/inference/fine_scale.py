"""Deciding whether data vary below the resolution of a spline, and kriging them if they do.

A screen of the spline's residuals comes first, so a smooth surface pays almost nothing.
"""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases import TensorBasis
from jaxlevel.inference.leave_one_out import LeftOut, RowFit, evaluate_row_fit, get_sample_slice
from jaxlevel.inference.rough_field import RoughField
from jaxlevel.inference.sites import NeighborIndex
from jaxlevel.inference.solver import Solution
from jaxlevel.inference.spline_fit import MIN_LOG_POSTERIOR_GAIN
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import Binomial, Gaussian, PointwiseLikelihood, Poisson
from jaxlevel.models.noise import Known
from jaxlevel.parallel.chunks import map_rows

_MAX_SMOOTH_EDF_SHARE = 0.12  # of the rows
_MAX_SMOOTH_SCORE = 4.0  # the z-score of the correlation between neighbors' residuals
_MAX_SCREEN_PAIRS = 5000
_MIN_SITE_COUNT = 50  # fewer cannot calibrate a rough field
# Kriging from few neighbors averages noise less well than a spline, by about this log ratio of
# squared errors. On a rough field it wins such ties, since the spline would be overconfident.
_LOG_ERROR_ALLOWANCE = 0.05
_MIN_ROUGH_SHARE = 0.4
_MIN_DOMINANT_ROWS = 2500  # with fewer, refining the spline is cheap, and the fit keeps a trend
_MAX_GROSS_WEIGHT = 0.01  # in the spline fit, of a row that is an error and not a high value
_CAVITY_VARIANCE = 1.0  # of a count's linear predictor about the spline
_NEWTON_STEPS = 30


@dataclasses.dataclass
class FineScale:
    """The test for one data set, under the `likelihood` that the caller declared."""

    likelihood: PointwiseLikelihood
    data: Data
    is_enabled: bool = True
    total_row_count: int | None = None  # if `data` are a sample of the rows that the trend fitted
    _dominant_field: RoughField | None = None

    def is_dominant(self, trend: Solution) -> bool:
        """Whether the field is so rough that no finer spline than `trend` is worth fitting."""
        if len(self.data.y) >= _MIN_DOMINANT_ROWS:
            field = self._find_better_field(trend, evaluate_row_fit(trend, self.data))
            self._dominant_field = field if field and field.rough_share > _MIN_ROUGH_SHARE else None
        return self._dominant_field is not None

    def select(
        self, trend: Solution, effects_root: np.ndarray | None = None
    ) -> tuple[Solution, LeftOut]:
        """Return `trend` or the rough field, whichever predicts better, and its predictions.

        `effects_root` (*basis.shape, k) is the uncertainty that covariates add to `trend`.
        """
        rows = evaluate_row_fit(trend, self.data)
        if not (field := self._dominant_field or self._find_better_field(trend, rows)):
            return trend, rows.leave_out()
        function, left_out = field.build_posterior(trend.function, effects_root)
        if self._dominant_field:  # the spline was left too coarse to differentiate
            function = function._replace(trend=None)
        weights = np.where(self._mark_gross_outliers(trend), 0.0, 1.0)
        return Solution(function, trend.model, trend.flexibility, outlier_weights=weights), left_out

    def _find_better_field(self, trend: Solution, rows: RowFit) -> RoughField | None:
        x = self.data.x[get_sample_slice(len(self.data.y))]
        if not self.is_enabled or not _screen_residuals(x, rows):
            return None
        if len(np.unique(x, axis=0)) < _MIN_SITE_COUNT:
            return None
        values, noise_variance, predictor = self._build_gaussian_rows(trend)
        values = np.where(self._mark_gross_outliers(trend), predictor, values)
        field = RoughField(self.data.x, values, noise_variance)
        log_ratio = field.compare_with_smoother(values - predictor, rows.leverage)
        is_rough = field.rough_share > _MIN_ROUGH_SHARE
        if is_rough and (self.total_row_count or 0) > len(x):
            return field  # a spline of all rows may predict better, but is not calibrated
        gain = (is_rough * _LOG_ERROR_ALLOWANCE - log_ratio) * field.tested_count / 2
        return field if gain > MIN_LOG_POSTERIOR_GAIN else None

    def _mark_gross_outliers(self, trend: Solution) -> np.ndarray:
        if trend.outlier_weights is None:
            return np.zeros(len(self.data.y), bool)
        return trend.outlier_weights < _MAX_GROSS_WEIGHT

    def _build_gaussian_rows(
        self, trend: Solution
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """Return a measurement of f at each row, its noise variance if known, and the trend."""
        basis, coefficients, data = trend.model.basis, trend.function.coefficients, self.data
        predictor = map_rows(functools.partial(_evaluate_trend, basis, coefficients), 2**14, data.x)
        if isinstance(self.likelihood, Gaussian):
            noise = self.likelihood.noise
            known = np.square(noise.sigma) / data.size if isinstance(noise, Known) else None
            return data.subtract_offset().y, known, predictor
        # Overdispersion is variation of the field itself, so only the sampling error is noise.
        sampling = Binomial() if isinstance(self.likelihood, Binomial) else Poisson()
        kernel = functools.partial(_linearize_counts, sampling)
        eta, variance = map_rows(kernel, 2**14, predictor + data.offset, data.y, data.size).T
        return eta - data.offset, variance, predictor


def _screen_residuals(x: np.ndarray, rows: RowFit) -> bool:
    """Whether the fit is flexible for its data, or nearest neighbors share their residuals."""
    if (edf_share := rows.leverage.mean()) > _MAX_SMOOTH_EDF_SHARE:
        return True
    indices = np.arange(0, len(x), -(-len(x) // _MAX_SCREEN_PAIRS))
    first, second = NeighborIndex(x).find_nearest(x[indices], 2).T
    own = rows.residuals[indices]
    other = rows.residuals[np.where(second == indices, first, second)]  # duplicates tie
    # Smoothing alone gives close residuals a correlation of about -edf_share.
    products = own * (other + edf_share * own)
    return bool(products.sum() > _MAX_SMOOTH_SCORE * math.sqrt(2 * np.square(products).sum()))


_evaluate_trend = jax.jit(TensorBasis.evaluate)


@jax.jit
def _linearize_counts(
    likelihood: PointwiseLikelihood, center: Array, y: Array, size: Array
) -> Array:
    """Return the working response and its variance, at the mode of each row's own posterior."""

    def take_newton_step(_: int, eta: Array) -> Array:
        gradient = likelihood.compute_score(eta, y, size) - (eta - center) / _CAVITY_VARIANCE
        curvature = likelihood.compute_information(eta, size) + 1 / _CAVITY_VARIANCE
        return eta + (gradient / curvature).clip(-1, 1)

    mode = jax.lax.fori_loop(0, _NEWTON_STEPS, take_newton_step, center)
    variance = 1 / likelihood.compute_information(mode, size)
    return jnp.stack([mode + variance * likelihood.compute_score(mode, y, size), variance], axis=1)
