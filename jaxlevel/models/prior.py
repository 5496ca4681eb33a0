"""The interface of a prior on the coefficients of a basis, and its NumPyro sites."""

import abc
from collections.abc import Mapping
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike
from numpyro.distributions.transforms import Transform

from jaxlevel.bases import TensorBasis
from jaxlevel.models.base import Component


class Prior(Component, abc.ABC):
    """A prior is stated once, as the transform from a standard normal vector to its *terms*. The
    coefficients are a fixed linear function of the terms."""

    @abc.abstractmethod
    def build_transform(
        self, basis: TensorBasis, noise_sd: ArrayLike = 1.0, information: ArrayLike = 0.0
    ) -> Transform:
        """Return the transform, for a prior whose hyperparameters all have values.

        Args:
            basis: The basis on the unit cube.
            noise_sd: The unit of a prior that is stated relative to Gaussian noise.
            information: A precision added to that of each direction of f with unit mean square.
                Zero gives the prior; the data's total information approximates the posterior.
        """

    @property
    def is_gaussian(self) -> bool:
        return True

    def bind_rows(self, row_count: ArrayLike) -> Self:
        """Set any constant that depends on the number of rows."""
        return self

    def synthesize(self, basis: TensorBasis, terms: Array) -> Array:
        """Map terms (*basis.shape, batch) to coefficients of the same shape."""
        return terms

    def build_distribution(
        self, basis: TensorBasis, noise_sd: ArrayLike = 1.0
    ) -> dist.Distribution:
        """Return the NumPyro distribution of the flattened terms, given the hyperparameters.

        Args:
            basis: The basis on the unit cube.
            noise_sd: The unit of a prior that is stated relative to Gaussian noise.
        """
        return dist.TransformedDistribution(
            _build_white(basis), self.build_transform(basis, noise_sd)
        )

    def sample_surface(
        self,
        name: str,
        basis: TensorBasis,
        noise_sd: ArrayLike = 1.0,
        information: ArrayLike | None = None,
        infer: Mapping[str, object] | None = None,
    ) -> "SurfaceSite":
        """Sample the free hyperparameters, and then the terms at the site `name_white`.

        That site is standard normal if `information` is None. Otherwise it is scaled so that its
        posterior is about standard normal, which suits NUTS whether or not the data dominate.
        """
        prior = self.sample_function_hyperparameters(name, basis)
        if information is None or not prior.is_gaussian:
            site, to_terms = _build_white(basis), prior.build_transform(basis, noise_sd)
        else:
            to_terms = prior.build_transform(basis, noise_sd, information)
            site = dist.TransformedDistribution(
                prior.build_distribution(basis, noise_sd), to_terms.inv
            )
        value = numpyro.sample(f"{name}_white", site, infer=dict(infer or {}))
        return SurfaceSite(basis, prior, to_terms, value)

    def sample_function_hyperparameters(self, name: str, basis: TensorBasis) -> Self:
        return self.sample_hyperparameters(f"{name}_", basis.ndim)


class SurfaceSite(NamedTuple):
    """The value of a site `name_white`, with what maps it to coefficients."""

    basis: TensorBasis
    prior: Prior
    to_terms: Transform
    value: Array  # (*plates, basis.size)

    @property
    def coefficients(self) -> Array:
        """In the shape (*plates, *basis.shape)."""
        terms = self.to_terms(self.value)
        columns = jnp.moveaxis(terms.reshape(-1, *self.basis.shape), 0, -1)
        coefficients = jnp.moveaxis(self.prior.synthesize(self.basis, columns), -1, 0)
        return coefficients.reshape(*terms.shape[:-1], *self.basis.shape)


def _build_white(basis: TensorBasis) -> dist.Distribution:
    return dist.Normal().expand([basis.size]).to_event()
