"""A posterior with a link, resampled as a spline series on the response's own scale."""

import dataclasses
import functools
import weakref

import jax
import numpy as np
from jax import Array

from jaxlevel.bases import Axis, BSpline, TensorBasis
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.posterior import RandomFunction, resampling
from jaxlevel.results.fitted import FittedFunction, sample_coefficients
from jaxlevel.results.response import Response

_DEFAULT_DRAWS, _MIN_DRAWS = 2000, 200
_MAX_STORED_ELEMENTS = 2**27

# Kept off the instances, whose attributes must be exactly their fields.
_CACHE: weakref.WeakKeyDictionary[FittedFunction, FittedFunction] = weakref.WeakKeyDictionary()


def remove_link(posterior: FittedFunction) -> FittedFunction:
    """Return the posterior with an identity link, which the radius R and derivatives require."""
    if posterior.response.link == "identity":
        return posterior
    if posterior not in _CACHE:
        _CACHE[posterior] = _resample(posterior)
    return _CACHE[posterior]


@run_in_float64
def _resample(posterior: FittedFunction) -> FittedFunction:
    basis = TensorBasis.of(*map(_refine_axis, posterior.function.basis.axes))
    draws = posterior.function.stored_draw_count or _DEFAULT_DRAWS
    draws = min(draws, max(_MAX_STORED_ELEMENTS // basis.size, _MIN_DRAWS))
    unnamed = posterior.response.without_name()
    sample_grid = functools.partial(_sample_grid, unnamed, jax.device_put(posterior.function))
    function = jax.device_get(resampling.interpolate(basis, sample_grid, draws))
    # Densities can be tiny, and the kernels expect values near one.
    scale = float(np.abs(function.coefficients).max())
    function = function._replace(
        coefficients=function.coefficients / scale,
        centered_draws=function.centered_draws / np.float32(scale),
        covariance=function.covariance / scale**2,
    )
    response = Response(0.0, scale, posterior.response.name)
    return dataclasses.replace(posterior, function=function, response=response)


def _refine_axis(axis: Axis) -> BSpline:
    """Return splines with two cells for each cell of `axis`, and at least as smooth."""
    order = max(axis.order, 4) if isinstance(axis, BSpline) else 4
    return BSpline(order=order, knots=axis.get_nodes(2 * axis.cells + 1)[1:-1])


@jax.jit
def _sample_grid(
    response: Response, function: RandomFunction, indices: Array, grid: list[Array]
) -> Array:
    coefficients = sample_coefficients(jax.random.key(0), function, indices)
    return response.from_unit(function.basis.evaluate_grid(coefficients, grid))
