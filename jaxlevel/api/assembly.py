"""The last step of every public fit: from a function on the unit cube to a `Posterior`."""

from typing import Any

import jax
import numpy as np
from scipy.special import ndtri

from jaxlevel.api.posterior import Posterior
from jaxlevel.domains.domain import Domain
from jaxlevel.domains.support import Support
from jaxlevel.errors import ConvergenceError, InputError
from jaxlevel.inference.leave_one_out import LeftOut, get_sample_slice
from jaxlevel.inference.solver import Solution
from jaxlevel.models.likelihoods import Gaussian
from jaxlevel.posterior import RandomFunction, RoughFunction
from jaxlevel.results.diagnostics import Diagnostics, RowSample
from jaxlevel.results.response import Response


def build_posterior(
    description: str,
    function: RandomFunction,
    domain: Domain,
    response: Response,
    *,
    support: Support | None = None,
    data: RowSample | None = None,
    **diagnostics: Any,
) -> Posterior:
    """Refuse a fit that failed numerically, and one whose sampler did not converge."""
    function = jax.device_get(function)
    # Stored draws, in float32, are too many to scan, and any NaN among them reaches their mean.
    if not all(np.isfinite(a).all() for a in jax.tree.leaves(function) if a.dtype != np.float32):
        raise InputError(
            "The fit failed: the data and the prior leave some coefficients undetermined. "
            "Use a smaller basis or a narrower prior."
        )
    support = support or Support.create_full(domain.ndim)
    lacking = _measure_unsupported(support, domain)
    report = Diagnostics.of(description, function.basis, lacking_data=lacking, **diagnostics)
    posterior = Posterior(function, domain, response, support, report, data)
    if report.sampler and not report.sampler.converged:
        raise ConvergenceError(
            f"The sampler did not converge ({report.sampler}). Try a smaller basis, a domain that "
            "fits the data more closely or, with your own sampler, longer chains.",
            posterior,
        )
    return posterior


def convert_solution(
    description: str, solution: Solution, domain: Domain, response: Response, **fields: Any
) -> Posterior:
    """Like `build_posterior`, with the diagnostics that every solver reports."""
    fields |= {name: float(value) for name, value in solution.flexibility._asdict().items()}
    fields |= {"converged": bool(solution.converged), "basis_limited": bool(solution.basis_limited)}
    if solution.unresolved_sd is not None:
        fields["unresolved_sd"] = response.scale * solution.unresolved_sd
    return build_posterior(
        description, solution.function, domain, response, sampler=solution.sampler, **fields
    )


def describe_rows(
    solution: Solution, left_out: LeftOut, x: np.ndarray, values: np.ndarray, response: Response
) -> dict[str, Any]:
    """Return the arguments of `build_posterior` that come from the rows of a regression.

    `x` and `values` are all the rows, in the caller's units.
    """
    rows, likelihood = get_sample_slice(len(values)), solution.model.likelihood
    sample = RowSample(x[rows].copy(), values[rows].copy(), left_out.scores)
    fine_scale = isinstance(solution.function, RoughFunction)
    if not isinstance(likelihood, Gaussian):
        units = {"scale": response.scale}
        parameters = {k: float(v) * units.get(k, 1) for k, v in vars(likelihood).items()}
        # A rough field includes the overdispersion.
        return {
            "data": sample,
            "fine_scale": fine_scale,
            "parameters": {} if fine_scale else parameters,
        }
    noise_sd, weights = response.scale * left_out.noise_sd, solution.outlier_weights
    return describe_noise(noise_sd) | {
        "data": sample._replace(noise_sd=noise_sd),
        "fine_scale": fine_scale,
        "outliers": 0 if weights is None else int(np.sum(weights < 1)),
        "loo_coverage": float(np.mean(np.abs(left_out.scores) < ndtri(0.975))),
        "loo_rmse": response.scale * float(np.sqrt(np.mean(left_out.errors**2))),
    }


def describe_noise(sd: np.ndarray | float) -> dict[str, Any]:
    bounds = float(np.min(sd)), float(np.max(sd))
    return {"noise_sd": float(np.sqrt(np.mean(np.square(sd)))), "noise_sd_range": bounds}


def _measure_unsupported(support: Support, domain: Domain) -> float:
    if domain.is_box:
        return support.missing_fraction
    _, centers = domain.build_lattice(len(support.cells), centers=True)
    inside = domain.contains(centers)
    return float(np.sum(inside & ~support.cells.ravel()) / max(inside.sum(), 1))
