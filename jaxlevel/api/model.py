"""`jaxlevel.build_model`: any built-in model, as a NumPyro model in the caller's units."""

from collections.abc import Callable

import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.api.density import build_likelihood
from jaxlevel.api.surface import Surface
from jaxlevel.domains.domain import DomainSpec
from jaxlevel.errors import InputError
from jaxlevel.inputs import components
from jaxlevel.inputs.likelihoods import LIKELIHOODS, select_likelihood
from jaxlevel.inputs.splines import BasisSpec
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import Diagonal, Gaussian, Likelihood, LogNormal
from jaxlevel.models.model import Model
from jaxlevel.models.noise import InverseGamma, Known, LogNormalNoise, Noise
from jaxlevel.models.prior import Prior
from jaxlevel.models.priors import DifferencePrior


def build_model(
    basis: BasisSpec,
    prior: Prior | None = None,
    likelihood: str = "gaussian",
    *,
    domain: DomainSpec | None = None,
    noise: ArrayLike | InverseGamma | None = None,
) -> Callable[..., Surface]:
    """Build the NumPyro model of a built-in fit, to run or to call from a larger model.

    It is the model that the solvers fit, without their choice of a basis size, their rescaling of
    the response, or their reweighting for outliers and varying noise.

    Args:
        basis: As in `surface`.
        prior: Any of jaxlevel's priors; by default `DifferencePrior()`.
        likelihood: One of those of `regression`, "density" or "sequence".
        domain: As in `surface`.
        noise: For "gaussian" and "lognormal", a known standard deviation, or an `InverseGamma`
            prior on the variance. By default the site `sigma` has a wide log-normal prior.

    Returns:
        A model `(x, y=None, *, size=None, offset=0.0)`, which returns its `Surface`. `size` is each
        row's weight, trials or exposure, and `offset` is added to its linear predictor. The sites
        are `f`, `f_white`, the free hyperparameters and `y`. A density observes only `x`. For a
        sequence, `x` holds the singular values and `size` is the precision n.

    Raises:
        InputError: If the basis, the prior, the likelihood and the domain do not suit each other.
    """
    validation.require_choice(likelihood, "likelihood", [*LIKELIHOODS, "density", "sequence"])
    if noise is not None and likelihood not in LIKELIHOODS[:2]:
        raise InputError(f"noise applies to 'gaussian' or 'lognormal', not to {likelihood!r}.")
    prior = DifferencePrior() if prior is None else prior
    box, tensor_basis = components.read_basis(basis, prior, domain)
    if likelihood == "density" and not tensor_basis.is_local:
        raise InputError("A density needs splines or wavelets as its basis.")
    sigma: Noise = LogNormalNoise()
    if noise is not None:
        sigma = noise if isinstance(noise, InverseGamma) else Known(noise)
    by_name: dict[str, Likelihood] = {
        "gaussian": Gaussian(sigma),
        "lognormal": LogNormal(sigma),
        "density": build_likelihood(box),
        "sequence": Diagonal(),
    }

    def model(
        x: ArrayLike,
        y: ArrayLike | None = None,
        *,
        size: ArrayLike | None = None,
        offset: ArrayLike = 0.0,
    ) -> Surface:
        selected = by_name.get(likelihood) or select_likelihood(
            likelihood, has_trials=size is not None
        )
        inputs = jnp.asarray(x) if likelihood == "sequence" else components.convert_points(box, x)
        data = Data(inputs, y, jnp.asarray(1 if size is None else size), offset)
        coefficients = Model(tensor_basis, prior, selected)(
            data, components.tag_site(tensor_basis, box)
        )
        return Surface("f", tensor_basis, box, coefficients)

    return model
