"""Bases, domains and points for functions inside NumPyro models, where there may be tracers."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlevel.bases import TensorBasis, Trigonometric
from jaxlevel.domains.domain import Domain, DomainSpec
from jaxlevel.errors import InputError
from jaxlevel.inference.resolution import get_candidate
from jaxlevel.inputs import splines, wavelets
from jaxlevel.inputs.splines import AutoSpline, BasisSpec
from jaxlevel.models.prior import Prior
from jaxlevel.models.priors import SplinePrior
from jaxlevel.models.series import MaternPrior, SpikeSlabPrior, WaveletPrior

_TOLERANCE = 1e-5  # past the unit cube, for rounding in float32


def read_basis(
    basis: BasisSpec, prior: object, domain: DomainSpec | None
) -> tuple[Domain, TensorBasis]:
    if not isinstance(prior, Prior):
        raise InputError(f"prior must be one of jaxlevel's, such as MaternPrior(), not {prior!r}.")
    if basis is None or isinstance(basis, AutoSpline):
        raise InputError("A model has no data from which to choose a size; pass BSpline(size).")
    ndim = len(basis) if isinstance(basis, Sequence) else None
    box = Domain.from_spec(domain, ndim or (1 if domain is None else None))
    if isinstance(prior, WaveletPrior | SpikeSlabPrior):
        return box, wavelets.read_basis(basis, box.ndim)
    axes = basis if isinstance(basis, Sequence) else [basis] * box.ndim
    if not isinstance(prior, SplinePrior) and all(isinstance(a, Trigonometric) for a in axes):
        return box, TensorBasis.of(*axes)
    if not isinstance(prior, SplinePrior | MaternPrior):
        raise InputError(f"{type(prior).__name__} needs a Trigonometric basis, not {basis!r}.")
    return box, get_candidate(splines.list_candidates(basis, box, np.empty(0)), 0)


def convert_points(domain: Domain, x: ArrayLike) -> Array:
    """Map points to the unit cube. Outside it, a traced one becomes NaN and a concrete one is an
    error. Concrete points are rescaled in float64."""
    if isinstance(x, jax.core.Tracer):
        unit = (x.reshape(len(x), domain.ndim) - domain.lower[None, :]) / domain.widths[None, :]
        return jnp.where(abs(unit - 0.5) <= 0.5 + _TOLERANCE, unit, jnp.nan)
    points = domain.to_unit(domain.read(x))
    if not (inside := (abs(points - 0.5) <= 0.5 + _TOLERANCE).all(axis=1)).all():
        raise InputError(f"Point {np.argmin(inside)} lies outside the surface's domain; widen it.")
    return jnp.asarray(points, jnp.result_type(float))


def tag_site(basis: TensorBasis, domain: Domain) -> dict[str, object]:
    """Return the `infer` dictionary by which `find_surfaces` recognizes a site."""
    return {"jaxlevel": (basis, domain)}


def find_surfaces(sites: dict[str, dict[str, Any]]) -> dict[str, tuple[TensorBasis, Domain]]:
    """Return the basis and the domain of each surface in a NumPyro trace, by name."""
    tags = [(name, site.get("infer", {}).get("jaxlevel")) for name, site in sites.items()]
    return {name.removesuffix("_white"): tag for name, tag in tags if tag}
