"""The credible region of one function's level set: its map, its estimate and its uncertainty."""

import dataclasses
import functools
from collections import Counter
from typing import Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtr

from jaxlevel import validation
from jaxlevel.domains.domain import Domain
from jaxlevel.errors import InputError
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.parallel.threads import map_parallel
from jaxlevel.results import bands, lattice
from jaxlevel.results.credible_sets import (
    CredibleSets,
    compute_hausdorff_constant,
    compute_lebesgue_constant,
)
from jaxlevel.results.fitted import Estimate, FittedFunction
from jaxlevel.results.geometry import Geometry
from jaxlevel.results.label_map import LabelMap, find_undecided_intervals
from jaxlevel.results.lattice import Function
from jaxlevel.results.tiers import (
    DEFAULT_TOLERANCE,
    CriticalValues,
    evaluate_exceedance,
    read_tolerance,
)
from jaxlevel.sets import crossings, random_sets, regions
from jaxlevel.sets.isosurfaces import Mesh
from jaxlevel.sets.monte_carlo import Quantile, correct_in_sample_bias

type Side = Literal["both", "above", "below"]

SIDES = {"both": 0, "above": 1, "below": -1}
_MEASURE_NAMES = {1: "length", 2: "area", 3: "volume", 4: "volume"}  # by dimension


class Interval(NamedTuple):
    """A posterior median and a central credible interval."""

    estimate: float
    lower: float
    upper: float


