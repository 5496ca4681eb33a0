"""How much of a fit is determined by the data, by the prior and by the basis."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases import TensorBasis
from jaxlevel.linalg import banded
from jaxlevel.linalg.tensor import apply_per_axis


class Flexibility(NamedTuple):
    edf: Array  # effective degrees of freedom: the trace of the hat matrix H
    bias_share: Array  # 1 - tr(H^2) / tr(H): the part of the posterior variance that is not noise

    @classmethod
    def from_diagonal(cls, hat: Array) -> Self:
        """For an H that is diagonal in some basis, with these entries."""
        return cls(jnp.sum(hat), 1 - jnp.sum(hat**2) / jnp.sum(hat))

    @classmethod
    def from_bands(cls, gram: Array, prior_precision: Array, factor: banded.CholeskyFactor) -> Self:
        """`factor` is that of the posterior precision."""

        def compute_trace(factor: banded.CholeskyFactor) -> Array:
            return banded.compute_product_trace(
                factor.compute_inverse_band()[:, : gram.shape[1]], gram
            )

        # The derivative of that trace in the weight of the data is -tr(H^2).
        edf, step = compute_trace(factor), 0.01
        perturbed = compute_trace(banded.cholesky(banded.add((1 + step) * gram, prior_precision)))
        return cls(edf, 1 - (edf / perturbed - 1) / step)


def compute_saturation(basis: TensorBasis, gram: Array, prior_precision: Array) -> Array:
    """Return, for each axis, the data's largest local fraction of the Nyquist mode's precision.

    Near zero, the prior would suppress any finer basis functions too.
    """
    windows = [np.eye(size, k=-1) + 2 * np.eye(size) + np.eye(size, k=1) for size in basis.shape]

    def compute_fraction(nyquist_mode: Array) -> Array:
        from_data, from_prior = (
            apply_per_axis(windows, nyquist_mode * banded.matvec(band, nyquist_mode)).clip(0)
            for band in (gram, prior_precision)
        )
        return jnp.nanmax(from_data / (from_data + from_prior))

    return jax.lax.map(compute_fraction, jnp.asarray((-1.0) ** np.indices(basis.shape), gram.dtype))
