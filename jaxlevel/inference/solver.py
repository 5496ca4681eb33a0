"""The interface that all solvers share."""

import abc
import dataclasses
from typing import Any, dataclass_transform

import numpy as np
from jax.typing import ArrayLike

from jaxlevel.inference.chains import Convergence
from jaxlevel.inference.flexibility import Flexibility
from jaxlevel.models.base import PyTree
from jaxlevel.models.data import Data
from jaxlevel.models.model import Model
from jaxlevel.posterior import RandomFunction


class Solution[F: RandomFunction](PyTree):
    function: F
    model: Model[Any, Any]  # with the selected basis and the estimated hyperparameters
    flexibility: Flexibility
    converged: ArrayLike = True
    basis_limited: ArrayLike = False
    sampler: Convergence | None = None
    cell_variance: np.ndarray | None = None  # each knot cell's noise variance, over sigma^2
    outlier_weights: np.ndarray | None = None  # for each row; below one for outliers
    unresolved_sd: float | None = None  # the most that was added where the basis limits the fit
    smoother: F | None = None  # `function` before any widening, whose variance gives the leverage

    def apply_cell_variance(self, data: Data) -> Data:
        """Divide each row's weight by the relative noise variance at its point."""
        if self.cell_variance is None:
            return data
        return data.reweight(1 / self.cell_variance[self.model.basis.find_cells(data.x)])


@dataclass_transform(frozen_default=True)
class Solver[D](abc.ABC):
    """An inference algorithm with its settings, for data of the type D."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclasses.dataclass(frozen=True, eq=False)(cls)

    @abc.abstractmethod
    def solve(self, model: Model[Any, Any], data: D) -> Solution:
        """Fit the model. Covariates call this repeatedly, with other offsets."""

    def refine(self, solution: Any) -> Solution:
        """Do any costly work that only the last result of `solve` needs."""
        return solution
