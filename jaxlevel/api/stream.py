"""`jaxlevel.stream`: a regression on more rows than fit in memory."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.api.assembly import convert_solution, describe_rows
from jaxlevel.api.posterior import Posterior
from jaxlevel.bases import TensorBasis
from jaxlevel.domains.domain import Domain, DomainSpec
from jaxlevel.domains.support import Support
from jaxlevel.errors import InputError
from jaxlevel.inference.empirical_bayes import EmpiricalBayes
from jaxlevel.inference.fine_scale import FineScale
from jaxlevel.inference.resolution import BasisCandidates, get_candidate
from jaxlevel.inference.statistics import Moments
from jaxlevel.inputs import likelihoods, priors, splines
from jaxlevel.inputs.arrays import Points
from jaxlevel.inputs.splines import AutoSpline, BasisSpec
from jaxlevel.io import streams
from jaxlevel.io.streams import Chunks, Tally
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import Gaussian
from jaxlevel.models.model import Model
from jaxlevel.models.noise import VAGUE_NOISE
from jaxlevel.models.priors import DifferencePrior
from jaxlevel.parallel import devices
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.results.response import Response


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class StreamedPosterior(Posterior):
    """A posterior that can take more rows. `tally.dropped` counts those with a missing value."""

    tally: Tally
    prior: DifferencePrior | None
    noise: float | str | None

    @run_in_float64
    def update(self, x: ArrayLike | Chunks, y: ArrayLike | None = None) -> "StreamedPosterior":
        """Add rows, on the same domain and basis.

        Args:
            x: The new points; or, without `y`, an iterable of (x, y) chunks.
            y: The new responses.

        Returns:
            A new posterior, given the old rows and these.

        Raises:
            InputError: If a row lies outside the domain, or a chunk is malformed.
        """
        basis, chunks = self.trend.function.basis, cast(Chunks, x if y is None else [(x, y)])
        tally = streams.tally_chunks(chunks, self.domain, basis, self.tally)
        candidates = [[axis] for axis in basis.splines]
        return _fit(
            lambda _: tally, candidates, self.domain, self.response.name, self.prior, self.noise
        )


@run_in_float64
def stream(
    source: str | os.PathLike | Chunks,
    *,
    inputs: Sequence[str] | None = None,
    response: str | None = None,
    domain: DomainSpec | None = None,
    basis: BasisSpec | None = None,
    prior: DifferencePrior | None = None,
    noise: float | str | None = None,
) -> StreamedPosterior:
    """Run `regression` with Gaussian noise, in memory that does not grow with the rows.

    Rows with a missing value are dropped and counted. Outliers keep their full weight. A rough
    field is fitted to a random sample of 20,000 rows.

    Args:
        source: A Parquet file, which is read a few times; or an iterable of (x, y) chunks, which
            is read once and so needs `domain` and `basis`. On several hosts, each reads its own
            row groups of the file, or passes its own chunks.
        inputs: The names of the file's input columns.
        response: The name of its response column.
        domain: As in `regression`; for chunks, a box.
        basis: As in `regression`; for chunks, splines of a given size.
        prior: A `DifferencePrior`, to fit splines alone.
        noise: The noise's standard deviation, or "constant"; by default it may vary by position.

    Returns:
        The posterior, which `update` can extend.

    Raises:
        InputError: If the rows or an option cannot be used; the message names the cause.
    """
    read: Callable[[], Chunks]
    if isinstance(source, str | os.PathLike):
        if inputs is None or response is None:
            raise InputError("Name the file's columns with inputs=[...] and response=.")
        names, mesh = (
            [inputs] if isinstance(inputs, str) else list(inputs),
            devices.get_placement().mesh,
        )
        read = functools.partial(streams.iterate_parquet, source, [*names, response], mesh)
        points = streams.sample_points(read())
    elif domain is None or basis is None or isinstance(basis, AutoSpline):
        raise InputError("Chunks are read only once, so pass domain and basis=BSpline(size).")
    else:
        bounds = Domain.from_spec(domain)
        read, points = lambda: source, np.array([bounds.lower, bounds.upper])
        names, domain = list(inputs or bounds.names), points.T
        if bounds.outline is not None:
            raise InputError(
                "The domain of chunks must be a box: a (lower, upper) pair for each input."
            )
    if not 1 <= len(names) == points.shape[1] <= 4:
        raise InputError(f"There must be one to four inputs, each with a range, not {names}.")
    box = Domain.from_points(points, names, domain)
    candidates = splines.list_candidates(basis, box, box.to_unit(points))
    tally_basis = functools.cache(lambda basis: streams.tally_chunks(read(), box, basis))
    if not isinstance(noise, str | None):
        noise = validation.read_number(noise, "noise", positive=True)
    prior = prior and priors.read_difference_prior(prior, "a DifferencePrior")
    return _fit(tally_basis, candidates, box, response or "y", prior, noise)


def _fit(
    tally_basis: Callable[[TensorBasis], Tally],
    candidates: BasisCandidates,
    domain: Domain,
    name: str,
    prior: DifferencePrior | None,
    noise: float | str | None,
) -> StreamedPosterior:
    summary, occupied, _ = tally_basis(basis := get_candidate(candidates, 0))
    x, y = summary.sample[:, 1:-1], summary.sample[:, -1]
    Points.read(x, None)  # refuses too few rows, and collinear ones
    response = Response(*summary.compute_mean_and_sd(), name)
    if response.scale <= 1e-12 * abs(response.offset):
        validation.require_varying(y)
    unit_noise, _ = likelihoods.read_noise(noise, len(y), response)

    def get_moments(basis: TensorBasis, _: Data) -> Moments:
        return tally_basis(basis).summary.rescale(basis, response.offset, response.scale)

    sample, model = (
        Data.from_unweighted(x, response.to_unit(y)),
        Model(basis, prior or DifferencePrior(), Gaussian(unit_noise or VAGUE_NOISE)),
    )
    solver = EmpiricalBayes(candidates, noise is None, get_moments, summary.row_count)
    trend = solver.solve(model, sample)
    fine_scale = FineScale(model.likelihood, sample, prior is None, summary.row_count)
    solution, left_out = fine_scale.select(trend)
    fields = describe_rows(solution, left_out, domain.from_unit(x), y, response)
    fields |= {"support": Support.from_occupancy(occupied, x), "rows": summary.row_count}
    posterior = convert_solution("Gaussian noise, streamed", solution, domain, response, **fields)
    return StreamedPosterior(
        **vars(posterior), tally=tally_basis(solution.model.basis), prior=prior, noise=noise
    )
