"""From a likelihood's name and a response in the caller's units to a model's data."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.errors import InputError
from jaxlevel.inputs import arrays
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import (
    BetaBinomial,
    Binomial,
    Gaussian,
    NegativeBinomial,
    PointwiseLikelihood,
    StudentT,
)
from jaxlevel.models.noise import ConjugateNoise, InverseGamma, Known, PlugIn
from jaxlevel.parallel import threads
from jaxlevel.posterior import links
from jaxlevel.results.response import Response

type NoiseSpec = ArrayLike | str | InverseGamma | None

LIKELIHOODS = ("gaussian", "lognormal", "student_t", "binomial", "poisson", "negative_binomial")


class Observations(NamedTuple):
    likelihood: PointwiseLikelihood
    response: Response
    data: Data
    values: np.ndarray  # on the scale of the map: the response, a rate or a fraction of successes


def select_likelihood(family: str, *, has_trials: bool) -> PointwiseLikelihood:
    """Return a non-Gaussian likelihood. Counts, and successes in several trials, may always be
    overdispersed."""
    if family == "binomial":
        return BetaBinomial() if has_trials else Binomial()
    return StudentT() if family == "student_t" else NegativeBinomial()


def read_gaussian(
    x: np.ndarray, y: np.ndarray, name: str, family: str, noise: NoiseSpec, default: ConjugateNoise
) -> Observations:
    validation.require_varying(y)
    link: links.Link = "log" if family == "lognormal" else "identity"
    if link == "log":
        validation.require_all(y > 0, y, "A log-normal response must be positive")
    response = Response(*threads.compute_mean_and_sd(links.apply(link, y)), name, link)
    unit_noise, weights = read_noise(noise, len(y), response)
    data = Data.from_unweighted(x, threads.transform_blocks(response.to_unit, y)).reweight(weights)
    return Observations(Gaussian(unit_noise or default), response, data, y)


def read_non_gaussian(
    x: np.ndarray, y: np.ndarray, name: str, family: str, size: ArrayLike | None
) -> Observations:
    size = arrays.read_column(
        1 if size is None else size, "trials" if family == "binomial" else "exposure", len(y)
    )
    validation.require_all(size > 0, size, "Trials and exposures must be positive")
    validation.require_varying(values := y / size)
    likelihood = select_likelihood(family, has_trials=size.max() > 1)
    if family == "student_t":
        median = float(np.median(y))
        response = Response(median, float(np.quantile(np.abs(y - median), 0.68) or y.std()), name)
        return Observations(likelihood, response, Data(x, response.to_unit(y), size, 0 * size), y)

    is_count = (y >= 0) & (y == y.round())
    validation.require_all(
        is_count, y, f"A {family} response must be a count, not a fraction or a rate"
    )
    link: links.Link = "logit" if family == "binomial" else "log"
    if link == "logit":
        validation.require_all(size == size.round(), size, "Trials must be whole numbers")
        validation.require_all(
            y <= size, y, "Successes cannot exceed the trials, which are 1 unless given"
        )
    offset = float(links.apply(link, y.sum() / size.sum()))
    response = Response(
        offset, 1.0, f"{'probability' if link == 'logit' else 'rate'} of {name}", link
    )
    return Observations(
        likelihood, response, Data(x, y, size, np.broadcast_to(offset, len(y))), values
    )


def read_noise(
    noise: NoiseSpec, row_count: int, response: Response
) -> tuple[ConjugateNoise | None, np.ndarray | None]:
    """Return the prior on sigma on the unit scale, if the caller chose one, and any row weights."""
    if noise is None:
        return None, None
    if isinstance(noise, str):
        validation.require_choice(noise, "noise, as text,", ["constant"])
        return PlugIn(), None
    if isinstance(noise, InverseGamma):
        shape, rate = (validation.read_number(v, k, positive=True) for k, v in vars(noise).items())
        return InverseGamma(shape, rate / response.scale**2), None
    errors = validation.as_floats(noise, "noise")
    if errors.shape not in ((), (row_count,)) or not np.all((errors > 0) & np.isfinite(errors)):
        raise InputError(
            f"noise must be one standard error, or one for each of the {row_count} rows, and each "
            "must be positive and finite."
        )
    median = np.median(errors)
    return Known(float(median / response.scale)), (median / errors) ** 2 if errors.ndim else None
