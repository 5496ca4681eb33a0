"""A series whose coefficients are independent: sinusoids, or wavelets with a spike-and-slab law."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from jax.typing import ArrayLike, DTypeLike

from jaxlevel.bases import TensorBasis, multiresolution
from jaxlevel.linalg.tensor import apply_per_axis, contract_rows
from jaxlevel.posterior import marginals
from jaxlevel.posterior.interface import Elementwise
from jaxlevel.posterior.normals import build_normal_sampler, sample_normals

_MARGINAL_DRAWS = 1024


class IndependentFunction(NamedTuple):
    """Each term is N(term_mean, term_sd^2) with probability `inclusion`, or else zero."""

    basis: TensorBasis
    coefficients: Array
    term_mean: Array
    term_sd: Array
    inclusion: Array | None  # None if every term is present

    @classmethod
    def of(
        cls, basis: TensorBasis, term_mean: Array, term_sd: Array, inclusion: Array | None = None
    ) -> "IndependentFunction":
        mean = term_mean if inclusion is None else inclusion * term_mean
        return cls(basis, multiresolution.synthesize(basis, mean), term_mean, term_sd, inclusion)

    @property
    def tail_bound(self) -> None:
        return None

    @property
    def stored_draw_count(self) -> None:
        return None

    @property
    def elements_per_point(self) -> int:
        return sum(self.basis.shape) + self.basis.size // self.basis.shape[0]

    @property
    def variances(self) -> Array:
        if self.inclusion is None:
            return self.term_sd**2
        return self.inclusion * (self.term_sd**2 + (1 - self.inclusion) * self.term_mean**2)

    def mean(self, points: Array) -> Array:
        return self.basis.evaluate(self.coefficients, points)

    def sd(self, points: Array) -> Array:
        return self._compute_sd(list(points.T), contract_rows)

    def evaluate_sd_grid(self, grid: Sequence[Array]) -> Array:
        return self._compute_sd(grid, apply_per_axis)

    def compute_expectation(self, statistic: Elementwise, points: Array) -> Array:
        if self.inclusion is None:
            return marginals.integrate_normal(self, statistic, points)
        return marginals.average_draws(self, statistic, points, _MARGINAL_DRAWS)

    def compute_exceedance(self, level: ArrayLike, points: Array) -> Array:
        if self.inclusion is None:
            return ndtr((self.mean(points) - level) / self.sd(points))
        return self.compute_expectation(lambda f: (f >= level).astype(f.dtype), points)

    def deviations(self, key: Array, indices: Array, dtype: DTypeLike) -> Array:
        term_mean, term_sd = self.term_mean.astype(dtype), self.term_sd.astype(dtype)

        def draw_terms(index: Array) -> Array:
            slab_key, spike_key = jax.random.split(jax.random.fold_in(key, index))
            noise = term_sd * sample_normals(slab_key, term_sd.shape).astype(dtype)
            if self.inclusion is None:
                return noise
            inclusion = self.inclusion.astype(dtype)
            is_included = jax.random.uniform(spike_key, term_sd.shape, jnp.float32) < inclusion
            return jnp.where(is_included, term_mean + noise, 0) - inclusion * term_mean

        return multiresolution.synthesize(self.basis, jax.vmap(draw_terms, out_axes=-1)(indices))

    def compute_decorrelation(self, grid: Sequence[int]) -> Array:
        """For sinusoids: one minus the correlation of adjacent grid nodes, summed over axes."""
        per_axis = list(zip(self.basis.sinusoids, self.basis.derivatives, grid, strict=True))
        gains = jnp.ix_(*(axis.frequencies ** (2 * order) for axis, order, _ in per_axis))
        power = self.variances * math.prod(gains)
        losses = jnp.ix_(*(1 - np.cos(axis.frequencies / (n - 1)) for axis, _, n in per_axis))
        return jnp.sum(power * sum(losses)) / jnp.sum(power)

    def is_stationary_on(self, grid: Sequence[int]) -> bool:
        """Whether the grid is the pixels of a periodic series."""
        periodic = all(getattr(axis, "kind", None) == "periodic" for axis in self.basis.axes)
        return periodic and tuple(grid) == self.basis.shape and not any(self.basis.derivatives)

    def build_maximum_sampler(self, key: Array) -> Callable[[Array], Array]:
        """Map a draw's index to its maximum |f - mean| over the pixels, by one real FFT.

        The Hartley transform of scaled white noise has the law of f - mean. It is Re - Im of the
        FFT at one pixel, and Re + Im at the opposite one.
        """
        term_sd = self.term_sd.astype(jnp.float32)
        for axis, size in enumerate(self.basis.shape):
            harmonics = np.minimum(np.arange(size), size - np.arange(size))
            term_sd = jnp.take(term_sd, (2 * harmonics - 1).clip(0), axis)
        sample_noise = build_normal_sampler(term_sd)

        def draw_maximum(index: Array) -> Array:
            half = jnp.fft.rfftn(sample_noise(jax.random.fold_in(key, index)))
            return (jnp.abs(half.real) + jnp.abs(half.imag)).max(axis=0).max()

        return draw_maximum

    def derivative(self, orders: Sequence[int]) -> "IndependentFunction":
        return self._replace(basis=self.basis.derivative(orders))

    def _compute_sd(self, coordinates: Sequence[Array], contract: Callable[..., Array]) -> Array:
        factors, variances = self.basis.build_matrices(coordinates), self.variances
        variance = multiresolution.compute_variance(self.basis, variances, factors, contract)
        return jnp.sqrt(variance + marginals.SERIES_VARIANCE_FLOOR * variances.sum())
