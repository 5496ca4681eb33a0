"""Increasing maps from the scale of a response to that of its linear predictor."""

from typing import Any, Literal

import numpy as np

from jaxlevel.linalg.tensor import get_namespace

Link = Literal["identity", "log", "logit"]

RANGES = {"identity": (-np.inf, np.inf), "log": (0, np.inf), "logit": (0, 1)}


def apply(link: Link, values: Any) -> Any:
    if link == "identity":
        return values
    return np.log(values) - (np.log1p(-np.asarray(values)) if link == "logit" else 0)


def invert(link: Link, values: Any) -> Any:
    """Invert `link` on a NumPy or JAX array, giving an array of the same kind."""
    if link == "identity":
        return values
    xp = get_namespace(values)
    return xp.exp(values) if link == "log" else xp.exp(-xp.logaddexp(0.0, -values))
