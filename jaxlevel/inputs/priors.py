"""Validation of the caller's priors, and the priors that have names."""

import functools
import math
from collections.abc import Callable

import numpy as np

from jaxlevel import validation
from jaxlevel.errors import InputError
from jaxlevel.inference.resolution import BasisCandidates
from jaxlevel.models.priors import DifferencePrior, NormalPrior
from jaxlevel.models.series import (
    MaternPrior,
    SeriesPrior,
    SpikeSlabPrior,
    TrigonometricPrior,
    WaveletPrior,
)
from jaxlevel.results.response import Response

# For the command line and study configs. Each takes an optional smoothness and scale.
SERIES: dict[str, Callable[..., SeriesPrior]] = {
    "matern": MaternPrior,
    "cosine": TrigonometricPrior,
    "periodic": functools.partial(TrigonometricPrior, periodic=True),
    "spike-slab": lambda *_: SpikeSlabPrior(),
    "gaussian-wavelets": WaveletPrior,
    "laplace-wavelets": functools.partial(WaveletPrior, tails="laplace"),
}
_CHOICES = {
    "tails": ["gaussian", "laplace"],
    "weights": ["data", "theory"],
    "family": ["regularity", "scale", "heat"],
}


def read_series_prior[P: SeriesPrior](prior: P, ndim: int) -> P:
    """Check each given option and hyperparameter, and convert the latter to arrays."""
    arrays = {}
    for name, value in vars(prior).items():
        if name in _CHOICES:
            validation.require_choice(value, f"The prior's {name}", _CHOICES[name])
        elif value is not None and name != "periodic":
            arrays[name] = array = validation.as_floats(value, name)
            shape = {"length": (ndim,), "eigenvalues": (array.size,)}.get(name, ())
            has_shape = array.shape == shape or (name == "length" and not array.ndim)
            if not has_shape or not np.all(np.isfinite(array) & (array > 0)):
                raise InputError(
                    f"The prior's {name} must be positive, of shape {shape}, not {value!r}."
                )
    return prior.replace(**arrays)


def read_difference_prior(prior: object, alternatives: str) -> DifferencePrior:
    prior = DifferencePrior() if prior is None else prior
    if not isinstance(prior, DifferencePrior):
        raise InputError(f"prior must be {alternatives}, not {prior!r}.")
    if prior.smoothing is not None:
        raise InputError("This function estimates the prior's smoothing; leave smoothing out.")
    adaptivity = abs(validation.read_number(prior.adaptivity, "adaptivity"))
    return DifferencePrior(adaptivity, validation.read_number(prior.ridge, "ridge", positive=True))


def read_normal_prior(
    prior: NormalPrior, candidates: BasisCandidates, response: Response
) -> NormalPrior:
    """Convert to the unit scale. The splines sum to one, so the mean shifts like the response."""
    mean = validation.as_floats(prior.mean, "The prior mean")
    covariance = validation.as_floats(prior.covariance, "The prior covariance")
    size = math.prod(axis[0].size for axis in candidates)
    if len(candidates[0]) > 1 and (mean.ndim or covariance.ndim):
        raise InputError("A prior with an entry for each coefficient needs basis=BSpline(size).")
    if mean.size not in (1, size) or covariance.shape not in ((), (size,), (size, size)):
        raise InputError(
            f"The basis has {size} coefficients, so the prior needs a mean of size 1 or {size} and "
            f"a covariance of shape (), ({size},) or ({size}, {size}), not {mean.size} and "
            f"{covariance.shape}."
        )
    is_valid = (
        np.isfinite(mean).all()
        and np.isfinite(covariance).all()
        and np.allclose(covariance, covariance.T)
    )
    if (
        not is_valid
        or np.min(np.linalg.eigvalsh(covariance) if covariance.ndim == 2 else covariance) <= 0
    ):
        raise InputError(
            "The prior must be finite, with a symmetric, positive definite covariance."
        )
    return NormalPrior((mean - response.offset) / response.scale, covariance)
