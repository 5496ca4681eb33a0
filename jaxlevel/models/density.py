"""The likelihood of points drawn from the density proportional to exp(f)."""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import logsumexp
from jax.typing import ArrayLike

from jaxlevel.bases import TensorBasis
from jaxlevel.linalg.tensor import build_host_grid_points
from jaxlevel.models.base import static_field
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import Likelihood
from jaxlevel.models.rounding import Lattices, compute_inside_fractions

# By dimension. Wavelets are rough, and fewer nodes misjudge the integral of a peaked density.
_NODES_PER_CELL = {1: 16, 2: 8, 3: 4}


class Quadrature(NamedTuple):
    """An integration rule on the unit cube, with nodes on a grid."""

    grid: list[np.ndarray]
    weights: np.ndarray

    def compute_log_integral(self, basis: TensorBasis, coefficients: Array) -> Array:
        """Return the logarithm of the integral of exp(f)."""
        return logsumexp(basis.evaluate_grid(coefficients, self.grid), b=self.weights)


class Density(Likelihood):
    """Independent points x. The likelihood needs the sum of f over them, and one integral."""

    contains: Callable[[np.ndarray], np.ndarray] = static_field()  # for points of the unit cube
    volume: float = 1.0  # of the box that the unit cube stands for

    def build_quadrature(
        self, basis: TensorBasis, per_cell: int | None = None, lattices: Lattices = ()
    ) -> Quadrature:
        """Return Gauss-Legendre nodes in every cell, or a sum over the bins of a rounded input."""
        per_cell = per_cell or _NODES_PER_CELL[basis.ndim]
        rules = [
            lattice.build_quadrature(axis.breaks, per_cell)
            if lattice
            else axis.build_quadrature(per_cell)
            for axis, lattice in itertools.zip_longest(basis.axes, lattices)
        ]
        grid, weights = map(list, zip(*rules, strict=True))
        product = functools.reduce(np.multiply.outer, weights)
        fractions = compute_inside_fractions(self.contains, build_host_grid_points(grid), lattices)
        return Quadrature(grid, product * fractions.reshape(product.shape))

    def normalize(self, basis: TensorBasis, coefficients: Array) -> Array:
        log_integral = self.build_quadrature(basis).compute_log_integral(basis, coefficients)
        return coefficients - (log_integral + jnp.log(self.volume)) * basis.constant

    def observe(self, basis: TensorBasis, coefficients: Array, data: Data) -> None:
        numpyro.sample("x", _LogLinear(basis, coefficients), obs=data.x)

    def estimate_information(self, data: Data) -> ArrayLike:
        return len(data.x)


class _LogLinear(dist.Distribution):
    """The distribution of a point whose log density is a normalized f. It cannot be sampled."""

    support = dist.constraints.real_vector
    pytree_data_fields = ("basis", "coefficients")

    def __init__(self, basis: TensorBasis, coefficients: Array) -> None:
        self.basis, self.coefficients = basis, coefficients
        super().__init__(event_shape=(basis.ndim,))

    def log_prob(self, value: Array) -> Array:
        return self.basis.evaluate(self.coefficients, value)
