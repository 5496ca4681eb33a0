"""Heavy tails: limiting the influence of any one observation on the fit."""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases import TensorBasis, monomials
from jaxlevel.inference.spline_fit import SplineFit
from jaxlevel.inference.statistics import evaluate_rows, get_rows_per_chunk
from jaxlevel.models.data import Data
from jaxlevel.parallel.chunks import map_rows
from jaxlevel.parallel.lockstep import batch_calls
from jaxlevel.parallel.threads import map_blocks, transform_blocks
from jaxlevel.posterior import GaussianFunction

_OUTLIERS_PER_CHUNK = 1024
_evaluate_sd = jax.jit(GaussianFunction.sd)


class Tails(NamedTuple):
    weights: np.ndarray | None  # a factor for each row's weight, or None for Gaussian tails
    kurtosis: float  # of the residuals after that reweighting
    is_one_sided: bool = False  # the outliers are too many, and too one-sided, to be errors


def compute_outlier_weights(fit: SplineFit, data: Data, robust: bool) -> Tails:
    """If `robust`, return weights for the residuals that are too large for Gaussian noise.

    A residual r moves the fit by about r sqrt(edf / n) posterior standard deviations, so the cutoff
    also grows as sqrt(n / edf). With much data little is capped, and skewed noise leaves no bias.
    """
    basis, count = fit.function.basis, len(data.y)
    cell_variance = np.square(fit.function.scale) * fit.problem.cell_variance
    kernel = functools.partial(
        batch_calls(_standardize), basis, fit.function.coefficients, cell_variance
    )
    residuals = map_rows(kernel, get_rows_per_chunk(basis), data.x, data.y, data.size)
    gaussian_extreme = math.sqrt(2 * math.log(20 * count))  # exceeded by one data set in 100
    cutoff = max(gaussian_extreme, 0.6 * math.sqrt(count / fit.edf))
    # Gross outliers inflate the noise estimate and so can mask themselves, but not the median.
    cutoff *= min(1, 4.5 * math.sqrt(np.median(_thin_rows(residuals) ** 2)))

    is_large = transform_blocks(lambda block: np.abs(block) > cutoff, residuals)
    large = np.flatnonzero(is_large) if robust and cutoff else np.empty(0, int)
    if not len(outliers := _select_isolated(data.x, residuals, large)):
        return Tails(None, _compute_kurtosis(residuals))
    x, imbalance = data.x[outliers], np.sign(residuals[outliers]).sum()
    sd = map_rows(functools.partial(_evaluate_sd, fit.function), _OUTLIERS_PER_CHUNK, x)
    leverage = sd**2 * data.size[outliers] / cell_variance[basis.find_cells(x)]
    weights = np.ones(count)
    weights[outliers] = _compute_weights(np.abs(residuals[outliers]) / cutoff, leverage)
    residuals[outliers] *= np.sqrt(weights[outliers])
    is_one_sided = len(outliers) > count / 100 and imbalance**2 > 9 * len(outliers)
    return Tails(weights, _compute_kurtosis(residuals), is_one_sided)


def has_point_mass(y: np.ndarray) -> bool:
    """Whether many responses share one value, as with zeros or non-detects. The rest then look like
    outliers, though they alone determine the mean."""
    sample = _thin_rows(y)
    return bool(np.unique_counts(sample).counts.max() > len(sample) / 4)


def _select_isolated(x: np.ndarray, residuals: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Keep the rows whose neighbors have no similar residual. Two that agree are a feature of f."""
    if not len(indices):
        return indices
    from scipy.spatial import KDTree  # slow to import

    _, nearest = KDTree(x, balanced_tree=False).query(x[indices], k=3)
    agree = residuals[nearest] / residuals[indices, None] > 0.5
    return indices[np.sum(agree & (nearest != indices[:, None]), axis=1) == 0]


def _compute_weights(excess: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    """Weight a residual of `excess` cutoffs. At low leverage it is capped. At high leverage that
    would only enlarge the residual and feed back, so it gets Huber's weight unless it is gross."""
    capped, huber = excess**-2, np.minimum(1, (3 / excess) ** 2) / excess
    return capped + (huber - capped) * np.interp(leverage, [0.2, 0.4], [0, 1])


def _thin_rows(values: np.ndarray) -> np.ndarray:
    return values[:: -(-len(values) // 5000)]


def _compute_kurtosis(residuals: np.ndarray) -> float:
    def sum_powers(block: np.ndarray) -> tuple[float, float]:
        squares = np.square(block)
        # Not `@`, which wakes BLAS threads that then spin and take a core from XLA.
        return squares.sum(), np.einsum("i,i", squares, squares)

    second, fourth = np.sum(map_blocks(sum_powers, residuals), axis=0)
    return len(residuals) * fourth / max(second**2, 1.0)


@jax.jit
def _standardize(
    basis: TensorBasis, coefficients: Array, variance: Array, x: Array, y: Array, weights: Array
) -> Array:
    cell, _ = monomials.locate(basis, x)
    return (y - evaluate_rows(basis, x, coefficients)) * jnp.sqrt(weights / variance.ravel()[cell])
