"""An orthonormal series within a spline basis, in which a Matérn prior is nearly diagonal."""

import functools
from typing import NamedTuple

import numpy as np
import scipy.linalg

from jaxlevel.bases import BSpline

_TYPICAL_LENGTH = 0.4


class SplineModes(NamedTuple):
    vectors: np.ndarray  # (spline, mode)
    harmonics: np.ndarray  # at which the Matérn spectrum has each mode's variance


@functools.lru_cache(maxsize=32)
def compute_spline_modes(spline: BSpline) -> SplineModes:
    """Return the principal components of a typical Matérn curve. Unlike sinusoids, they also
    represent the curve at the edges, so the domain needs no padding."""
    from scipy import interpolate  # slow to import

    x, weights = spline.build_quadrature(spline.order + 1)
    values = interpolate.BSpline.design_matrix(x, spline.knot_vector, spline.order - 1).toarray()
    weighted = values * weights[:, None]
    rate = np.sqrt(3) / _TYPICAL_LENGTH  # smoothness 3/2, whose spectrum is 4 r^3 / (r^2 + w^2)^2
    distance = rate * np.abs(x[:, None] - x)
    covariance = weighted.T @ ((1 + distance) * np.exp(-distance)) @ weighted
    variances, vectors = scipy.linalg.eigh(covariance, weighted.T @ values)
    frequencies = np.sqrt(np.sqrt(4 * rate**3 / variances.clip(1e-15)) - rate**2)
    return SplineModes(vectors[:, ::-1].copy(), frequencies[::-1] / np.pi)
