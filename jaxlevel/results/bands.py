"""Critical values and simultaneous bands in the caller's units."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.parallel import devices
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.results.fitted import DrawSettings, Estimate, FittedFunction
from jaxlevel.sets import regions


class Band(NamedTuple):
    """The lower and the upper bound of a band at each point."""

    lower: np.ndarray
    upper: np.ndarray


def mark_supported_nodes(posterior: FittedFunction, settings: DrawSettings) -> np.ndarray:
    """Mark the nodes of the search grid that lie in the domain and have data."""
    grid = posterior.function.basis.grid(settings.grid)
    return posterior.support.mark_nodes(grid) & posterior.domain.mark_nodes(grid)


@run_in_float64
def compute_critical_value(
    posterior: FittedFunction,
    credibility: float,
    method: regions.Method,
    settings: DrawSettings,
    unit_levels: ArrayLike = (0.0,),
    side: int = 0,
) -> Estimate:
    """Only "local" uses `unit_levels` and `side`. The value of "supnorm" is on the link scale."""
    function = posterior.function
    quantile = devices.get_placement().run(
        regions.critical_value,
        settings.key,
        function,
        np.asarray(unit_levels),
        validation.read_credibility(credibility, settings.draws, function.stored_draw_count),
        mark_supported_nodes(posterior, settings),
        method=method,
        draws=settings.draws,
        grid=settings.grid,
        side=side,
    )
    scale = posterior.response.scale if method == "supnorm" else 1
    return Estimate(*(scale * np.array(quantile)).tolist())


def compute_band(
    posterior: FittedFunction, points: ArrayLike, threshold: float, method: regions.Method
) -> Band:
    """Return the estimate -/+ `threshold` on the link scale, times the s.d. unless "supnorm"."""
    response = posterior.response
    unit = 1 / response.scale if method == "supnorm" else posterior.evaluate_unit_sd(points)
    half_width = np.where(posterior.lacks_data(points), np.inf, threshold * unit)
    center = posterior.evaluate_unit_mean(points)
    return Band(response.from_unit(center - half_width), response.from_unit(center + half_width))
