"""The distribution of a new observation, which adds the noise to the function's uncertainty."""

import numpy as np
import numpyro.distributions as dist
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.errors import InputError
from jaxlevel.inference.sites import NeighborIndex
from jaxlevel.posterior import RoughFunction
from jaxlevel.posterior.tukey import TukeyH
from jaxlevel.results.fitted import FittedFunction

_MIN_EXCESS = 1e-4  # of a count's variance; under it, the mixtures lose their digits in float32


def build_predictive(
    fit: FittedFunction, points: ArrayLike, trials: ArrayLike | None, exposure: ArrayLike | None
) -> dist.Distribution:
    """Counts get the conjugate mixture that has their exact mean and variance."""
    diagnostics, link, parameters = fit.diagnostics, fit.response.link, fit.diagnostics.parameters
    # An image's series keeps no rows, a density has no response, and a derivative has neither.
    has_response = fit.data.y is not None if fit.data else diagnostics.noise_sd is not None
    if not has_response or any(fit.function.basis.derivatives):
        raise InputError("Only a regression or a signal has observations to predict.")
    if np.isnan(estimate := fit.estimate(points)).any():
        raise InputError("Observations can be predicted only at points inside the domain.")
    size = np.ones(len(estimate))
    for name, value, size_link in [("trials", trials, "logit"), ("exposure", exposure, "log")]:
        if value is not None:
            if link != size_link or diagnostics.noise_sd is not None:
                raise InputError(f"{name} applies to another likelihood than this fit's.")
            size = _read_size(value, name, len(estimate))
    if link == "identity" and "dof" in parameters:
        scale = np.hypot(parameters["scale"], fit.sd(points))
        return dist.StudentT(parameters["dof"], fit.mean(points), scale)
    if diagnostics.noise_sd is not None:
        return _build_continuous(fit, points)

    mean, variance = fit.mean(points), fit.sd(points) ** 2
    if link == "logit":
        within = parameters.get("correlation", 0.0)
        correlation = within + (1 - within) * variance / (mean * (1 - mean)).clip(1e-300)
        total = 1 / correlation.clip(_MIN_EXCESS, 1 - _MIN_EXCESS) - 1
        return dist.BetaBinomial(total * mean, total * (1 - mean), size.astype(int))
    clumping, dispersion = parameters.get("clumping", 0.0), parameters.get("dispersion", 0.0)
    extra = variance + (1 + clumping) * dispersion * (mean**2 + variance)
    excess = (clumping + size * extra / mean).clip(_MIN_EXCESS)  # variance / mean - 1
    return dist.GammaPoisson(size * mean / excess, 1 / excess)


def _read_size(value: ArrayLike, name: str, point_count: int) -> np.ndarray:
    size = validation.as_floats(value, name)
    if size.shape not in ((), (point_count,)):
        raise InputError(f"{name} must be one number, or one for each of the {point_count} points.")
    is_valid = (size > 0) & np.isfinite(size) & ((size == size.round()) | (name == "exposure"))
    validation.require_all(
        np.ravel(is_valid), size.ravel(), "Trials must be positive integers, and exposures positive"
    )
    return size


def _build_continuous(fit: FittedFunction, points: ArrayLike) -> dist.Distribution:
    response, noise_sd = fit.response, np.asarray(fit.diagnostics.noise_sd)
    if fit.data is not None and fit.data.noise_sd is not None:  # that of the nearest row
        index = NeighborIndex(fit.domain.to_unit(fit.data.x))
        noise_sd = fit.data.noise_sd[
            index.find_nearest(fit.domain.locate_points(points)[0], 1)[:, 0]
        ]
    loc = response.offset + response.scale * fit.evaluate_unit_mean(points)
    scale = np.hypot(response.scale * fit.evaluate_unit_sd(points), noise_sd)
    if not isinstance(fit.function, RoughFunction):
        return (dist.Normal if response.link == "identity" else dist.LogNormal)(loc, scale)
    linked = TukeyH(loc, scale, float(fit.function.tail[0]))
    if response.link == "identity":
        return linked
    return dist.TransformedDistribution(linked, dist.transforms.ExpTransform())
