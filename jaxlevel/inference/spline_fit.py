"""One fit of the difference prior, for one basis and one set of weights."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases import TensorBasis
from jaxlevel.inference import conjugate
from jaxlevel.inference.flexibility import Flexibility, compute_saturation
from jaxlevel.inference.smoothing import fit_smoothing
from jaxlevel.inference.statistics import Moments, statistics
from jaxlevel.linalg import banded
from jaxlevel.models.noise import ConjugateNoise
from jaxlevel.models.priors import DifferencePrior, initialize_smoothing, split_smoothing
from jaxlevel.parallel.lockstep import batch_calls
from jaxlevel.posterior import GaussianFunction

MIN_LOG_POSTERIOR_GAIN = 3.0  # for which a richer model is preferred
MIN_SIGNAL = 25.0  # the `SplineFit.signal` under which data barely differ from a constant


class SplineProblem(NamedTuple):
    basis: TensorBasis
    noise: ConjugateNoise
    moments: Moments  # with the outlier weights, but not the cell variances
    cell_variance: np.ndarray
    outlier_weights: np.ndarray | None = None

    @property
    def row_count(self) -> np.ndarray:
        return np.asarray(self.moments.rows).sum()


class SplineFit(NamedTuple):
    """On the host. It keeps no band but the function's own, as a batch holds hundreds at once."""

    problem: SplineProblem
    prior: DifferencePrior
    smoothing: Array
    log_posterior: float  # of the smoothing
    converged: bool
    function: GaussianFunction
    cell_edf: np.ndarray
    flexibility: Flexibility
    saturation: np.ndarray
    signal: float  # the fit's sum of squares about its average, over the noise variance

    @property
    def edf(self) -> float:
        return float(self.flexibility.edf)

    @property
    def small_sample_term(self) -> float:
        """That of AICc, as a log likelihood."""
        return self.edf * (self.edf + 1) / max(float(self.problem.row_count) - self.edf - 1, 1)


def fit_spline(
    problem: SplineProblem,
    prior: DifferencePrior,
    start: Array | None = None,
    *,
    evaluations: int = 100,
) -> SplineFit:
    basis, noise, moments, cell_variance, _ = problem
    initial = initialize_smoothing(basis.ndim, problem.row_count) if start is None else start
    fields = batch_calls(_fit_spline)(
        basis, moments, cell_variance, prior, noise, initial, evaluations
    )
    return SplineFit(problem, prior, *jax.tree.map(np.asarray, fields))


def select_adaptivity(
    problem: SplineProblem, prior: DifferencePrior, start: Array | None = None
) -> SplineFit:
    """Fit with a ridge that suits the noise, and select adaptivity by AICc-corrected log evidence.

    With few rows per degree of freedom, local weights can fit noise as signal. So they must exceed
    global ones by the whole small-sample term of AICc or else, at half the adaptivity, by the
    difference in that term.
    """
    full = fit_spline(problem, prior, start)
    # The ridge gives f, whose own variance is one, the prior variance sigma^2 / ridge. With precise
    # data that must be widened, or it would bias the fit and inflate the noise estimate.
    while (variance := float(full.function.scale) ** 2) < prior.ridge:
        prior = prior.replace(ridge=variance / 100)
        full = fit_spline(problem, prior, full.smoothing)

    # Local weights gain at least their own cost under the hyperprior, which is often decisive.
    min_gain = np.square(split_smoothing(full.smoothing, problem.basis.ndim).fields).sum() / 2
    if not prior.adaptivity or min_gain > MIN_LOG_POSTERIOR_GAIN + full.small_sample_term:
        return full
    uniform = fit_spline(problem, prior.replace(adaptivity=0.0))
    threshold = uniform.log_posterior + MIN_LOG_POSTERIOR_GAIN
    if full.log_posterior > threshold + full.small_sample_term:
        return full
    if full.log_posterior < threshold:
        return uniform
    half = fit_spline(problem, prior.replace(adaptivity=prior.adaptivity / 2), uniform.smoothing)
    correction = half.small_sample_term - uniform.small_sample_term
    return half if half.log_posterior > threshold + correction else uniform


@jax.jit
def _fit_spline(
    basis: TensorBasis,
    moments: Moments,
    cell_variance: Array,
    prior: DifferencePrior,
    noise: ConjugateNoise,
    start: Array,
    evaluations: int,
) -> tuple:
    """Return the fields of a `SplineFit` from `smoothing` on."""
    moments = moments.reweight(1 / cell_variance)
    data = statistics(basis, moments)
    mode = fit_smoothing(basis, data, prior, noise, start, evaluations)
    function = conjugate.posterior(basis, data, mode.prior, noise)
    centered = function.coefficients - data.projection.sum() / moments.total_weight
    return (
        *(mode.smoothing, mode.log_posterior, mode.converged, function),
        jnp.sum(moments.design * function.leverage, axis=-1),
        Flexibility.from_bands(data.gram, mode.prior.precision, function.factor),
        compute_saturation(basis, data.gram, mode.prior.precision),
        banded.compute_quadratic_form(data.gram, centered) / function.scale**2,
    )