class Crossing(NamedTuple):
    """A point where the estimate crosses the level, and the undecided interval that contains it."""

    location: float
    lower: float
    upper: float
    rising: bool


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Region(LabelMap):
    """The computations of a `LevelSet`, which are all that figures and exports depend on."""

    geometry: Geometry
    credibility: float
    method: regions.Method
    side: Side
    rho: float
    critical_value: Estimate
    tolerance: float
    critical_values: CriticalValues  # shared by all tiers, and by levels that hold jointly
    mass: float | None = None

    @property
    def posterior(self) -> FittedFunction:
        """The posterior whose level set this is."""
        return self.geometry.posterior

    @property
    def level(self) -> float:
        """The level, in the response's units."""
        return self.geometry.level

    @property
    def domain(self) -> Domain:
        """The domain of the posterior."""
        return self.posterior.domain

    @property
    def threshold(self) -> float:
        return self.rho * self.critical_value.value

    @property
    def title(self) -> str:
        if self.mass is None:
            return f"{self.posterior.response.name} = {self.level:g}"
        return f"the {100 * self.mass:g}% highest-density region (cut-off {self.level:.3g})"

    @property
    def guarantee(self) -> str:
        """What holds with the stated credibility, in words."""
        if not self.tolerance:
            return "all labels right"
        measure = _MEASURE_NAMES[self.domain.ndim]
        return f"at most {100 * self.tolerance:g}% of the labelled {measure} wrong"

    @property
    def tiers(self) -> dict[str, Self]:
        """The "strict" map, and the "tolerant" one: at `tolerance`, or at 0.01 if that is 0."""
        tolerant = self.with_tolerance(self.tolerance or DEFAULT_TOLERANCE)
        return {"strict": self.with_tolerance(0.0), "tolerant": tolerant}

    def with_tolerance(self, tolerance: float) -> Self:
        """Return this map at another tolerance. The result is cached.

        Args:
            tolerance: The fraction of the labelled area that may be wrong; 0 for the strict map.

        Returns:
            What `level_set` returns for `tolerance` and otherwise the same arguments. A larger
            tolerance keeps every label of a smaller one.

        Raises:
            InputError: If `tolerance` is not in [0, 1).
        """
        if (tolerance := read_tolerance(tolerance)) == self.tolerance:
            return self
        if tolerance not in self._tier_cache:
            critical_value = self.critical_values.compute(tolerance)
            tier = dataclasses.replace(self, critical_value=critical_value, tolerance=tolerance)
            self._tier_cache[tolerance] = tier
        return self._tier_cache[tolerance]

    def require_dimension(self, ndim: int, feature: str) -> None:
        if self.domain.ndim != ndim:
            raise InputError(
                f"Only a {ndim}-D level set has {feature}, and this one is "
                f"{self.domain.ndim}-D; use `mesh`."
            )

    # The map

    def classify(self, points: ArrayLike) -> np.ndarray:
        """Label points. With the stated credibility, all labels are right simultaneously.

        With a `tolerance`, at most that fraction of the labelled area is wrong instead.

        Args:
            points: An array or data frame of shape (m, d); one point, (d,); or, in 1-D, (m,).

        Returns:
            Integers (m,): +1 above, -1 below, and 0 undecided, lacking data or outside the domain.

        Raises:
            InputError: If `points` is not numeric or has another shape.
        """
        margin = np.where(self.posterior.lacks_data(points), 0, self.margin(points))
        labels = regions.to_labels(margin)
        return np.where(labels == -SIDES[self.side], 0, labels)

    def margin(self, points: ArrayLike) -> np.ndarray:
        """Compute the mean's signed distance from the level, in half-widths of the undecided band.

        Args:
            points: As for `classify`.

        Returns:
            The values (m,), NaN outside the domain's box. A label needs a magnitude over 1.

        Raises:
            InputError: If `points` is not numeric or has the wrong shape.
        """
        scale = self.posterior.response.scale if self.method == "supnorm" else 1
        return scale * self._compute_score(points, self.method) / self.threshold

    def pointwise_probability(self, points: ArrayLike) -> np.ndarray:
        """Compute the probability that the function is above the level, at each point taken alone.

        Among many points that each pass 95%, some will be wrong. Base decisions on `classify`.

        Args:
            points: As for `classify`.

        Returns:
            The probabilities (m,), NaN where data are lacking.

        Raises:
            InputError: If `points` is not numeric or has the wrong shape.
        """
        probability = evaluate_exceedance(self.posterior, self.geometry.unit_level, points)
        return np.where(self.posterior.lacks_data(points), np.nan, probability)

    def excursion(self, points: ArrayLike) -> np.ndarray:
        """Evaluate the excursion function of Bolin and Lindgren.

        Args:
            points: As for `classify`.

        Returns:
            For each point, the highest credibility at which the "local" map of this level alone,
            with this `rho` and `side` and a tolerance of 0, labels it.

        Raises:
            InputError: If `points` is not numeric or has the wrong shape.
        """
        side, score = SIDES[self.side], self._compute_score(points, "local")
        z = np.where(self.posterior.lacks_data(points), 0, score) / self.rho
        z = (side * z).clip(0) if side else np.abs(z)
        simultaneous = np.searchsorted(self._sorted_excursions, z) / len(self._sorted_excursions)
        return np.minimum(simultaneous, ndtr(z) if side else 2 * ndtr(z) - 1)

    # The estimate

    @property
    def crossings(self) -> list[Crossing]:
        """In 1-D, each crossing of the estimate. Raises `InputError` in other dimensions."""
        intervals, points = self.intervals, self.mesh.vertices
        enclosing = intervals[np.searchsorted(intervals[:, 0], points[:, 0], side="right") - 1]
        rising = self.geometry.compute_gradients(points)[:, 0] > 0
        return list(map(Crossing, points[:, 0].tolist(), *enclosing.T.tolist(), rising.tolist()))

    @functools.cached_property
    def intervals(self) -> np.ndarray:
        """In 1-D, all undecided intervals (k, 2). Raises `InputError` in other dimensions."""
        self.require_dimension(1, "crossings and intervals")
        # With the crossings among the nodes, an interval narrower than a grid step is still found.
        nodes = np.union1d(self.domain.from_unit(self.geometry.grid[0]), self.mesh.vertices)
        return find_undecided_intervals(self, nodes)

    @property
    def contours(self) -> list[np.ndarray]:
        """In 2-D, the estimate as (m, 2) polylines. Raises `InputError` in other dimensions.

        A closed polyline ends on its first vertex.
        """
        self.require_dimension(2, "contours")
        return self.mesh.to_polylines()

    @property
    def mesh(self) -> Mesh:
        """The estimate: points in 1-D, segments in 2-D, triangles in 3-D, a point cloud in 4-D."""
        return self.geometry.mesh

    def hausdorff_distance(self, function: Function) -> float:
        """Compute the Hausdorff distance from the estimate to a function's level set.

        Args:
            function: Maps points (m, d) in the domain's box to values (m,).

        Returns:
            The distance in the inputs' units; infinite if exactly one of the sets is empty.

        Raises:
            InputError: If `function` does not return m finite values.
        """
        other = self.geometry.extract_function_mesh(function)
        return self.geometry.compute_hausdorff(self.mesh, other)

    def lebesgue_distance(self, function: Function) -> float:
        """Compute the volume where the estimate and a function are on opposite sides of the level.

        Args:
            function: Maps points (m, d) in the domain's box to values (m,).

        Returns:
            The length, area or volume, in the inputs' units.

        Raises:
            InputError: If `function` does not return m finite values.
        """
        geometry = self.geometry
        estimated = geometry.compute_fractions_above(
            self.posterior.evaluate_box_estimate, self.level
        )
        given = geometry.compute_fractions_above(function, self.level)
        return geometry.compute_volume(np.abs(estimated - given))

    # Its uncertainty

    def volume(self) -> Interval:
        """Estimate the length, area or volume above the level.

        Returns:
            The posterior median, and a central interval at this credibility, widened by `rho`.
        """
        tail = (1 - self.credibility) / 2
        volumes, _ = self._draw_volumes
        median, *ends = np.quantile(volumes, [0.5, tail, 1 - tail])
        inflated = median + self.rho * (np.array(ends) - median)
        lower, upper = inflated.clip(0, self.geometry.compute_volume(1.0))
        return Interval(float(median), float(lower), float(upper))

    def components(self, draws: int = 500) -> dict[int, float]:
        """Estimate the distribution of the number of connected components above the level.

        Args:
            draws: The number of posterior draws.

        Returns:
            The posterior probability of each count, without inflation.

        Raises:
            InputError: If `draws` is not an integer in range.
        """
        from scipy import ndimage  # slow to import

        draws = validation.read_integer(draws, "draws", 1, validation.MAX_DRAWS)
        supported, connectivity = self.geometry.supported_nodes, np.ones((3,) * self.domain.ndim)
        gaps = self.geometry.iterate_draw_gaps(draws)
        tally = Counter(ndimage.label((gap >= 0) & supported, connectivity)[1] for gap in gaps)
        return {count: frequency / tally.total() for count, frequency in sorted(tally.items())}

    def vorobev(self) -> random_sets.Vorobev:
        """Compute the Vorob'ev mean of the set above the level, without inflation.

        Returns:
            The `threshold` of pointwise probability that defines that set, its `volume`, and its
            expected Lebesgue distance from the set above the level, the `deviation`.
        """
        probability = lattice.evaluate_cells(self.domain, self.pointwise_probability)
        cell_volume = self.domain.volume / probability.size
        return random_sets.compute_vorobev(probability[self.geometry.supported_cells], cell_volume)

    def hausdorff_radius(self, draws: int = 500) -> float:
        """Bound the Hausdorff distance from the estimate to the true level set.

        Args:
            draws: The number of posterior draws.

        Returns:
            `rho` times the distance's posterior quantile at this credibility.

        Raises:
            InputError: If `draws` is too small to resolve the credibility.
        """
        validation.read_credibility(self.credibility, draws)
        geometry = self.geometry

        def compute_distance(gap: np.ndarray) -> float:
            return geometry.compute_hausdorff(self.mesh, geometry.extract_linear_mesh(gap))

        distances = list(map_parallel(compute_distance, geometry.iterate_draw_gaps(draws)))
        return self._compute_inflated_quantile(distances)

    def lebesgue_radius(self) -> float:
        """Bound the Lebesgue distance from the estimate to the true level set.

        Returns:
            `rho` times the distance's posterior quantile at this credibility.
        """
        _, distances = self._draw_volumes
        return self._compute_inflated_quantile(distances)

    def credible_sets(
        self,
        *,
        c1: float | None = None,
        c2: float | None = None,
        nu1: float = 1.0,
        nu2: float = 1.0,
    ) -> CredibleSets:
        """Build the credible sets of Theorem 4.2 of Li and Ghosal.

        Args:
            c1: The Hausdorff ball's constant. By default, 6 / inf |grad f| over the estimate.
            c2: The Lebesgue ball's constant. By default, twice the integral of 1 / |grad f| there.
            nu1: The exponent of rho R in the Hausdorff radius.
            nu2: The exponent of rho R in the Lebesgue radius.

        Returns:
            C_gamma and the radii of the two balls that contain it.

        Raises:
            InputError: If a constant or an exponent is not a positive number.
        """
        read_positive = functools.partial(validation.read_number, positive=True)
        nu1, nu2 = read_positive(nu1, "nu1"), read_positive(nu2, "nu2")
        geometry = self.geometry.remove_link()
        c1 = compute_hausdorff_constant(geometry) if c1 is None else read_positive(c1, "c1")
        c2 = compute_lebesgue_constant(geometry) if c2 is None else read_positive(c2, "c2")
        posterior = geometry.posterior
        settings = posterior.read_draw_settings(*self.geometry.settings)
        quantile = bands.compute_critical_value(posterior, self.credibility, "supnorm", settings)
        radius = self.rho * quantile.value
        return CredibleSets(geometry, radius, c1, c2, c1 * radius**nu1, c2 * radius**nu2)

    def _compute_score(self, points: ArrayLike, method: regions.Method) -> np.ndarray:
        level = self.geometry.unit_level
        return self.posterior.evaluate(
            lambda f, x: regions.compute_score(f, level, x, method=method), points
        )

    @functools.cached_property
    def _tier_cache(self) -> dict[float, Self]:
        return {}

    @functools.cached_property
    @run_in_float64
    def _sorted_excursions(self) -> np.ndarray:
        """Each draw's largest |z| on the wrong side of the level."""
        settings, function = self.geometry.settings, self.posterior.function
        values = crossings.compute_excursions(
            settings.key,
            function,
            self.geometry.unit_level,
            draws=settings.draws,
            grid=settings.grid,
            where=self.geometry.supported_nodes,
            side=SIDES[self.side],
        )
        corrected = correct_in_sample_bias(Quantile(values, values), function.stored_draw_count)
        return np.sort(np.asarray(corrected.value))

    @functools.cached_property
    @run_in_float64
    def _draw_volumes(self) -> np.ndarray:
        """Each draw's volume above the level, and its Lebesgue distance from the estimate."""
        geometry = self.geometry
        unit_volumes = random_sets.compute_volumes(
            geometry.settings.key,
            self.posterior.function,
            geometry.unit_level,
            geometry.supported_cells,
            draws=geometry.settings.draws,
        )
        return np.array(unit_volumes) * self.domain.volume

    def _compute_inflated_quantile(self, values: np.ndarray | list[float]) -> float:
        return self.rho * float(np.quantile(values, self.credibility, method="higher"))
