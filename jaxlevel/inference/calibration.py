"""The size and the shape of kriging's errors, estimated from its leave-one-out residuals.

A stationary covariance gives good predictions but poor error bars: real fields are rougher in some
places and at some levels than at others, and their errors are skewed and heavy-tailed.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from jaxlevel.inference.kriging import Prediction
from jaxlevel.inference.sites import JITTER, Sites
from jaxlevel.parallel.chunks import iterate_padded_chunks, sum_chunks
from jaxlevel.posterior.tukey import MAX_TAIL, TukeyH

# docs/method.md says how these were chosen.
_LEVEL_BANDWIDTH, _SKEW_BANDWIDTH = 0.06, 0.15  # in ranks of the predicted level, from 0 to 1
_PRIOR_SITES = 50  # this many over n of the stationary variance is added, for unsampled features
_SKEW_EXPONENT = 1.5  # of the semivariance ratio, which gives the scale of the heavier side
_SCALE_ERROR_FACTOR = 2.0  # about a quarter of the sites inform the scale near one level
_TESTED_QUANTILE = 0.05  # the residuals do not test variances beyond it, at either end

_RANKS, _TAILS = np.linspace(0, 1, 33), np.linspace(0, MAX_TAIL, 21)
_AMPLITUDE_STEPS = 100


class Calibration(NamedTuple):
    levels: np.ndarray  # quantiles of the predicted level
    level_roughness: np.ndarray  # at `levels`
    weights: np.ndarray  # in the amplitude: of a constant, the local and the level's roughness
    side_scales: np.ndarray  # (2, levels): of negative and of positive errors; at least one
    tail: np.ndarray  # the posterior mean and s.d. of Tukey's h
    scale_error: float  # the standard error of the overall log scale
    min_variance: float  # the least tested variance of the field's error
    max_stationary_variance: float  # the greatest tested `Prediction.field_variance`
    variances: np.ndarray  # of the field's error at each site left out

    def compute_amplitude(self, prediction: Prediction) -> np.ndarray:
        """Return the ratio of the error's variance to its value under stationarity."""
        features = _build_features(prediction, self.levels, self.level_roughness)
        return np.einsum("...k,k", features, self.weights)

    def compute_side_scales(self, mean: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(mean, self.levels, side) for side in self.side_scales])


def calibrate_errors(left_out: Prediction, observed: Sites) -> Calibration:
    errors, site_count = observed.values - left_out.mean, len(observed.values)
    noise_variance = left_out.noise_variance + observed.noise_variance
    levels = np.quantile(left_out.mean, _RANKS)
    ranks = left_out.mean.argsort().argsort() / (site_count - 1)

    def smooth_by_level(values: np.ndarray, bandwidth: float) -> np.ndarray:
        kernel = np.exp(-np.square((_RANKS[:, None] - ranks) / bandwidth) / 2)
        return kernel @ values / kernel.sum(axis=1)

    magnitudes = np.abs(errors) / np.sqrt(left_out.field_variance + noise_variance)
    level_roughness = np.pi / 2 * smooth_by_level(magnitudes, _LEVEL_BANDWIDTH) ** 2
    features = _build_features(left_out, levels, level_roughness)
    weights = _fit_amplitude(features, left_out.field_variance, noise_variance, errors)
    weights[0] += _PRIOR_SITES / site_count
    variances = features @ weights * left_out.field_variance
    min_variance = float(np.quantile(variances, _TESTED_QUANTILE))
    variances = variances.clip(min_variance)
    residuals = errors / np.sqrt(variances + noise_variance)

    sides = [(sign * residuals).clip(0) ** 2 for sign in (-1, 1)]
    semivariances = np.stack([smooth_by_level(side, _SKEW_BANDWIDTH) for side in sides])
    side_scales = (semivariances / (semivariances.mean(axis=0) + JITTER)).clip(1) ** _SKEW_EXPONENT
    lower, upper = (np.interp(left_out.mean, levels, side) for side in side_scales)
    return Calibration(
        levels,
        level_roughness,
        weights,
        side_scales,
        tail=_fit_tail(residuals / np.where(residuals > 0, upper, lower)),
        scale_error=_SCALE_ERROR_FACTOR * np.std(residuals**2) / math.sqrt(4 * site_count),
        min_variance=min_variance,
        max_stationary_variance=float(np.quantile(left_out.field_variance, 1 - _TESTED_QUANTILE)),
        variances=variances,
    )


def _build_features(prediction: Prediction, levels: np.ndarray, curve: np.ndarray) -> np.ndarray:
    by_level = np.interp(prediction.mean, levels, curve)
    return np.stack([np.ones_like(by_level), prediction.roughness, by_level], axis=-1)


def _fit_amplitude(
    features: np.ndarray, field_variance: np.ndarray, noise_variance: np.ndarray, errors: np.ndarray
) -> np.ndarray:
    """Maximize a Gaussian quasi-likelihood under Gamma(2) priors, by multiplicative updates."""
    design, prior_rate = features * field_variance[:, None], 3 * features.mean(axis=0) + JITTER
    weights = np.full(3, 1 / 3)
    for _ in range(_AMPLITUDE_STEPS):
        variance = design @ weights + noise_variance
        gain = (errors / variance) ** 2 @ design / 2 + 1 / weights
        weights *= np.sqrt(gain / ((1 / variance) @ design / 2 + prior_rate))
    return weights


def _fit_tail(residuals: np.ndarray) -> np.ndarray:
    """Return the posterior mean and s.d. of Tukey's h, under a uniform prior."""
    scaled = residuals / np.sqrt(np.mean(residuals**2) + JITTER)
    chunks = iterate_padded_chunks(1024, scaled, np.ones(len(scaled), bool))
    log_likelihood = sum_chunks(lambda chunk: _sum_log_densities(*chunk), chunks)
    posterior = np.exp(log_likelihood - log_likelihood.max())
    mean = np.average(_TAILS, weights=posterior)
    return np.array([mean, np.sqrt(np.average((_TAILS - mean) ** 2, weights=posterior))])


@jax.jit
def _sum_log_densities(values: Array, is_row: Array) -> Array:
    return jax.vmap(lambda tail: TukeyH(0.0, 1.0, tail).log_prob(values).sum(where=is_row))(_TAILS)
