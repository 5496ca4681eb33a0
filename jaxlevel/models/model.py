"""A basis, a prior and a likelihood: what solvers fit, and what NumPyro can run."""

from collections.abc import Mapping

import numpyro
from jax import Array

from jaxlevel.bases import TensorBasis
from jaxlevel.models.base import PyTree
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import Likelihood
from jaxlevel.models.prior import Prior


class Model[P: Prior, L: Likelihood](PyTree):
    """f(x) = basis(x) . coefficients on the unit cube. Calling it runs it as a NumPyro model."""

    basis: TensorBasis
    prior: P
    likelihood: L

    def __call__(self, data: Data, infer: Mapping[str, object] | None = None) -> Array:
        """Sample the hyperparameters and `f_white`, observe `data`, and return the site `f`."""
        data = data if data.offset is not None else data._replace(offset=0.0)
        likelihood = self.likelihood.sample_hyperparameters("", self.basis.ndim)
        prior, information = (
            self.prior.bind_rows(len(data.x)),
            likelihood.estimate_information(data),
        )
        site = prior.sample_surface("f", self.basis, likelihood.noise_sd, information, infer)
        coefficients = numpyro.deterministic(
            "f", likelihood.normalize(self.basis, site.coefficients)
        )
        likelihood.observe(self.basis, coefficients, data)
        return coefficients
