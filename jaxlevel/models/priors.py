"""Gaussian priors on spline coefficients: theta | sigma ~ N(mean, sigma^2 precision^-1)."""

import abc
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike, DTypeLike
from scipy.special import factorial

from jaxlevel.bases import BSpline, TensorBasis
from jaxlevel.linalg import banded, gram
from jaxlevel.linalg.tensor import get_namespace, prevent_constant_folding
from jaxlevel.models.base import Hyperparameter, Hyperpriors
from jaxlevel.models.fields import CosineField
from jaxlevel.models.prior import Prior
from jaxlevel.models.transforms import PrecisionTransform

_MAX_ORDER = 3
# Prior standard deviations of the terms of a log weight. That of an order is wide enough to
# switch the order off, or to force its derivative to zero.
_ORDER_SD, _STRETCH_SD, _LOCAL_SD, _LOCAL_STRETCH_SD = 20.0, 0.7, 3.5, 1.0
_WEIGHT_FIELDS = {
    ndim: CosineField(ndim, modes, length=0.1) for ndim, modes in enumerate([32, 16, 8, 4], 1)
}


class CoefficientPrior(NamedTuple):
    """The closed form of a `SplinePrior` on one basis."""

    mean: Array  # in the shape of the coefficients
    precision: Array  # a band, in units of 1 / sigma^2


class SplinePrior(Prior):
    @abc.abstractmethod
    def on(self, basis: TensorBasis, dtype: DTypeLike) -> CoefficientPrior:
        """Compute the mean and the banded precision, which the conjugate kernels take.

        Args:
            basis: Splines on the unit cube.
            dtype: The precision of the result.
        """

    def build_transform(
        self, basis: TensorBasis, noise_sd: ArrayLike = 1.0, information: ArrayLike = 0.0
    ) -> PrecisionTransform:
        dtype = jnp.result_type(float)

        def compute_precision(prior: SplinePrior) -> Array:
            band = prior.on(basis, dtype).precision / jnp.square(noise_sd)
            return band + information / basis.size * banded.build_diagonal_mask(band)

        return PrecisionTransform(
            self.get_mean(basis, dtype).ravel(), self.map_plates(compute_precision, basis.ndim)
        )

    def get_mean(self, basis: TensorBasis, dtype: DTypeLike) -> Array:
        return jnp.zeros(basis.shape, dtype)


class NormalPrior(SplinePrior):
    """theta | sigma ~ N(mean, sigma^2 covariance), the prior of Li and Ghosal, section 4.2.

    Args:
        mean: A number, or one for each coefficient, ordered with the last axis fastest.
        covariance: A number, one variance for each coefficient (p,), or a matrix (p, p).
    """

    mean: ArrayLike = 0.0
    covariance: ArrayLike = 100.0

    def get_mean(self, basis: TensorBasis, dtype: DTypeLike) -> Array:
        mean = jnp.broadcast_to(jnp.asarray(self.mean, dtype).ravel(), basis.size)
        return mean.reshape(basis.shape)

    def on(self, basis: TensorBasis, dtype: DTypeLike) -> CoefficientPrior:
        covariance, blocks = jnp.asarray(self.covariance, dtype), basis.shape[0]
        if covariance.ndim == 2:
            precision = banded.from_dense(jnp.linalg.inv(covariance), blocks)
        else:
            diagonal = jnp.broadcast_to(1 / covariance, basis.size).reshape(blocks, -1)
            precision = jax.vmap(jnp.diag)(diagonal)[:, None]
        return CoefficientPrior(self.get_mean(basis, dtype), precision)


