"""An image or a volume with missing cells, and the limits of the series priors."""

import dataclasses
import functools
from typing import Any, Self

import numpy as np

from jaxlevel import validation
from jaxlevel.errors import InputError
from jaxlevel.inputs.arrays import Grid
from jaxlevel.inputs.likelihoods import NoiseSpec
from jaxlevel.models.likelihoods import Gaussian
from jaxlevel.models.noise import Known, Noise
from jaxlevel.results.response import Response
from jaxlevel.sets.grids import MAX_NODES

MAX_SERIES_SIDE = 4096
MAX_IRREGULAR_CELLS = 2**18  # for a series on a grid that is uneven or has missing cells


@dataclasses.dataclass(frozen=True)
class NoisyGrid:
    grid: Grid
    observed: np.ndarray
    response: Response
    noise: Any  # a `NoiseSpec`

    @classmethod
    def read(cls, grid: Grid, noise: NoiseSpec) -> Self:
        if grid.values.ndim > 3:
            raise InputError(f"A signal has one to three axes, not {grid.values.ndim}.")
        observed = ~np.isnan(grid.values)
        values = grid.values.ravel() if observed.all() else grid.values[observed]
        if len(values) < (min_count := 5 * (observed.ndim + 1)):
            raise InputError(f"Only {len(values)} cells have values; a fit needs {min_count}.")
        if not np.isfinite(values).all():
            raise InputError("Some values are infinite; set them to NaN if they are missing.")
        validation.require_varying(values)
        if grid.reordered and np.shape(np.asarray(noise)) == observed.shape:
            raise InputError("With a noise level for each cell, sort the axes in ascending order.")
        response = Response(float(values.mean()), float(values.std()), grid.name or "value")
        return cls(grid, observed, response, noise)

    @functools.cached_property
    def mask(self) -> np.ndarray | None:
        """The observed cells, or None if all are."""
        return None if self.observed.all() else self.observed

    @property
    def is_regular(self) -> bool:
        return self.mask is None and self.grid.is_even

    @property
    def unmet_requirement(self) -> str | None:
        """Why no series can be fitted, if none can."""
        if max(self.observed.shape) > MAX_SERIES_SIDE or self.observed.size > MAX_NODES:
            return f"at most {MAX_SERIES_SIDE:,} cells along an axis and {MAX_NODES:,} in all"
        if not self.is_regular and self.observed.size > MAX_IRREGULAR_CELLS:
            return f"an even grid with no missing cell, or at most {MAX_IRREGULAR_CELLS:,} cells"
        if min(self.observed.shape) < 4:
            return "at least four cells along each axis"
        if np.ndim(self.noise) or isinstance(self.noise, str):
            return "noise to be one number, if it is given"
        return None

    @functools.cached_property
    def filled(self) -> np.ndarray:
        """The values on the unit scale, with the nearest observed one in each missing cell."""
        if self.unmet_requirement:
            raise InputError(
                f"This prior needs {self.unmet_requirement}; the default has no such limit."
            )
        unit = self.response.to_unit(self.grid.values)
        if self.mask is None:
            return unit
        from scipy.ndimage import distance_transform_edt  # slow to import

        return unit[
            *distance_transform_edt(~self.mask, return_distances=False, return_indices=True)
        ]

    def build_likelihood(self, default: Noise) -> Gaussian:
        if self.noise is None:
            return Gaussian(default)
        sigma = validation.read_number(self.noise, "noise", positive=True)
        return Gaussian(Known(sigma / self.response.scale))
