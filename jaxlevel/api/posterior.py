"""`jaxlevel.Posterior`: the result of every model."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, get_args, overload

import jax
import numpy as np
from numpy.typing import ArrayLike
from numpyro.distributions import Distribution

from jaxlevel import validation
from jaxlevel.api.level_set import LevelSet
from jaxlevel.errors import InputError
from jaxlevel.io import archive
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.results import bands, predictive
from jaxlevel.results.bands import Band
from jaxlevel.results.fitted import Estimate, FittedFunction, GridSpec
from jaxlevel.results.formatting import format_html_table
from jaxlevel.results.geometry import Geometry
from jaxlevel.results.region import SIDES, Side
from jaxlevel.results.tiers import CriticalValues, read_tolerance
from jaxlevel.results.unlinked import remove_link
from jaxlevel.sets.regions import Method

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Posterior(FittedFunction):
    """The posterior of a function. Arguments and results are in the caller's units.

    It is a pytree, so it can be an argument of a transformed function, in which `mean`, `sd` and
    `estimate` work. Fits of the same shapes share a trace, unless their model, names or outline
    differ. The other methods run on the host and return NumPy.

    Attributes:
        domain: The bounds (`lower`, `upper`) and `names` of the inputs, and any `outline`.
        diagnostics: What the fit reports about itself.
    """

    @overload
    def level_set(self, level: float, credibility: float = ..., **options: Any) -> LevelSet: ...

    @overload
    def level_set(
        self, level: Sequence[float], credibility: float = ..., **options: Any
    ) -> tuple[LevelSet, ...]: ...

    def level_set(  # type: ignore[misc]
        self,
        level: float | Sequence[float],
        credibility: float = 0.95,
        *,
        tolerance: float = 0.0,
        method: Method = "local",
        rho: float | None = None,
        draws: int = 2000,
        grid: GridSpec = None,
        seed: int = 0,
        side: Side = "both",
    ) -> LevelSet | tuple[LevelSet, ...]:
        """Find where the function crosses `level`, with a map whose labels hold simultaneously.

        Args:
            level: A number, or a sequence of numbers.
            credibility: The posterior probability that no label is wrong, or with `tolerance` that
                the wrong labels are within it, before inflation.
            tolerance: The fraction of the labelled area (or length, or volume) that may be wrong,
                such as 0.01. The map keeps every label of the strict map, whose tolerance is 0, and
                adds none whose pointwise probability is under `credibility`.
            method: "local" holds for the given levels. "studentized" and "supnorm" (the paper's
                constant-width band) hold for all levels at once, and leave more undecided. A
                `tolerance` holds only for the given levels.
            rho: The factor that inflates the critical value. By default, `self.rho`.
            draws: The number of posterior draws from which the critical value is estimated.
            grid: The number of nodes per axis on which draws are searched, for all axes or for
                each. By default, four per knot cell.
            seed: PRNG seed for the draws.
            side: "above" or "below" assigns only that label, and so labels a larger region.

        Returns:
            A `LevelSet`; for a sequence of levels, a tuple of level sets that hold jointly.

        Raises:
            InputError: If a level is outside the response's range, an option is invalid, or there
                are too few draws to resolve `credibility`.
        """
        levels = validation.as_floats(level, "level")
        if levels.ndim > 1 or not levels.size or not np.isfinite(levels).all():
            raise InputError(f"level must be a finite number or a list of them, not {level!r}.")
        validation.require_choice(method, "method", get_args(Method))
        validation.require_choice(side, "side", SIDES)
        tolerance = read_tolerance(tolerance)
        self.response.require_attainable(levels)
        rho, settings = self._read_rho(rho), self.read_draw_settings(draws, grid, seed)
        unit_levels = self.response.to_unit(levels.ravel())
        critical_values = CriticalValues(
            self, unit_levels, credibility, method, SIDES[side], rho, settings
        )
        shared = credibility, method, side, rho, critical_values.compute(tolerance), tolerance
        level_sets = tuple(
            LevelSet(Geometry(self, each, settings), *shared, critical_values)
            for each in levels.ravel().tolist()
        )
        return level_sets if levels.ndim else level_sets[0]

    def band(
        self,
        points: ArrayLike,
        credibility: float = 0.95,
        *,
        studentized: bool = True,
        rho: float | None = None,
        draws: int = 2000,
        grid: GridSpec = None,
        seed: int = 0,
    ) -> Band:
        """Evaluate a credible band that contains the whole function simultaneously.

        Args:
            points: As for `mean`.
            credibility: The posterior probability that the band holds, before inflation.
            studentized: Whether the width is proportional to the posterior standard deviation on
                the link scale, rather than constant there.
            rho: The factor that inflates the width. By default, `self.rho`.
            draws: The number of posterior draws from which the width is estimated.
            grid: As for `level_set`.
            seed: PRNG seed for the draws.

        Returns:
            The `lower` and `upper` bounds, each (m,). They are unbounded where data are lacking.

        Raises:
            InputError: If an argument is invalid, or there are too few draws for `credibility`.
        """
        method: Method = "studentized" if studentized else "supnorm"
        settings = self.read_draw_settings(draws, grid, seed)
        radius = bands.compute_critical_value(self, credibility, method, settings)
        return bands.compute_band(self, points, self._read_rho(rho) * radius.value, method)

    def radius(
        self,
        credibility: float = 0.95,
        *,
        studentized: bool = False,
        draws: int = 2000,
        grid: GridSpec = None,
        seed: int = 0,
    ) -> Estimate:
        """Estimate the paper's R, a posterior quantile of sup |f - mean| where there are data.

        Args:
            credibility: The probability of the quantile.
            studentized: Whether to take the supremum of |f - mean| / sd instead.
            draws: The number of posterior draws.
            grid: As for `level_set`.
            seed: PRNG seed for the draws.

        Returns:
            The quantile's `value`, without inflation, and its Monte Carlo standard `error`.

        Raises:
            InputError: If an argument is invalid, or there are too few draws for `credibility`.
        """
        method: Method = "studentized" if studentized else "supnorm"
        unlinked = remove_link(self)
        settings = unlinked.read_draw_settings(draws, grid, seed)
        return bands.compute_critical_value(unlinked, credibility, method, settings)

    @run_in_float64
    def sample(self, points: ArrayLike, draws: int = 1, *, seed: int = 0) -> np.ndarray:
        """Draw the function from the posterior.

        Args:
            points: As for `mean`.
            draws: The number of draws.
            seed: PRNG seed. One seed gives the same functions at any points.

        Returns:
            The values (draws, m), NaN outside the domain.

        Raises:
            InputError: If an argument is invalid, or the posterior stores fewer than `draws` draws.
        """
        settings = self.read_draw_settings(draws, None, seed)
        if settings.draws < draws:
            raise InputError(f"This posterior has only {settings.draws:,} draws, not {draws:,}.")
        coefficients = self.draw_coefficients(settings, range(draws))
        deviations = jax.device_put(
            coefficients - np.asarray(self.function.coefficients)[..., None]
        )
        values = self.evaluate(lambda f, x: _evaluate_draws(f, deviations, x), points)
        return self.domain.mask_outside(self.response.from_unit(values.T), points)

    @run_in_float64
    def derivative(self, orders: int | Sequence[int]) -> "Posterior":
        """Differentiate the function or, since a rough field has no derivative, its smooth trend.

        Args:
            orders: The order of the partial derivative along each input; in 1-D, one integer.

        Returns:
            The posterior of the derivative, in the response's and the inputs' units.

        Raises:
            InputError: If `orders` has the wrong length, or the basis is not smooth enough.
        """
        ndim = self.domain.ndim
        if np.atleast_1d(orders).shape != (ndim,):
            raise InputError(f"Give one order for each of the {ndim} inputs, not {orders!r}.")
        orders = tuple(
            validation.read_integer(n, "A derivative's order", 0, 99) for n in np.ravel(orders)
        )
        if not any(orders):
            return self
        self.trend.function.basis.derivative(orders)  # raises for an order that the basis lacks
        unlinked = remove_link(self.trend)
        function = jax.device_get(_differentiate(unlinked.function, orders))
        response = unlinked.response.differentiate(orders, self.domain)
        return Posterior(function, self.domain, response, self.support, self.diagnostics, None)

    def predict_observations(
        self,
        points: ArrayLike,
        *,
        trials: ArrayLike | None = None,
        exposure: ArrayLike | None = None,
    ) -> Distribution:
        """Predict a new observation at each point, noise included.

        Args:
            points: As for `mean`.
            trials: For a binomial fit, the trials behind each observation; by default one.
            exposure: For counts, the exposure of each observation; by default one.

        Returns:
            A NumPyro distribution of batch shape (m,), with each point's own marginal.

        Raises:
            InputError: If a point is outside the domain, an option does not apply, or the
                posterior has no observations, as for a density or a derivative.
        """
        return predictive.build_predictive(self, points, trials, exposure)

    def plot_residuals(self, figure: "Figure | None" = None) -> "Figure":
        """Plot leave-one-out scores against the fitted values, each input and normal quantiles.

        Args:
            figure: The figure to draw on. By default, a new pyplot figure.

        Returns:
            The figure.

        Raises:
            InputError: If the posterior has no residuals, as for a density or a derivative.
        """
        from jaxlevel.plots import residuals  # slow to import

        if self.data is None or self.data.residuals is None:
            raise InputError(
                "Only a fit to observations has residuals, and its derivatives have none."
            )
        fitted = f"fitted {self.response.name}", self.evaluate_box_estimate(self.data.x)
        inputs = zip(self.domain.names, self.data.x.T, strict=True)
        return residuals.draw_residuals(self.data.residuals, [fitted, *inputs], figure)

    def save(self, path: str | os.PathLike) -> None:
        """Write a file atomically that `jaxlevel.load` reads, in this and every later version.

        Args:
            path: The file to create or replace.

        Raises:
            OSError: If the file cannot be written.
        """
        archive.save(self, path)

    def __repr__(self) -> str:
        return f"{self._format_heading()}\n{self.diagnostics}"

    def _repr_html_(self) -> str:
        return format_html_table(self._format_heading(), self.diagnostics.format_rows())

    def _format_heading(self) -> str:
        return f"Posterior of {self.response.name} over {', '.join(self.domain.names)}"

    def _read_rho(self, rho: float | None) -> float:
        return self.rho if rho is None else validation.read_number(rho, "rho", positive=True)


_evaluate_draws = jax.jit(
    lambda f, deviations, x: f.mean(x)[:, None] + f.basis.evaluate(deviations, x)
)
_differentiate = jax.jit(lambda function, orders: function.derivative(orders), static_argnums=1)
