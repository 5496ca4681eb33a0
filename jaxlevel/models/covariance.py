"""The stationary covariance of a rough field of unit variance, and its hyperprior."""

import math
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlevel.linalg.tensor import matmul
from jaxlevel.models.base import PyTree

_MEAN_VARIANCE = 1.0  # the prior variance of the field's constant mean
_ANISOTROPY_SCALE = 0.5


class Covariance(PyTree):
    """An exponential, a Matérn 3/2 and a white component, in one anisotropic metric."""

    exponential: Array  # each component's variance
    matern: Array
    white: Array
    range_ratio: Array  # the exponential's range over the Matérn's
    metric: Array  # (d, d): the distance from x to u, in ranges, is |(x - u) metric|

    @classmethod
    def from_vector(cls, vector: Array, ndim: int) -> Self:
        """`vector` has the logarithms of the first four fields and of d scales, then the shears."""
        positive, shears = jnp.exp(vector[: 4 + ndim]), vector[4 + ndim :]
        shear = jnp.eye(ndim, dtype=vector.dtype).at[np.tril_indices(ndim, -1)].set(shears)
        return cls(positive[0], positive[1], positive[2], positive[3], shear * positive[None, 4:])

    @property
    def variance(self) -> Array:
        return _MEAN_VARIANCE + self.exponential + self.matern + self.white

    def compute_distances(self, first: Array, second: Array) -> Array:
        """Return the matrix of distances between two sets of points."""
        columns = zip(matmul(first, self.metric).T, matmul(second, self.metric).T, strict=True)
        squares = sum(jnp.square(a[:, None] - b[None, :]) for a, b in columns)
        return jnp.sqrt(squares + 1e-30)  # sqrt has no derivative at zero

    def evaluate(self, distance: Array) -> Array:
        """Return the covariance between distinct sites, which omits the white component."""
        scaled = distance * self.range_ratio
        smooth = self.matern * (1 + scaled) * jnp.exp(-scaled)
        return _MEAN_VARIANCE + self.exponential * jnp.exp(-distance) + smooth

    def build_matrix(self, points: Array, noise_variance: Array) -> Array:
        between = self.evaluate(self.compute_distances(points, points))
        return between + jnp.diag(self.white + noise_variance)

    def compute_semivariogram(self, lags: Array) -> Array:
        """Return half the mean square increment at each lag, averaged over the axes."""
        steps = jnp.linalg.norm(self.metric, axis=1)
        return self.variance - self.evaluate(steps[:, None] * lags[None, :]).mean(axis=0)


def get_hyperprior_moments(ndim: int, site_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the s.d. of the normal prior on the vector of `Covariance.from_vector`.

    The Matérn range is centered on two site spacings, and the exponential on a third of the domain.
    """
    ratio, shear_count = math.log(site_count ** (1 / ndim) / 6), ndim * (ndim - 1) // 2
    mean = np.r_[-1, -1.5, -4, ratio, np.ones(ndim), np.zeros(shear_count)]
    return mean, np.r_[3, 3, 3, 2, np.full(ndim, 2), np.ones(shear_count)]


def compute_log_hyperprior(vector: Array, mean: ArrayLike, sd: ArrayLike, ndim: int) -> Array:
    """Up to a constant. A t prior on the anisotropy favors none, yet allows a large one."""
    log_scales, shears = vector[4 : 4 + ndim], vector[4 + ndim :]
    anisotropy = 2 * jnp.sum(jnp.square(log_scales - log_scales.mean())) + jnp.sum(shears**2)
    normal = jnp.sum(jnp.square((vector - mean) / sd)) / 2
    return -normal - 2 * jnp.log1p(anisotropy / _ANISOTROPY_SCALE**2)
