"""How well a fit predicts each of its rows from the others."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.inference.solver import Solution
from jaxlevel.inference.streaming import MAX_SAMPLE_ROWS
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import PointwiseLikelihood
from jaxlevel.parallel.chunks import map_rows
from jaxlevel.parallel.lockstep import batch_calls
from jaxlevel.posterior import GaussianFunction, RandomFunction

_ROWS_PER_CHUNK = 2048
MAX_LEVERAGE = 0.99


class LeftOut(NamedTuple):
    """One value for each row of `get_sample_slice`, on the scale of the linear predictor."""

    errors: np.ndarray  # the row less its prediction from the other rows
    scores: np.ndarray  # standard normal, if the predictive distribution is calibrated
    noise_sd: np.ndarray


class RowFit(NamedTuple):
    """A linear smoother's values at each row of `get_sample_slice`."""

    residuals: np.ndarray  # Pearson's
    noise_sd: np.ndarray
    variance: np.ndarray  # of the fit, over that of the noise
    leverage: np.ndarray

    def leave_out(self) -> LeftOut:
        retained = 1 - self.leverage.clip(max=MAX_LEVERAGE)
        errors = self.residuals / retained
        scores = errors / np.sqrt(1 + self.variance / retained)
        return LeftOut(errors * self.noise_sd, scores, self.noise_sd)


def get_sample_slice(row_count: int) -> slice:
    return slice(None, None, -(-row_count // MAX_SAMPLE_ROWS))


def evaluate_row_fit(solution: Solution, data: Data) -> RowFit:
    rows, function = get_sample_slice(len(data.y)), solution.smoother or solution.function
    if isinstance(function, GaussianFunction):  # a batch would copy the factor for every member
        function = function._replace(factor=None)  # type: ignore[arg-type]
    kernel = functools.partial(batch_calls(_evaluate_rows), function, solution.model.likelihood)
    sample = solution.apply_cell_variance(data.select_rows(rows))
    residuals, noise_sd, variance = map_rows(kernel, _ROWS_PER_CHUNK, *sample).T
    weights = 1 if solution.outlier_weights is None else solution.outlier_weights[rows]
    return RowFit(residuals, noise_sd, variance, weights * variance)


@jax.jit
def _evaluate_rows(
    function: RandomFunction, likelihood: PointwiseLikelihood, *columns: Array
) -> Array:
    x, y, size, offset = columns
    eta = function.mean(x) + (0 if offset is None else offset)
    information = likelihood.compute_information(eta, size)
    residuals = likelihood.compute_residuals(eta, y, size)
    return jnp.stack([residuals, information**-0.5, function.sd(x) ** 2 * information], axis=1)
