"""A function known through a finite number of draws."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxlevel.bases import TensorBasis
from jaxlevel.posterior import marginals
from jaxlevel.posterior.interface import Elementwise

_MIN_RELATIVE_SD = 1e-10  # the draws may all be equal, as at a boundary condition


class SampledFunction(NamedTuple):
    """A `RandomFunction` given by draws of its coefficients. Construct one with `of`.

    Attributes:
        basis: The basis of the series.
        coefficients: The mean of the draws, of shape `basis.shape`.
        centered_draws: Each draw minus the mean, in float32, of shape (draws, *basis.shape).
        covariance: For a local basis, the covariance of the flat coefficients i and i + lag, of
            shape (lags, basis.size). Otherwise None.
    """

    basis: TensorBasis
    coefficients: Array
    centered_draws: Array
    covariance: Array | None

    @classmethod
    def of(
        cls, basis: TensorBasis, draws: ArrayLike, center: ArrayLike | None = None
    ) -> "SampledFunction":
        """Summarize draws of the coefficients.

        Args:
            basis: The basis of the series.
            draws: Draws of the coefficients minus `center`, of shape (draws, *basis.shape).
            center: Coefficients of shape `basis.shape` that are added to every draw; by default
                zero. With a float64 `center`, float32 `draws` keep a large mean accurate.

        Returns:
            The function, with the dtype of `center`, or else of `draws`.
        """
        return _summarize_draws(basis, draws, center)

    @property
    def tail_bound(self) -> None:
        return None

    @property
    def stored_draw_count(self) -> int:
        return len(self.centered_draws)

    @property
    def elements_per_point(self) -> int:
        if not self.basis.is_local:
            return self.basis.size
        return max(math.prod(self.basis.widths) ** 2, 64)

    def mean(self, points: Array) -> Array:
        return self.basis.evaluate(self.coefficients, points)

    def sd(self, points: Array) -> Array:
        if self.covariance is None:
            mean, count = self.mean(points)[:, None], self.stored_draw_count
            variance = self.compute_expectation(lambda values: (values - mean) ** 2, points)
            variance += (
                marginals.SERIES_VARIANCE_FLOOR * jnp.sum(self.centered_draws[:64] ** 2) / 64
            )
            variance *= count / (count - 1)
        else:
            first, second, lag, _ = _get_pairs(self.basis.widths, self.basis.shape)
            index, values = self.basis.evaluate_local(points)
            terms = self.covariance.ravel()[lag[None, :] * self.basis.size + index[:, first]]
            products = values[:, first] * values[:, second]
            variance = jnp.sum(jnp.where(lag[None, :] > 0, 2 * products, products) * terms, axis=1)
        min_sd = _MIN_RELATIVE_SD * (1 + jnp.abs(self.coefficients).max())
        return jnp.sqrt(variance.clip(min_sd**2))

    def evaluate_sd_grid(self, grid: Sequence[Array]) -> Array:
        return marginals.evaluate_sd_grid(self, grid)

    def compute_expectation(self, statistic: Elementwise, points: Array) -> Array:
        return marginals.average_draws(self, statistic, points, self.stored_draw_count)

    def compute_exceedance(self, level: ArrayLike, points: Array) -> Array:
        return self.compute_expectation(lambda f: (f >= level).astype(f.dtype), points)

    def deviations(self, key: Array, indices: Array, dtype: DTypeLike) -> Array:
        # A golden-ratio stride visits every draw once, and spreads any subset over all chains.
        count = self.stored_draw_count
        stride = next(k for k in range(round(0.618 * count), count + 1) if math.gcd(k, count) == 1)
        order = jnp.asarray(np.arange(count) * stride % count, jnp.int32)
        start = (jax.random.key_data(key)[-1] % count).astype(indices.dtype)
        selected = jnp.asarray(self.centered_draws)[order[(indices + start) % count]]
        return jnp.moveaxis(selected, 0, -1).astype(dtype)

    def derivative(self, orders: Sequence[int]) -> "SampledFunction":
        return self._replace(basis=self.basis.derivative(orders))

    def shift_draws(self, offsets: Array) -> "SampledFunction":
        """Add the constant `offsets[i]` to stored draw i."""
        constant = jnp.asarray(self.basis.constant, offsets.dtype)
        shifts = jnp.tensordot(offsets - offsets.mean(), constant, 0)
        shifted = self.centered_draws + shifts.astype(self.centered_draws.dtype)
        return self.of(self.basis, shifted, self.coefficients + offsets.mean() * constant)


@jax.jit
def _summarize_draws(basis: TensorBasis, draws: Array, center: Array | None) -> SampledFunction:
    average = draws.mean(axis=0)
    centered_draws = (draws - average[None]).astype(jnp.float32)
    mean = average if center is None else center + average.astype(center.dtype)
    if not basis.is_local:
        return SampledFunction(basis, mean, centered_draws, None)

    size, lags = basis.size, get_lags(basis)

    def add_products(totals: list[Array], draw: Array) -> tuple[list[Array], None]:
        row = jnp.pad(draw.ravel(), (0, lags[-1])).astype(mean.dtype)
        products = [row[:size] * row[lag : lag + size] for lag in lags]
        return list(map(jnp.add, totals, products)), None

    zeros = [jnp.zeros(size, mean.dtype)] * len(lags)
    totals, _ = jax.lax.scan(add_products, zeros, centered_draws)
    return SampledFunction(basis, mean, centered_draws, jnp.stack(totals) / (len(draws) - 1))


def get_lags(basis: TensorBasis) -> np.ndarray:
    """The lag of each row of `SampledFunction.covariance`."""
    return _get_pairs(basis.widths, basis.shape).lags


class _Pairs(NamedTuple):
    """Each pair of functions in the window that is non-zero at a point."""

    first: np.ndarray
    second: np.ndarray
    lag: np.ndarray  # an index into `lags`
    lags: np.ndarray  # the distinct differences between their flat indices


@functools.lru_cache(maxsize=32)
def _get_pairs(widths: tuple[int, ...], shape: tuple[int, ...]) -> _Pairs:
    offsets = np.ravel_multi_index(tuple(np.indices(widths)), shape).ravel()
    first, second = np.triu_indices(len(offsets))
    lags, lag = np.unique(offsets[second] - offsets[first], return_inverse=True)
    return _Pairs(*(part.astype(np.int32) for part in (first, second, lag, lags)))
