"""The default solver: smoothing, noise and resolution, each adjusted in turn until none changes."""

from collections.abc import Callable

import numpy as np
from jax import Array

from jaxlevel.bases import TensorBasis
from jaxlevel.inference import outliers
from jaxlevel.inference.misfit import widen_for_misfit
from jaxlevel.inference.noise_field import fit_cell_variance
from jaxlevel.inference.resolution import (
    MAX_SATURATION,
    BasisCandidates,
    CandidateFit,
    select_basis_size,
)
from jaxlevel.inference.solver import Solution, Solver
from jaxlevel.inference.spline_fit import (
    MIN_SIGNAL,
    SplineFit,
    SplineProblem,
    fit_spline,
    select_adaptivity,
)
from jaxlevel.inference.statistics import Moments, accumulate_moments
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import Gaussian
from jaxlevel.models.model import Model
from jaxlevel.models.noise import Known
from jaxlevel.models.priors import DifferencePrior
from jaxlevel.parallel.lockstep import batch_calls

_MAX_NOISE_ROUNDS = 12
_LOG_WEIGHT_TOLERANCE = 0.25

# Its details are the fit before any reweighting, and whether the weights converged.
type _Candidate = CandidateFit[tuple[SplineFit, bool]]


class EmpiricalBayes(Solver[Data]):
    """A `DifferencePrior` at its most probable smoothing, on the first basis that is fine enough.

    With `reweight`, it also fits a noise level that varies over the domain, and heavy tails. That
    comes before any refinement, or the basis would grow to fit the noise, and is repeated after it,
    since what a coarse basis could not fit looked like noise.
    """

    candidates: BasisCandidates
    reweight: bool = True
    compute_moments: Callable[[TensorBasis, Data], Moments] = accumulate_moments
    # If set, the data are a sample of the rows in the moments, and none is taken as an outlier.
    total_row_count: int | None = None
    # Given a fit that would be refined, whether another model will replace it in any case.
    is_superseded: Callable[[Solution], bool] = lambda _: False

    def solve(self, model: Model[DifferencePrior, Gaussian], data: Data) -> Solution:
        data, noise = data.subtract_offset(), model.likelihood.conjugate_noise

        def fit_candidate(basis: TensorBasis, coarser: _Candidate | None) -> _Candidate:
            problem = SplineProblem(
                basis, noise, self.compute_moments(basis, data), np.ones(basis.cells)
            )
            if coarser is None:
                plain = select_adaptivity(problem, model.prior)
            else:
                previous, _ = coarser.details
                prior = model.prior.replace(ridge=previous.prior.ridge)
                plain = select_adaptivity(problem, prior, previous.smoothing)
            if plain.saturation.max() > MAX_SATURATION and self.is_superseded(_convert_fit(plain)):
                return CandidateFit(plain, -np.inf, (plain, True))  # no gain ends the refinement
            fit, converged = plain, True
            if self.reweight:
                prior = model.prior.replace(ridge=plain.prior.ridge)
                robust = not self.total_row_count and not outliers.has_point_mass(data.y)
                fit, converged = _fit_noise(plain, data, prior, robust=robust)
            return CandidateFit(fit, plain.log_posterior, (plain, converged))

        row_count = self.total_row_count or len(data.y)
        (fit, _, (_, converged)), limited = select_basis_size(
            self.candidates, row_count, fit_candidate
        )
        converged = converged and fit.converged
        if fit.signal < MIN_SIGNAL:
            # Data that barely differ from a constant say little of smoothness, yet the mode is then
            # a flat fit of false precision. Keep the start, whose bandwidth depends on n alone.
            fit = max(
                fit, fit_spline(fit.problem, fit.prior, evaluations=1), key=lambda each: each.edf
            )
        solution = _convert_fit(fit).replace(converged=converged, basis_limited=limited)
        if not limited:
            return solution
        function, unresolved_sd = widen_for_misfit(fit)
        return solution.replace(
            function=function, unresolved_sd=unresolved_sd, smoother=fit.function
        )


def _convert_fit(fit: SplineFit) -> Solution:
    basis, _, _, cell_variance, outlier_weights = fit.problem
    prior, likelihood = (
        fit.prior.replace(smoothing=fit.smoothing),
        Gaussian(Known(fit.function.scale)),
    )
    return Solution(
        fit.function,
        Model(basis, prior, likelihood),
        fit.flexibility,
        cell_variance=cell_variance,
        outlier_weights=outlier_weights,
    )


def _fit_noise(
    plain: SplineFit, data: Data, prior: DifferencePrior, *, robust: bool
) -> tuple[SplineFit, bool]:
    """Refit with weights from the residuals until they stop changing, and report if they did."""

    def iterate_weights(
        fit: SplineFit, robust: bool, tails: outliers.Tails | None = None, *, vary: bool = True
    ) -> tuple[SplineFit, bool]:
        tails = tails or outliers.compute_outlier_weights(fit, data, robust)
        for _ in range(_MAX_NOISE_ROUNDS):
            if tails.is_one_sided:
                return iterate_weights(plain, False, vary=vary)
            problem = _update_weights(fit, data, tails, vary=vary)
            if problem is fit.problem:
                return fit, True
            # A fit that outliers had dominated is too smooth to start from: its gradients vanish.
            fit = fit_spline(problem, fit.prior, fit.smoothing if fit.signal > MIN_SIGNAL else None)
            tails = outliers.compute_outlier_weights(fit, data, robust)
        return fit, False

    tails = outliers.compute_outlier_weights(plain, data, robust)
    if tails.weights is None:
        return iterate_weights(plain, robust, tails)
    # Local smoothing weights hide the worst outliers by fitting them, so screen with global ones.
    uniform = fit_spline(plain.problem, prior.replace(adaptivity=0.0))
    screened, _ = iterate_weights(uniform, robust, vary=False)
    return iterate_weights(select_adaptivity(screened.problem, prior), robust)


def _update_weights(
    fit: SplineFit, data: Data, tails: outliers.Tails, *, vary: bool
) -> SplineProblem:
    """Return the fit's own problem if neither the outlier weights nor the variances changed."""
    problem = fit.problem
    if not _are_close(tails.weights, problem.outlier_weights):
        moments = accumulate_moments(problem.basis, data.reweight(tails.weights))
        problem = problem._replace(moments=moments, outlier_weights=tails.weights)
    if vary:
        arguments = problem.basis, problem.moments, fit.function.coefficients, fit.cell_edf
        variance = np.asarray(batch_calls(fit_cell_variance)(*arguments, tails.kurtosis))
        if not _are_close(variance, problem.cell_variance):
            problem = problem._replace(cell_variance=variance)
    return problem


def _are_close(new: np.ndarray | Array | None, old: np.ndarray | Array | None) -> bool:
    """Compare two sets of weights, where None stands for all ones."""
    ratio = np.divide(1.0 if new is None else new, 1.0 if old is None else old)
    return bool(max(np.max(ratio), 1 / np.min(ratio)) < np.exp(_LOG_WEIGHT_TOLERANCE))
