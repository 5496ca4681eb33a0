"""`jaxlevel.from_samples`: from the samples of a NumPyro model to a posterior."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from numpyro import handlers
from numpyro.infer import MCMC, Predictive

from jaxlevel import validation
from jaxlevel.api.assembly import build_posterior
from jaxlevel.api.posterior import Posterior
from jaxlevel.errors import InputError
from jaxlevel.inference.chains import Convergence
from jaxlevel.inputs import arrays, components
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.posterior import SampledFunction, links
from jaxlevel.results.response import Response


def from_samples(
    model: Callable[..., object],
    samples: MCMC | Mapping[str, ArrayLike],
    name: str,
    *args: object,
    link: links.Link = "identity",
    offset: ArrayLike = 0.0,
    member: int | tuple[int, ...] = (),
    params: Mapping[str, ArrayLike] | None = None,
    **kwargs: object,
) -> Posterior:
    """Build the posterior of a surface from samples of `model(*args, **kwargs)`.

    Args:
        model: A NumPyro model that calls `surface`, or a model from `build_model`.
        samples: An `MCMC` that has run; ArviZ's data, or an xarray Dataset, with the dimensions
            `chain` and `draw`; or a mapping from sites to their draws, as from a guide.
        name: The name of the surface.
        *args: The model's arguments.
        link: "log" or "logit" maps the rate or the probability whose linear predictor this is.
        offset: Added to the surface: a number, or one for each draw, such as an intercept.
        member: The index of one surface, of those in plates.
        params: The learnt values of the model's `numpyro.param` sites, as in SVI's result.
        **kwargs: The model's keyword arguments.

    Returns:
        The posterior of the surface, with rho = 1.

    Raises:
        InputError: If the samples and `params` do not determine the surface.
        ConvergenceError: If Markov chains fail the checks of the built-in samplers.
    """
    validation.require_choice(link, "link", links.RANGES)
    draws, chain_count, divergences = _read_samples(samples)
    model = handlers.substitute(model, dict(params or {}))
    first = {site: values[0] for site, values in draws.items() if site != name}
    sites = handlers.trace(handlers.substitute(handlers.seed(model, 0), first)).get_trace(
        *args, **kwargs
    )
    surfaces = components.find_surfaces(sites)
    if name not in surfaces or not {name, f"{name}_white"} & set(draws):
        raise InputError(
            f"The samples hold no surface {name!r}; the model has {', '.join(surfaces) or 'none'}."
        )
    if name not in draws:
        _require_sites(sites, name, {*draws, *(params or ())})
        draws = Predictive(model, draws, return_sites=[name])(jax.random.key(0), *args, **kwargs)

    basis, domain = surfaces[name]
    coefficients = np.asarray(draws[name], float)[:, *np.ravel(member).astype(int)]
    if coefficients.shape[1:] != basis.shape:
        raise InputError(
            f"The draws of {name!r} have the shape {coefficients.shape}, not {basis.shape} each; "
            "pick one surface of a plate with member=, and do not group the samples by chain."
        )
    validation.require_finite(coefficients, "The samples")
    report = None
    if chain_count:
        by_chain = coefficients.reshape(chain_count, -1, basis.size).swapaxes(0, 1)
        report = Convergence.from_draws("MCMC", by_chain, divergences)
    if (shifts := arrays.read_column(offset, "offset", len(coefficients))).any():
        if not basis.is_local:
            raise InputError("offset needs a surface on splines or wavelets.")
        coefficients = coefficients + np.multiply.outer(shifts, basis.constant)
    function = jax.device_get(run_in_float64(SampledFunction.of)(basis, coefficients))
    return build_posterior(
        "NumPyro model", function, domain, Response(0.0, 1.0, name, link), sampler=report
    )


def _read_samples(samples: Any) -> tuple[Mapping[str, Any], int | None, int | None]:
    """Return the draws by site, chain after chain; the number of chains, if these are Markov
    chains; and the number of divergences, if they were collected."""
    if isinstance(samples, MCMC):
        fields = jax.tree.leaves_with_path(samples.get_extra_fields())
        flags = [leaf for path, leaf in fields if "diverging" in jax.tree_util.keystr(path)]
        return (
            samples.get_samples(),
            samples.num_chains,
            sum(map(np.count_nonzero, flags)) if flags else None,
        )
    posterior = getattr(samples, "posterior", samples)
    if not isinstance(posterior, Mapping):
        raise InputError(
            f"samples must be an MCMC, ArviZ's data or a mapping, not {type(samples).__name__}."
        )
    if not {"chain", "draw"} <= set(getattr(posterior, "dims", ())):
        return {site: np.asarray(values) for site, values in posterior.items()}, None, None
    grouped = {k: v for k, v in posterior.items() if {"chain", "draw"} <= set(v.dims)}
    draws = {
        k: np.concatenate(v.transpose("chain", "draw", ...).values) for k, v in grouped.items()
    }
    chain_count = next(iter(grouped.values())).sizes["chain"]
    diverging = getattr(getattr(samples, "sample_stats", None), "diverging", None)
    return draws, chain_count, None if diverging is None else int(diverging.sum())


def _require_sites(sites: Mapping[str, Mapping[str, Any]], name: str, given: set[str]) -> None:
    """Refuse to recompute a surface from initial values, or from the prior."""
    for site_name, site in sites.items():
        if site_name in given:
            continue
        if site["type"] == "param":
            raise InputError(
                f"The model has the parameter {site_name!r}; pass its learnt value in params=."
            )
        if (
            site["type"] == "sample"
            and not site["is_observed"]
            and site_name.startswith(f"{name}_")
        ):
            raise InputError(f"The samples lack the site {site_name!r}, on which {name!r} depends.")
