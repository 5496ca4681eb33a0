"""`jaxlevel.density`: from a sample of points to the posterior of their density."""

import dataclasses
import math
from typing import Any, cast

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.api.assembly import convert_solution
from jaxlevel.api.level_set import LevelSet
from jaxlevel.api.posterior import Posterior
from jaxlevel.domains.domain import Domain, DomainSpec
from jaxlevel.errors import InputError
from jaxlevel.inference.density import SplineDensity, find_cutoffs
from jaxlevel.inference.leave_one_out import get_sample_slice
from jaxlevel.inference.resolution import get_candidate
from jaxlevel.inference.wavelet_density import WaveletDensity
from jaxlevel.inputs import point_patterns, priors, splines, wavelets
from jaxlevel.inputs.arrays import Points
from jaxlevel.inputs.splines import BasisSpec
from jaxlevel.models.density import Density
from jaxlevel.models.model import Model
from jaxlevel.models.prior import Prior
from jaxlevel.models.rounding import Lattice, get_steps, map_rounded_columns
from jaxlevel.models.series import WaveletPrior
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.posterior import SampledFunction
from jaxlevel.results.diagnostics import RowSample
from jaxlevel.results.response import Response

_COARSE_STEP = 1 / 128  # of the domain's side
_CUTOFF_NODES_PER_CELL = {1: 32, 2: 5, 3: 3}  # by dimension
_shift_draws = jax.jit(SampledFunction.shift_draws)


class DensityPosterior(Posterior):
    """The posterior of a density, whose level may also be given as a probability mass."""

    def level_set(  # type: ignore[override]
        self,
        level: ArrayLike | None = None,
        credibility: float = 0.95,
        *,
        mass: ArrayLike | None = None,
        **options: Any,
    ) -> LevelSet | tuple[LevelSet, ...]:
        """Map a height of the density, or a highest-density region.

        Args:
            level: A height of the density, or several.
            credibility: The posterior probability that no label is wrong, before inflation.
            mass: In place of `level`, the probability within the region, or several. The map
                includes the uncertainty of the cut-off.
            **options: Those of `Posterior.level_set`.

        Returns:
            The map; or a tuple of maps that hold jointly. Several masses divide 1 - credibility.

        Raises:
            InputError: Unless exactly one of `level` and `mass` is given, and is in its range.
        """
        if (level is None) == (mass is None):
            raise InputError("Give either a level, which is a height of the density, or a mass.")
        if mass is None:
            return super().level_set(cast(Any, level), credibility, **options)
        masses = [validation.read_probability(each, "mass") for each in np.ravel(mass)]
        error = (1 - validation.read_probability(credibility, "credibility")) / max(len(masses), 1)
        regions = [self._map_mass(each, 1 - error, options) for each in masses]
        regions = [dataclasses.replace(region, credibility=credibility) for region in regions]
        return tuple(regions) if np.ndim(mass) else regions[0]

    @run_in_float64
    def _map_mass(self, mass: float, credibility: float, options: dict[str, Any]) -> LevelSet:
        """Shift each draw by the difference between its own cut-off and the average one."""
        function, per_cell = (
            cast(SampledFunction, self.function),
            _CUTOFF_NODES_PER_CELL[self.domain.ndim],
        )
        rule = build_likelihood(self.domain).build_quadrature(function.basis, per_cell)
        cutoffs = np.asarray(find_cutoffs(function, rule, np.float64(mass)))
        aligned = jax.device_get(_shift_draws(function, cutoffs.mean() - cutoffs))
        posterior = Posterior(**vars(dataclasses.replace(self, function=aligned)))
        level = float(self.response.from_unit(cutoffs.mean()))
        return dataclasses.replace(posterior.level_set(level, credibility, **options), mass=mass)


@run_in_float64
def density(
    x: ArrayLike,
    *,
    domain: DomainSpec | None = None,
    basis: BasisSpec | None = None,
    prior: Prior | None = None,
    seed: int = 0,
) -> DensityPosterior:
    """Fit the probability density from which the points x were drawn.

    Args:
        x: Points of shape (n, d) or (n,), as an array or a data frame; d is at most 3.
        domain: Where points can fall, in any form that `regression` takes. By default, a box that
            extends past the data where they thin out, and ends with them where they stop abruptly.
        basis: Splines as in `regression`, or with `WaveletPrior` a `Wavelet`.
        prior: Of the log density: `DifferencePrior()`, the default, or the paper's `WaveletPrior`.
        seed: PRNG seed for NUTS, and for spreading rounded values over their bins.

    Returns:
        The posterior of the density, in probability per unit volume.

    Raises:
        InputError: If the points or an option cannot be used; the message names the cause.
        ConvergenceError: If NUTS fails its checks in its longest run.
    """
    points, key = Points.read(x, domain, max_dimension=3), validation.create_key(seed)
    box, unit, lattices = point_patterns.prepare_points(points, domain, np.random.default_rng(seed))
    likelihood, parameters = build_likelihood(box), {}

    if isinstance(prior, WaveletPrior):
        prior = priors.read_series_prior(prior, box.ndim)
        model = Model(wavelets.choose_for_rows(basis, box.ndim, len(unit)), prior, likelihood)
        solution = WaveletDensity(key).solve(model, unit)
        parameters = {
            name: float(getattr(solution.model.prior, name)) for name in ("smoothness", "scale")
        }
    else:
        prior = priors.read_difference_prior(prior, "a DifferencePrior or a WaveletPrior")
        # Dense knots would shape the density between coarse values, where no data constrain it.
        coarse = [each if each and each.step > _COARSE_STEP else None for each in lattices]
        sites = map_rounded_columns(Lattice.find_centers, coarse, unit)
        candidates = splines.list_candidates(basis, box, sites, sampled=True)
        solver = SplineDensity(candidates, lattices, key)
        solution = solver.solve(Model(get_candidate(candidates, 0), prior, likelihood), unit)

    steps = zip(box.names, get_steps(lattices) * box.widths, strict=True)
    parameters |= {f"{name} rounded to": float(step) for name, step in steps if step}
    response = Response(-math.log(box.volume), 1.0, "density", "log")
    data = RowSample(points.x[get_sample_slice(len(unit))].copy())
    posterior = convert_solution(
        "density", solution, box, response, data=data, rows=len(unit), parameters=parameters
    )
    return DensityPosterior(**vars(posterior))


def build_likelihood(domain: Domain) -> Density:
    return Density(lambda unit: domain.contains(domain.from_unit(unit)), domain.volume)
