"""`jaxlevel.regression`: from scattered, noisy points to a posterior."""

import dataclasses
import functools
from typing import get_args

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.api.assembly import convert_solution, describe_rows
from jaxlevel.api.posterior import Posterior
from jaxlevel.domains.domain import DomainSpec
from jaxlevel.errors import InputError
from jaxlevel.inference.covariates import fit_covariates
from jaxlevel.inference.empirical_bayes import EmpiricalBayes
from jaxlevel.inference.fine_scale import FineScale
from jaxlevel.inference.gibbs import Gibbs
from jaxlevel.inference.laplace_sampling import Inference, Laplace
from jaxlevel.inference.resolution import get_candidate
from jaxlevel.inference.size_selection import Conjugate
from jaxlevel.inference.solver import Solver
from jaxlevel.inference.statistics import accumulate_moments
from jaxlevel.inputs import arrays, likelihoods, priors, splines, wavelets
from jaxlevel.inputs.arrays import Points
from jaxlevel.inputs.covariates import Covariates
from jaxlevel.inputs.likelihoods import LIKELIHOODS, NoiseSpec, Observations
from jaxlevel.inputs.splines import BasisSpec
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import Gaussian
from jaxlevel.models.model import Model
from jaxlevel.models.noise import VAGUE_NOISE, PlugIn
from jaxlevel.models.prior import Prior
from jaxlevel.models.priors import NormalPrior
from jaxlevel.models.series import SpikeSlabPrior
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.posterior import GaussianFunction

# The likelihoods to which each option applies.
_OPTIONS = {"noise": LIKELIHOODS[:2], "trials": LIKELIHOODS[3:4], "exposure": LIKELIHOODS[4:]}
_DESCRIPTIONS = {"gaussian": "Gaussian noise", "lognormal": "log-normal noise"}


