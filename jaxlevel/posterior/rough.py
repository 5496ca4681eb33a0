"""The posterior of a rough field: a tabulated mean, and errors at every scale around it."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtr
from jax.typing import ArrayLike, DTypeLike

from jaxlevel.bases import LinearSpline, TensorBasis
from jaxlevel.errors import InputError
from jaxlevel.posterior import marginals
from jaxlevel.posterior.interface import Elementwise, RandomFunction
from jaxlevel.posterior.normals import sample_normals
from jaxlevel.posterior.tukey import MAX_TAIL, recover_scores, stretch_scores


class RoughFunction(NamedTuple):
    """A `RandomFunction` whose error is sd(x) times a skewed, heavy-tailed transform of a unit
    Gaussian field, which is a sum of octaves of interpolated white noise.

    The mean and the s.d. are tabulated on an even lattice, and draws are made on the sublattice of
    `basis`. `sd` is the calibrated root mean square error. Draws are somewhat wider, since they
    stretch the heavier side without shrinking the other, and carry the calibration's own error.
    """

    mean_table: Array
    sd_table: Array
    side_scales: Array  # (2, *basis.shape): factors on negative and on positive errors
    octave_weights: Array  # (octaves, *basis.shape), finest first; their squares sum to one
    tail: Array  # the mean and the s.d. of Tukey's h
    scale_error: Array  # the s.d. of a draw's overall log scale
    trend: RandomFunction | None  # the spline fit, which has the derivatives that the field lacks

    @property
    def basis(self) -> TensorBasis:
        return build_lattice_basis(self.side_scales.shape[1:])

    @property
    def coefficients(self) -> Array:
        return select_nodes(self.mean_table, self.basis.shape[0])

    @property
    def tail_bound(self) -> None:
        return None

    @property
    def stored_draw_count(self) -> None:
        return None

    @property
    def elements_per_point(self) -> int:
        return 4 * 2**self.mean_table.ndim

    def mean(self, points: Array) -> Array:
        return build_lattice_basis(self.mean_table.shape).evaluate(self.mean_table, points)

    def sd(self, points: Array) -> Array:
        return build_lattice_basis(self.sd_table.shape).evaluate(self.sd_table, points)

    def evaluate_sd_grid(self, grid: Sequence[Array]) -> Array:
        return build_lattice_basis(self.sd_table.shape).evaluate_grid(self.sd_table, grid)

    def compute_expectation(self, statistic: Elementwise, points: Array) -> Array:
        # Under Tukey's tails the exponential of f would have no finite mean.
        return marginals.integrate_normal(self, statistic, points)

    def compute_exceedance(self, level: ArrayLike, points: Array) -> Array:
        gap = level - self.mean(points)
        lower, upper = self.basis.evaluate(jnp.moveaxis(self.side_scales, 0, -1), points).T
        scale = self.sd(points) * jnp.where(gap > 0, upper, lower)
        return ndtr(-recover_scores(gap / scale, self.tail[0]))

    def deviations(self, key: Array, indices: Array, dtype: DTypeLike) -> Array:
        ndim, size = self.basis.ndim, self.basis.shape[0]
        sizes = [(size - 1) // 2**octave + 1 for octave in range(len(self.octave_weights))]
        stops = np.cumsum(np.power(sizes, ndim))

        def draw_noise(index: Array) -> Array:
            return sample_normals(jax.random.fold_in(key, index), (stops[-1] + 2,))

        noise = jax.vmap(draw_noise, out_axes=1)(indices).astype(dtype)
        *octaves, (tail_score, scale_score) = jnp.split(noise, stops)
        cast = functools.partial(jnp.asarray, dtype=dtype)
        scores = sum(
            weights[..., None] * _upsample_noise(octave.reshape(*[count] * ndim, -1), size)
            for weights, octave, count in zip(
                cast(self.octave_weights), octaves, sizes, strict=True
            )
        )
        tail_mean, tail_sd = cast(self.tail)
        tail = (tail_mean + tail_sd * tail_score).clip(0, MAX_TAIL)
        overall = jnp.exp(cast(self.scale_error) * scale_score)
        lower, upper = cast(self.side_scales * select_nodes(self.sd_table, size)[None])[..., None]
        per_draw = functools.partial(jnp.expand_dims, axis=range(ndim))
        scale = jnp.where(scores > 0, upper, lower) * per_draw(overall)
        return scale * stretch_scores(scores, per_draw(tail))

    def derivative(self, orders: Sequence[int]) -> RandomFunction:
        return self.get_trend().derivative(orders)

    def get_trend(self) -> RandomFunction:
        if self.trend is None:
            raise InputError(
                "A rough field has no derivative, and one of this many rows is fitted without a "
                "trend. For the derivative of a smooth fit, pass prior=DifferencePrior()."
            )
        return self.trend


def build_lattice_basis(shape: Sequence[int]) -> TensorBasis:
    return TensorBasis.of(*(LinearSpline(size, 2) for size in shape))


def select_nodes[T: (Array, np.ndarray)](table: T, size: int) -> T:
    """Return the even sublattice with `size` nodes along each axis."""
    return table[(slice(None, None, (len(table) - 1) // (size - 1)),) * table.ndim]


def _upsample_noise(noise: Array, size: int) -> Array:
    """Interpolate white `noise` (*lattice, draws) to `size` nodes per axis, at unit variance."""
    if len(noise) == size:
        return noise
    position = np.linspace(0, len(noise) - 1, size)
    left = position.astype(np.int32).clip(max=len(noise) - 2)
    weights = np.stack([left + 1 - position, position - left])
    weights = (weights / np.hypot(*weights)).astype(noise.dtype)
    for axis in reversed(range(noise.ndim - 1)):
        first, second = weights.reshape(2, *[1] * axis, size, *[1] * (noise.ndim - 1 - axis))
        take = functools.partial(noise.take, axis=axis, mode="clip")
        noise = first * take(left) + second * take(left + 1)
    return noise
