"""The credible sets of level sets in Theorem 4.2 of Li and Ghosal."""

import dataclasses

import numpy as np

from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.results.geometry import Geometry, validate_function
from jaxlevel.results.lattice import CELLS_PER_AXIS, Function
from jaxlevel.sets import supnorm
from jaxlevel.sets.isosurfaces import Mesh


@dataclasses.dataclass(frozen=True, eq=False)
class CredibleSets:
    """C_gamma, the level sets of all functions within `radius` of the mean, and two balls round it.

    Compare the balls' radii with `LevelSet.hausdorff_distance` and `LevelSet.lebesgue_distance`.

    Attributes:
        radius: rho R, in the response's units.
        c1: The constant of the Hausdorff ball.
        c2: The constant of the Lebesgue ball.
        hausdorff_radius: c1 * radius^nu1.
        lebesgue_radius: c2 * radius^nu2.
    """

    geometry: Geometry = dataclasses.field(repr=False)
    radius: float
    c1: float
    c2: float
    hausdorff_radius: float
    lebesgue_radius: float

    def contains(self, function: Function) -> bool:
        """Test whether a function is within `radius` of the mean, which puts its set in C_gamma.

        Args:
            function: Maps points (m, d) to values (m,).

        Returns:
            Whether the bound holds on a fine grid, wherever there are data.

        Raises:
            InputError: If `function` does not return m finite values.
        """
        posterior = self.geometry.posterior
        _, points = posterior.domain.build_lattice(CELLS_PER_AXIS[posterior.domain.ndim])
        points = self.geometry.select_supported(points)
        errors = validate_function(function)(points) - posterior.mean(points)
        return bool(np.abs(errors).max() <= self.radius)

    @run_in_float64
    def holds_draws(self, draws: int = 1000, *, seed: int = 1) -> np.ndarray:
        """Test which posterior draws are within `radius` of the mean.

        Args:
            draws: The number of draws, limited to those that a sampled posterior stores.
            seed: PRNG seed for the draws.

        Returns:
            One boolean for each draw. Their mean estimates the credibility.

        Raises:
            InputError: If `draws` or `seed` is not an integer in range.
        """
        posterior = self.geometry.posterior
        settings = posterior.read_draw_settings(draws, self.geometry.settings.grid, seed)
        within = supnorm.is_within_radius(
            settings.key,
            posterior.function,
            self.radius / posterior.response.scale,
            draws=settings.draws,
            grid=settings.grid,
            where=self.geometry.supported_nodes,
        )
        return np.asarray(within)

    def members(self, draws: int = 100, *, seed: int = 1) -> list[Mesh]:
        """Sample level sets from C_gamma.

        Args:
            draws: The number of posterior draws to test.
            seed: PRNG seed for the draws.

        Returns:
            The level set of each draw that is within `radius` of the mean.

        Raises:
            InputError: If `draws` or `seed` is not an integer in range.
        """
        indices = np.flatnonzero(self.holds_draws(draws, seed=seed))
        settings = self.geometry.settings._replace(seed=seed)
        coefficients = self.geometry.posterior.draw_coefficients(settings, range(draws))
        return [self.geometry.extract_projected_mesh(coefficients[..., index]) for index in indices]


def compute_hausdorff_constant(geometry: Geometry) -> float:
    """Return 6 / inf |grad f| over the estimated level set; infinity if that is empty."""
    slopes = np.linalg.norm(_compute_contour_gradients(geometry), axis=1)
    return float(6 / slopes.min()) if len(slopes) and slopes.min() > 0 else np.inf


def compute_lebesgue_constant(geometry: Geometry) -> float:
    """Return twice the integral of 1 / |grad f| over the estimated level set; infinity if empty.

    By the co-area formula it is the volume where |f - level| < epsilon, over a small epsilon.
    """
    gradients = _compute_contour_gradients(geometry)
    if not len(gradients):
        return np.inf
    domain, estimate = geometry.posterior.domain, geometry.posterior.evaluate_box_estimate
    cell_widths = domain.widths / CELLS_PER_AXIS[domain.ndim]
    epsilon = float(np.median(np.linalg.norm(gradients * cell_widths, axis=1))) / 2
    outer = geometry.compute_fractions_above(estimate, geometry.level - epsilon)
    inner = geometry.compute_fractions_above(estimate, geometry.level + epsilon)
    return geometry.compute_volume(outer - inner) / epsilon


def _compute_contour_gradients(geometry: Geometry) -> np.ndarray:
    return geometry.compute_gradients(geometry.select_supported(geometry.mesh.vertices))