class DifferencePrior(SplinePrior):
    """The default prior: a penalty on all first, second and third derivatives.

    The weights of each order and of each axis are hyperparameters, and vary smoothly over the
    domain. Derivatives are taken as divided differences of the coefficients.

    Args:
        adaptivity: Scales how much the weights vary over the domain. Zero is a global penalty.
        ridge: The weight, in rows, on the integral of f^2, which makes the prior proper.
        smoothing: In kernels and NumPyro models, a fixed vector of the hyperparameters, such as
            `fit_smoothing` returns. By default they are free, each with a standard normal prior.
    """

    adaptivity: float = 1.0
    ridge: float = 0.01
    smoothing: Hyperparameter = None

    def build_hyperpriors(self, ndim: int) -> Hyperpriors:
        return {"smoothing": dist.Normal().expand(get_smoothing_scales(ndim).shape).to_event()}

    def on(self, basis: TensorBasis, dtype: DTypeLike) -> CoefficientPrior:
        axes = list(map(_stack_differences, basis.splines))
        rows = [prevent_constant_folding(axis.matrix, dtype) for axis in axes]
        bandwidths = gram.get_bandwidths(basis.bandwidth, basis.ndim)
        products = list(map(gram.compute_outer_products, rows, rows, bandwidths))
        precision = gram.compute_weighted_sum(products, self._compute_weights(axes, dtype))
        # The rounding error of large weights would otherwise exceed the ridge.
        jitter = 50 * jnp.finfo(dtype).eps * banded.build_diagonal_mask(precision).astype(dtype)
        return CoefficientPrior(self.get_mean(basis, dtype), precision * (1 + jitter))

    def _compute_weights(self, axes: list["_Differences"], dtype: DTypeLike) -> Array:
        """Return one weight for each product of rows of the axes' difference matrices."""
        ndim, orders = len(axes), np.ix_(*(axis.order for axis in axes))
        total = functools.reduce(np.add, orders)
        smoothing = split_smoothing(jnp.asarray(self.smoothing, dtype), ndim)
        centers = [axis.center for axis in axes]
        fields = _WEIGHT_FIELDS[ndim].evaluate_grid(smoothing.fields * self.adaptivity, centers)

        log_weights = _ORDER_SD * smoothing.orders[(total - 1).clip(0, _MAX_ORDER - 1)]
        log_weights += _LOCAL_SD * fields[..., 0]
        for axis, order in enumerate(orders):
            stretch = _STRETCH_SD * smoothing.stretch[axis]
            stretch += _LOCAL_STRETCH_SD * fields[..., 1 + axis]
            log_weights += (order - total / ndim).astype(dtype) * stretch * math.sqrt(2)
        # Counting every ordering of a mixed derivative makes the penalty invariant to rotation.
        penalized = (total >= 1) & (total <= _MAX_ORDER)
        orderings = penalized * factorial(total) / math.prod(map(factorial, orders))
        weights = orderings.astype(dtype) * jnp.exp(jnp.where(penalized, log_weights, 0))
        return jnp.where(total == 0, self.ridge, weights)


class Smoothing(NamedTuple):
    """The parts of `DifferencePrior.smoothing`."""

    orders: Array  # (3,): the weights of first, second and third derivatives
    stretch: Array  # (d,): how much smoother the function is along each axis
    fields: Array  # (*modes, 1 + d): local changes to all weights, and to each axis's stretch


def split_smoothing(smoothing: Array, ndim: int) -> Smoothing:
    start, shape = _MAX_ORDER + ndim, (*_WEIGHT_FIELDS[ndim].shape, 1 + ndim)
    return Smoothing(
        smoothing[:_MAX_ORDER], smoothing[_MAX_ORDER:start], smoothing[start:].reshape(shape)
    )


def get_smoothing_scales(ndim: int) -> np.ndarray:
    """Return how much one unit of each hyperparameter changes the log weights."""
    fields = _WEIGHT_FIELDS[ndim].amplitudes[..., None] * [_LOCAL_SD, *[_LOCAL_STRETCH_SD] * ndim]
    return np.r_[[_ORDER_SD] * _MAX_ORDER, [_STRETCH_SD] * ndim, fields.ravel()]


def initialize_smoothing[T: (Array, np.ndarray)](ndim: int, row_count: T) -> T:
    """Return a start that is rougher than most fits, since a smooth one can miss a small peak."""
    xp, orders = get_namespace(row_count), np.arange(1, _MAX_ORDER + 1, dtype=row_count.dtype)
    bandwidth = (0.08 + 0.015 * ndim) * row_count ** (-1 / (ndim + 4))
    log_weights = xp.log(row_count) + 2 * orders * xp.log(bandwidth) - 3 * (orders == 1)
    return xp.pad(log_weights / _ORDER_SD, (0, len(get_smoothing_scales(ndim)) - _MAX_ORDER))


class _Differences(NamedTuple):
    """The differences of all orders along one axis, stacked. Their squares sum to integrals.

    Lengths and positions are measured in knot cells, so f may vary faster where knots are dense.
    """

    matrix: np.ndarray
    center: np.ndarray
    order: np.ndarray


def _stack_differences(spline: BSpline) -> _Differences:
    uniform, parts = BSpline(spline.size, spline.order), []
    for order in range(min(_MAX_ORDER, spline.order - 1) + 1):
        matrix, _, width = spline.build_differences(order)
        _, center, uniform_width = uniform.build_differences(order)
        uniform_width = uniform_width.astype(width.dtype)
        scale = np.sqrt(uniform_width) * (width / uniform_width) ** order
        parts.append((scale[:, None] * matrix, center, np.full(len(center), order)))
    return _Differences(
        *(get_namespace(each[0]).concatenate(each) for each in zip(*parts, strict=True))
    )
