"""The critical values of a map's tiers: the strict one, and one for each tolerance."""

import dataclasses
import functools

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.domains.cell_mask import compute_cell_edges
from jaxlevel.errors import InputError
from jaxlevel.linalg.tensor import build_host_grid_points
from jaxlevel.parallel import devices
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.posterior import RandomFunction, RoughFunction
from jaxlevel.results import bands
from jaxlevel.results.fitted import DrawSettings, Estimate, FittedFunction
from jaxlevel.sets import grids, regions
from jaxlevel.sets import tolerance as kernels

DEFAULT_TOLERANCE = 0.01  # of the tolerant tier that is reported beside a strict map
# On real fields the wrong share varies more than it does among a rough field's draws.
_ROUGH_TOLERANCE_SHARE = 0.5


def read_tolerance(value: object) -> float:
    if not 0 <= (tolerance := validation.read_number(value, "tolerance")) < 1:
        raise InputError(
            f"tolerance must be at least 0 and less than 1, such as 0.01 for 1%, not {value}."
        )
    return tolerance


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class CriticalValues:
    """Computes and caches the critical value at each tolerance, for levels that hold jointly."""

    posterior: FittedFunction
    unit_levels: np.ndarray
    credibility: float
    method: regions.Method
    side: int
    rho: float
    settings: DrawSettings
    _cache: dict[float, Estimate] = dataclasses.field(default_factory=dict, init=False)

    def compute(self, tolerance: float) -> Estimate:
        """Return the critical value, which `rho` multiplies to give the map's threshold."""
        if tolerance not in self._cache:
            value = self._compute_tolerant(tolerance) if tolerance else self._compute_strict()
            self._cache[tolerance] = value
        return self._cache[tolerance]

    def _compute_strict(self) -> Estimate:
        options = self.credibility, self.method, self.settings, self.unit_levels, self.side
        return bands.compute_critical_value(self.posterior, *options)

    @run_in_float64
    def _compute_tolerant(self, tolerance: float) -> Estimate:
        """Test each candidate against draws whose deviations are multiplied by `rho`."""
        function, settings, strict = self.posterior.function, self.settings, self.compute(0.0)
        volumes = _compute_cell_volumes(self.posterior, settings)
        if not np.isfinite(strict.value) or not volumes.any():
            return strict
        mean, sd = jax.device_get(_evaluate_moments(function, settings.grid))
        gaps = mean - self.unit_levels[:, None]
        is_supported = bands.mark_supported_nodes(self.posterior, settings).ravel()
        z = np.where(is_supported & (self.side * gaps >= 0), gaps / sd, 0)
        # One posterior s.d. at each node, in the units of the critical value.
        units = self.posterior.response.scale * sd if self.method == "supnorm" else np.ones_like(sd)
        floor = self._find_floor(z, units, is_supported, self.rho * strict.value)
        floor /= min(self.rho, 1)  # rho < 1 must not lower the threshold below the floor
        if not floor < strict.value:
            return strict

        candidates = kernels.build_candidates(floor, strict.value)
        z /= self.rho
        tolerance *= _ROUGH_TOLERANCE_SHARE if isinstance(function, RoughFunction) else 1
        cells = kernels.build_cells(
            z * units, z, sd, volumes, candidates, tolerance, function.stored_draw_count
        )
        # Printing a map starts this computation, and other processes need not print theirs.
        placement = devices.get_placement().restrict_to_local_devices()
        options = {"draws": settings.draws, "grid": settings.grid}
        counts = placement.run(
            kernels.count_valid_draws, settings.key, function, cells, sd, **options
        )
        value, error = kernels.select_threshold(
            candidates, np.asarray(counts), settings.draws, self.credibility
        )
        return Estimate(value, error) if value < strict.value else strict

    def _find_floor(
        self, z: np.ndarray, units: np.ndarray, is_supported: np.ndarray, max_score: float
    ) -> float:
        """The lowest threshold that labels no node whose pointwise probability is too low.

        It is at least the value for normal marginals, which also holds between the nodes.
        """
        posterior, credibility = self.posterior, self.credibility
        floor = kernels.get_normal_floor(credibility) * float(units[is_supported].max())
        axes = posterior.domain.scale_axes(posterior.function.basis.grid(self.settings.grid))
        max_z = np.sqrt(credibility / (1 - credibility))  # Cantelli: no marginal fails beyond it
        for level, level_z in zip(self.unit_levels, z, strict=True):
            scores = level_z * units
            in_range = (np.abs(scores) > floor) & (np.abs(scores) <= max_score)
            (nodes,) = np.nonzero(in_range & (np.abs(level_z) <= max_z))
            if len(nodes):
                indices = np.unravel_index(nodes, self.settings.grid)
                points = np.column_stack([x[i] for x, i in zip(axes, indices, strict=True)])
                exceedance = evaluate_exceedance(posterior, level, points)
                floor = max(
                    floor, kernels.find_pointwise_floor(scores[nodes], exceedance, credibility)
                )
        return floor


def evaluate_exceedance(
    posterior: FittedFunction, unit_level: float, points: ArrayLike
) -> np.ndarray:
    return posterior.evaluate(lambda f, x: _compute_exceedance(f, unit_level, x), points)


def _compute_cell_volumes(posterior: FittedFunction, settings: DrawSettings) -> np.ndarray:
    """The relative volume of each node's cell; zero if its center lacks data or is outside."""
    edges = list(map(compute_cell_edges, posterior.function.basis.grid(settings.grid)))
    centers = posterior.domain.scale_axes([(x[1:] + x[:-1]) / 2 for x in edges])
    volumes = functools.reduce(np.multiply.outer, map(np.diff, edges)).ravel()
    return np.where(posterior.lacks_data(build_host_grid_points(centers)), 0, volumes)


@functools.partial(jax.jit, static_argnames="grid")
def _evaluate_moments(function: RandomFunction, grid: grids.Shape) -> tuple[Array, Array]:
    mean = function.basis.evaluate_nodes(function.coefficients, grid)
    return mean.ravel(), function.evaluate_sd_grid(grids.build_axes(function, grid)).ravel()


@jax.jit
def _compute_exceedance(function: RandomFunction, level: Array, points: Array) -> Array:
    return function.compute_exceedance(level, points)