@run_in_float64
def regression(
    x: ArrayLike | Points,
    y: ArrayLike,
    *,
    domain: DomainSpec | None = None,
    basis: BasisSpec | None = None,
    prior: Prior | None = None,
    likelihood: str = "gaussian",
    noise: NoiseSpec = None,
    trials: ArrayLike | None = None,
    exposure: ArrayLike | None = None,
    covariates: ArrayLike | None = None,
    reference: ArrayLike | None = None,
    inference: Inference = "auto",
    seed: int = 0,
) -> Posterior:
    """Fit f, the mean of y at x: a probability, a rate or, for a log-normal response, the median.

    Args:
        x: Inputs of shape (n, d) or (n,), as an array or a data frame; d is at most 4.
        y: Responses of shape (n,).
        domain: A (lower, upper) pair for each input; by default, the data's bounding box. In 2-D,
            also "hull", a polygon's vertices, GeoJSON, a Shapely polygon or a `mask`.
        basis: A `BSpline` for all axes, or one for each. By default `AutoSpline()`, which takes
            the size from the data. With `SpikeSlabPrior`, a `Wavelet`.
        prior: By default, splines under `DifferencePrior()` or, if it predicts the rows better, a
            rough field. A `DifferencePrior`, or the paper's `NormalPrior` or `SpikeSlabPrior`, fits
            that model alone.
        likelihood: "gaussian", "lognormal", "student_t", "binomial", "poisson" or
            "negative_binomial". Overdispersion is detected and included.
        noise: Known standard errors (one, or one per row); "constant" for the plug-in estimate of
            one level; or an `InverseGamma` prior on its square. By default `DifferencePrior`
            detects and fits a varying level and heavy tails, and `NormalPrior` uses "constant".
        trials: For "binomial", the trials behind each count of successes; by default one.
        exposure: For counts, the time, area or population behind each; by default one.
        covariates: Columns (n, k) with linear effects, for which the map is adjusted.
        reference: The values at which the map holds the covariates; by default their means.
        inference: For the last four likelihoods, "laplace" or "nuts". "auto" takes the first
            unless it fails its own check.
        seed: PRNG seed for NUTS and Gibbs sampling.

    Returns:
        The posterior of f, in the units of x and y.

    Raises:
        InputError: If the data or an option cannot be used; the message names the cause.
        ConvergenceError: If a sampler fails its checks in its longest run.
    """
    validation.require_choice(likelihood, "likelihood", LIKELIHOODS)
    validation.require_choice(inference, "inference", get_args(Inference.__value__))
    for option, value in {"noise": noise, "trials": trials, "exposure": exposure}.items():
        if value is not None and likelihood not in _OPTIONS[option]:
            allowed = " or ".join(map(repr, _OPTIONS[option]))
            raise InputError(f"{option} applies to likelihood {allowed}, not to {likelihood!r}.")
    if covariates is None and reference is not None:
        raise InputError("reference holds covariates at given values; pass covariates too.")
    if covariates is not None and isinstance(prior, SpikeSlabPrior):
        raise InputError("Covariates need a spline prior, not SpikeSlabPrior.")
    if not isinstance(x, Points):
        if np.ndim(x) == 2 and np.shape(x)[1:] == np.shape(y) != np.shape(x)[:1]:
            raise InputError(
                f"x has the shape {np.shape(x)}, but y has {np.size(y)} rows. Transpose x."
            )
        x = Points.read(x, domain)
    (name, *_), y = validation.get_column_names(y) or ["y"], arrays.read_column(y, "y", len(x.x))
    key = validation.create_key(seed)
    is_default = prior is None and likelihood != "student_t" and inference != "nuts"

    if likelihood in _DESCRIPTIONS:
        default = PlugIn() if isinstance(prior, NormalPrior) else VAGUE_NOISE
        observations = likelihoods.read_gaussian(x.unit, y, name, likelihood, noise, default)
        model, solver = _select_gaussian_solver(x, observations, basis, prior, noise, key)
    else:
        size = trials if exposure is None else exposure
        observations = likelihoods.read_non_gaussian(x.unit, y, name, likelihood, size)
        candidates = splines.list_candidates(
            basis, x.domain, x.unit, sampled=likelihood != "student_t"
        )
        prior = priors.read_difference_prior(
            prior, f"a DifferencePrior for likelihood {likelihood!r}"
        )
        model = Model(get_candidate(candidates, 0), prior, observations.likelihood)
        solver = Laplace(candidates, key, inference)

    _, response, data, values = observations
    fine_scale = FineScale(model.likelihood, data, is_enabled=is_default)
    if covariates is None:
        if isinstance(solver, EmpiricalBayes):
            solver = dataclasses.replace(solver, is_superseded=fine_scale.is_dominant)
        solution, left_out = fine_scale.select(trend := solver.solve(model, data))
        solution, effects = solver.refine(trend) if solution is trend else solution, {}
    else:
        table = Covariates.read(covariates, reference, len(y))
        solution, unit_effects = fit_covariates(
            model, data, solver, table.unit, table.unit_reference, jax.random.fold_in(key, 1)
        )
        data = data.add_offset((table.unit - table.unit_reference) @ unit_effects.mean)
        fine_scale = dataclasses.replace(fine_scale, data=data)
        solution, left_out = fine_scale.select(solution, unit_effects.surface_root)
        effects = table.convert_effects(unit_effects, response.scale)

    description = _DESCRIPTIONS.get(likelihood, likelihood.replace("_", " "))
    if isinstance(solver, Gibbs):
        description += ", spike and slab"
    elif isinstance(solver, Laplace) and isinstance(solution.function, GaussianFunction):
        description += ", by Laplace's approximation"
    fields = describe_rows(solution, left_out, x.x, values, response)
    return convert_solution(
        description,
        solution,
        x.domain,
        response,
        support=x.support,
        rows=len(y),
        effects=effects,
        **fields,
    )


def _select_gaussian_solver(
    points: Points,
    observations: Observations,
    basis: BasisSpec | None,
    prior: object,
    noise: NoiseSpec,
    key: Array,
) -> tuple[Model, Solver[Data]]:
    likelihood, response, data, _ = observations
    if isinstance(prior, SpikeSlabPrior):
        likelihood = Gaussian(VAGUE_NOISE) if isinstance(noise, str) else likelihood
        prior = priors.read_series_prior(prior, points.domain.ndim)
        return Model(
            wavelets.choose_for_rows(basis, points.domain.ndim, len(data.y)), prior, likelihood
        ), Gibbs(key)
    if isinstance(prior, NormalPrior):
        candidates = splines.list_candidates(basis, points.domain, points.unit, every_size=True)
        prior = priors.read_normal_prior(prior, candidates, response)
        return Model(get_candidate(candidates, -1), prior, likelihood), Conjugate(candidates)
    candidates = splines.list_candidates(basis, points.domain, points.unit)
    prior = priors.read_difference_prior(
        prior, "a DifferencePrior, a NormalPrior or a SpikeSlabPrior"
    )
    cache = None if np.asarray(noise).ndim else points.design_sums  # it holds sums at equal weights
    solver = EmpiricalBayes(
        candidates, noise is None, functools.partial(accumulate_moments, cache=cache)
    )
    return Model(get_candidate(candidates, 0), prior, likelihood), solver
