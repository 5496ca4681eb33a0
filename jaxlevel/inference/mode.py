"""The posterior mode under any pointwise likelihood, and the Gaussian model that matches it."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases import TensorBasis, monomials
from jaxlevel.inference.conditioning import Conditional
from jaxlevel.inference.statistics import (
    Moments,
    evaluate_rows,
    get_rows_per_chunk,
    statistics,
    sum_design,
)
from jaxlevel.linalg import banded
from jaxlevel.linalg.banded import CholeskyFactor
from jaxlevel.linalg.optimize import NewtonPoint, maximize
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import PointwiseLikelihood
from jaxlevel.parallel.chunks import sum_chunks

# The auxiliary values are the moments of the working rows, and the factor of the curvature.
type Mode = NewtonPoint[tuple[Moments, CholeskyFactor]]


class Problem(NamedTuple):
    basis: TensorBasis
    data: Data
    points: Moments | None = None  # of a point pattern, which adds f's sum there to the likelihood

    def iterate_chunks(self) -> Iterator[Data]:
        return self.data.iterate_chunks(get_rows_per_chunk(self.basis))

    def expand(
        self, likelihood: PointwiseLikelihood, coefficients: Array | np.ndarray
    ) -> tuple[Array, Moments]:
        """Return the log kernel, and the moments of Gaussian rows that match it to second order."""
        kernel = functools.partial(_expand_chunk, self.basis, likelihood, coefficients)
        total = sum_chunks(kernel, self.iterate_chunks())
        return (
            total
            if self.points is None
            else _add_points(self.basis, self.points, coefficients, *total)
        )

    def find_mode(
        self, likelihood: PointwiseLikelihood, precision: Array, start: Array | np.ndarray
    ) -> Mode:
        """Run Fisher scoring, under a prior of mean zero and this banded precision."""

        def expand(coefficients: Array) -> Mode:
            expansion = self.expand(likelihood, coefficients)
            return jax.device_get(_solve_expansion(self.basis, precision, coefficients, *expansion))

        return maximize(expand, start)


def compute_predictor(basis: TensorBasis, coefficients: Array, data: Data) -> Array:
    """Return offset + f(x), or zero for padding."""
    values = evaluate_rows(basis, data.x, coefficients)
    return jnp.where(data.size > 0, values if data.offset is None else data.offset + values, 0)


def compute_working_rows(
    likelihood: PointwiseLikelihood, eta: Array, data: Data
) -> tuple[Array, Array]:
    """Return the weights, and their products with the working response, which can overflow."""
    weights = likelihood.compute_information(eta, data.size)
    return weights, weights * (eta - data.offset) + likelihood.compute_score(eta, data.y, data.size)


@jax.jit
def _expand_chunk(
    basis: TensorBasis, likelihood: PointwiseLikelihood, coefficients: Array, data: Data
) -> tuple[Array, Moments]:
    eta = compute_predictor(basis, coefficients, data)
    weights, weighted = compute_working_rows(likelihood, eta, data)
    rows, design = sum_design(basis, data.x, weights, data.size > 0)
    response = monomials.sum_by_cell(basis, data.x, weighted, basis.degrees)
    log_kernel = likelihood.compute_log_kernel(eta, data.y, data.size).sum()
    return log_kernel, Moments(rows, design, response, 0 * rows)


@jax.jit
def _add_points(
    basis: TensorBasis, points: Moments, coefficients: Array, log_kernel: Array, moments: Moments
) -> tuple[Array, Moments]:
    log_kernel += jnp.vdot(points.response, monomials.expand_function(basis, coefficients))
    return log_kernel, moments._replace(
        rows=points.rows, response=moments.response + points.response
    )


@jax.jit
def _solve_expansion(
    basis: TensorBasis, precision: Array, coefficients: Array, log_kernel: Array, moments: Moments
) -> Mode:
    data = statistics(basis, moments)
    conditional = Conditional.from_band(data.gram, data.projection, precision)
    step = conditional.mean - coefficients
    log_posterior = log_kernel - banded.compute_quadratic_form(precision, coefficients) / 2
    gain = banded.compute_quadratic_form(banded.add(data.gram, precision), step) / 2
    return NewtonPoint(coefficients, log_posterior, step, gain, (moments, conditional.factor))
