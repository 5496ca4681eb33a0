"""The model that a study fits to its simulated data."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

import jaxlevel as jl
from jaxlevel import validation
from jaxlevel.inputs import priors

_SPLINE_PRIORS = {
    "default": None,
    "adaptive": jl.DifferencePrior(),
    "global": jl.DifferencePrior(adaptivity=0),
    "normal": jl.NormalPrior(),
}
_SERIES_PRIORS = priors.SERIES | {"spike-slab-theory": lambda *_: jl.SpikeSlabPrior("theory")}


@dataclasses.dataclass(frozen=True)
class Model:
    """The keys of a `model` table."""

    prior: str = "default"
    size: int | None = None
    order: int = 4
    noise: str | float | None = None
    likelihood: str | None = None  # defaults to the case's `readings`
    smoothness: float | None = None
    scale: float | None = None

    def fit(
        self,
        observation_type: str,
        x: np.ndarray,
        y: np.ndarray,
        domain: Sequence[Sequence[float]],
        seed: int,
    ) -> jl.Posterior:
        options: dict[str, Any] = self._build_basis_and_prior() | {"seed": seed}
        if observation_type == "points":
            return jl.density(x, domain=domain, **options)
        if observation_type == "image":
            axes = [np.unique(column) for column in x.T]
            return jl.signal(y.reshape([*map(len, axes)]), axes, noise=self.noise, **options)
        likelihood = self.likelihood or observation_type
        return jl.regression(
            x, y, domain=domain, likelihood=likelihood, noise=self.noise, **options
        )

    def _build_basis_and_prior(self) -> dict[str, Any]:
        validation.require_choice(self.prior, "model.prior", [*_SPLINE_PRIORS, *_SERIES_PRIORS])
        if self.prior in _SERIES_PRIORS:
            prior = _SERIES_PRIORS[self.prior](self.smoothness, self.scale)
            return {"prior": prior, "basis": self.size and jl.Wavelet(self.size)}
        auto_basis = None if self.order == 4 else jl.AutoSpline(self.order)
        basis = auto_basis if self.size is None else jl.BSpline(self.size, self.order)
        return {"prior": _SPLINE_PRIORS[self.prior], "basis": basis}
