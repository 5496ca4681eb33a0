"""Widening a spline posterior where its basis is too coarse for the data."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases import TensorBasis, monomials
from jaxlevel.inference.spline_fit import SplineFit
from jaxlevel.inference.statistics import Moments
from jaxlevel.linalg.tensor import matmul
from jaxlevel.posterior import GaussianFunction
from jaxlevel.posterior.gaussian import add_uncertainty

_MAX_DEGREES = {1: 3, 2: 3, 3: 2, 4: 1}  # along each axis, by dimension
_MIN_SCORE = 5.0  # of a cell's lack of fit
_SHIFT_FACTOR = 2.0  # one shift stands for many local ones, whose largest is twice as large


def widen_for_misfit(fit: SplineFit) -> tuple[GaussianFunction, float]:
    """Add a random shift that is local to the knot cells whose residuals show missed detail.

    Also return the largest s.d. of that shift, which is zero if no cell shows any.
    """
    function, problem = fit.function, fit.problem
    moments = problem.moments.reweight(1 / (problem.cell_variance * np.square(function.scale)))
    sd = _SHIFT_FACTOR * np.asarray(_estimate_misfit(problem.basis, moments, function.coefficients))
    if not sd.any():
        return function, 0.0
    for axis, width in enumerate(problem.basis.widths):  # each spline takes its worst cell
        padding = [(int(each == axis) * (width - 1),) * 2 for each in range(sd.ndim)]
        sd = np.lib.stride_tricks.sliding_window_view(np.pad(sd, padding), width, axis).max(axis=-1)
    return add_uncertainty(function, 0.0, sd[..., None]), float(sd.max())


@jax.jit
def _estimate_misfit(basis: TensorBasis, moments: Moments, coefficients: Array) -> Array:
    """Return the r.m.s. of the polynomial that each cell's residuals hold, where it is significant.

    The weights in `moments` are the rows' noise precisions.
    """
    powers = np.indices(basis.degrees + 1).reshape(basis.ndim, -1)
    (tested,) = np.nonzero(powers.max(axis=0) <= _MAX_DEGREES[basis.ndim])
    sums = powers[:, tested, None] + powers[:, None, :]
    products = np.ravel_multi_index(tuple(sums), tuple(2 * basis.degrees + 1))

    def estimate_cell(cell: tuple[Moments, Array]) -> Array:
        (rows, design, response, _), polynomial = cell
        score = response[tested] - matmul(design[products], polynomial)
        total_weight = design[0].clip(1e-30)
        gram = design[products[:, tested]] + 1e-9 * total_weight * jnp.eye(len(tested))
        dof = jnp.minimum(rows, len(tested))
        excess = jnp.vdot(score, jnp.linalg.solve(gram, score)) - dof
        return jnp.sqrt(
            jnp.where(excess > _MIN_SCORE * jnp.sqrt(2 * dof), excess / total_weight, 0)
        )

    cells = moments, monomials.expand_function(basis, coefficients)
    flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[basis.ndim :]), cells)
    return jax.vmap(estimate_cell)(flat).reshape(basis.cells)
