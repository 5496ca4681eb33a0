"""A noise level that varies over the domain, from each knot cell's residuals."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases import TensorBasis, monomials
from jaxlevel.inference.conditioning import Conditional
from jaxlevel.inference.statistics import Moments
from jaxlevel.linalg import banded
from jaxlevel.linalg.optimize import NewtonPoint, maximize
from jaxlevel.linalg.tensor import matmul, prevent_constant_folding
from jaxlevel.models.fields import CosineField

_MODE_COUNTS = {1: 16, 2: 8, 3: 4, 4: 3}
_LENGTH = 0.4  # longer than that of the smoothing weights, or the noise can absorb local signal
_AMPLITUDES = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)  # candidate s.d. of the log variance
_MIN_LOG_BAYES_FACTOR = 3.0  # of a varying level over a constant one
# A patch of identical responses, such as zeros, would otherwise get unbounded weight.
_MIN_VARIANCE = 1 / 200


@jax.jit
def fit_cell_variance(
    basis: TensorBasis, moments: Moments, coefficients: Array, cell_edf: Array, kurtosis: Array
) -> Array:
    """Return each cell's noise variance over the average: exactly one unless the evidence is clear.

    The log variance is a smooth field, fitted by gamma regression to the residuals of the fit with
    these `coefficients`. A `kurtosis` above three reduces their weight.
    """
    dof = (moments.rows - cell_edf).clip(0).ravel()
    squares = _sum_squared_residuals(basis, moments, coefficients).ravel()
    squares *= dof.sum() / squares.sum()

    field = CosineField(basis.ndim, _MODE_COUNTS[basis.ndim], _LENGTH)
    centers = [(np.arange(count) + 0.5) / count for count in basis.cells]
    modes = prevent_constant_folding(field.build_matrix(centers), dof.dtype)
    weight = 1 / jnp.maximum(kurtosis - 1, 2)

    def fit_amplitude(amplitude: Array) -> tuple[Array, Array]:
        # The field's first mode is empty: it becomes the intercept, with a wide prior.
        design = (amplitude * modes).at[:, 0].set(10)
        return _fit_gamma_regression(design, weight * squares, weight * dof)

    evidence, log_variance = jax.lax.map(fit_amplitude, jnp.array(_AMPLITUDES, dof.dtype))
    best = jnp.nanargmax(evidence.at[0].add(_MIN_LOG_BAYES_FACTOR))
    variance = jnp.exp(log_variance[best])
    variance = (variance / jnp.average(variance, weights=dof)).clip(_MIN_VARIANCE)
    return jnp.where(best > 0, variance, 1).reshape(basis.cells)


def _sum_squared_residuals(basis: TensorBasis, moments: Moments, coefficients: Array) -> Array:
    """Return the sum in each cell."""
    outer = banded.compute_outer_band(coefficients, basis.bandwidth)
    fitted = jnp.sum(moments.design * monomials.expand_quadratic_form(basis, outer), axis=-1)
    cross = jnp.sum(moments.response * monomials.expand_function(basis, coefficients), axis=-1)
    return (moments.squares - 2 * cross + fitted).clip(0)


def _fit_gamma_regression(design: Array, squares: Array, shape: Array) -> tuple[Array, Array]:
    """Return the Laplace evidence and the mode of a log variance that is `design` times standard
    normal coefficients."""
    zero = jnp.zeros_like(design[0])
    # The expected curvature does not depend on the coefficients, so it is factorized once.
    fisher = Conditional.from_dense(
        matmul(design.T * shape[None, :], design), zero, zero + 1
    ).factor

    def compute_log_posterior(coefficients: Array) -> Array:
        log_variance = matmul(design, coefficients)
        misfit = jnp.sum(shape * log_variance + squares * jnp.exp(-log_variance))
        return -misfit - jnp.vdot(coefficients, coefficients) / 2

    def expand(coefficients: Array) -> NewtonPoint[None]:
        value, gradient = jax.value_and_grad(compute_log_posterior)(coefficients)
        step = fisher.solve(gradient)
        return NewtonPoint(coefficients, value, step, jnp.vdot(step, gradient) / 2, None)

    mode = maximize(expand, zero, max_steps=25)
    return mode.value - fisher.log_det / 2, matmul(design, mode.position)
