"""The conjugate solver for a fixed prior, with the basis size at its posterior mode."""

import functools

import jax
import numpy as np
from jax import Array

from jaxlevel.bases import BSpline, TensorBasis
from jaxlevel.inference import conjugate
from jaxlevel.inference.flexibility import Flexibility
from jaxlevel.inference.resolution import BasisCandidates, get_candidate
from jaxlevel.inference.solver import Solution, Solver
from jaxlevel.inference.statistics import (
    Moments,
    accumulate_moments,
    compute_statistics,
    statistics,
)
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import Gaussian
from jaxlevel.models.model import Model
from jaxlevel.models.noise import Known
from jaxlevel.models.priors import NormalPrior

type _Model = Model[NormalPrior, Gaussian]


class Conjugate(Solver[Data]):
    """The exact posterior, on the candidate splines that have the highest evidence.

    If there is a choice, the axes must have equally many candidates, all with uniform knots, and
    the prior must treat all coefficients alike.
    """

    candidates: BasisCandidates

    def solve(self, model: _Model, data: Data) -> Solution:
        data = data.subtract_offset()
        _, basis = self.select_bases(model, data)
        function, flexibility = _solve(model.replace(basis=basis), accumulate_moments(basis, data))
        return Solution(
            function, Model(basis, model.prior, Gaussian(Known(function.scale))), flexibility
        )

    def select_bases(self, model: _Model, data: Data) -> tuple[TensorBasis, TensorBasis]:
        """Return the best basis with one size on all axes, and the best with a size for each axis
        that a coordinate search finds from there."""
        largest = get_candidate(self.candidates, -1)
        if all(len(axis) == 1 for axis in self.candidates):
            return largest, largest

        @functools.cache
        def compute_evidence(axes: tuple[BSpline, ...]) -> float:
            return _compute_padded_evidence(
                model.replace(basis=largest), TensorBasis.of(*axes), data
            )

        common = max(zip(*self.candidates, strict=True), key=compute_evidence)
        best, previous = common, None
        while best != previous:
            previous = best
            for axis, splines in enumerate(self.candidates):
                trials = [(*best[:axis], spline, *best[axis + 1 :]) for spline in splines]
                best = max(trials, key=compute_evidence)
        return TensorBasis.of(*common), TensorBasis.of(*best)


def _compute_padded_evidence(model: _Model, basis: TensorBasis, data: Data) -> float:
    """Compute the evidence of `basis` in arrays of the size of the model's, so that all sizes share
    one compilation. The data are scaled into the first cells; unused coefficients cancel out."""
    ratio = np.divide(basis.cells, model.basis.cells) * (1 - 1e-12)  # keeps x = 1 in its own cell
    tables = [
        np.pad(table, [(0, cell_count - len(table)), (0, 0), (0, 0)])
        for table, cell_count in zip(basis.get_polynomials(), model.basis.cells, strict=True)
    ]
    moments = accumulate_moments(model.basis, data._replace(x=data.x * ratio))
    return float(_compute_evidence(model, tables, moments))


@jax.jit
def _compute_evidence(model: _Model, tables: list[Array], moments: Moments) -> Array:
    data = compute_statistics(tables, moments)
    prior = model.prior.on(model.basis, data.gram.dtype)
    return conjugate.log_evidence(data, prior, model.likelihood.conjugate_noise)


@jax.jit
def _solve(model: _Model, moments: Moments) -> tuple:
    data = statistics(model.basis, moments)
    prior = model.prior.on(model.basis, data.gram.dtype)
    function = conjugate.posterior(model.basis, data, prior, model.likelihood.conjugate_noise)
    return function, Flexibility.from_bands(data.gram, prior.precision, function.factor)
