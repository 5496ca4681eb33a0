"""Which splines a fit may use along each axis."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jaxlevel import validation
from jaxlevel.bases import Axis, BSpline
from jaxlevel.bases.bspline import MAX_ORDER
from jaxlevel.domains.domain import Domain
from jaxlevel.domains.support import find_distinct_values
from jaxlevel.errors import InputError

MAX_SIZE = 1024
MAX_BAND_ENTRIES = 40_000_000  # a fit holds some twenty arrays of this size at once

# By dimension. Every new size is a new compilation, so the default prior has only a few.
_SIZES = {1: (64, 128, 256, 512), 2: (32, 48, 64, 96), 3: (8, 12, 16, 20), 4: (6, 8)}
_SAMPLED_SIZES = {1: (64, 128, 256, 512), 2: (24, 36, 52), 3: (8, 11, 14), 4: (6, 7)}
_MAX_SIZE_BY_EVIDENCE = {1: 40, 2: 20, 3: 10, 4: 7}
# An input is clustered if this fraction of its distinct values lies in this fraction of its range.
_CLUSTER_FRACTION, _CLUSTER_WIDTH = 1 / 4, 1 / 32


@dataclasses.dataclass(frozen=True)
class AutoSpline:
    """B-splines whose size along each axis is chosen from the data.

    Args:
        order: The degree plus one, from 2 to 8.
        max_size: The most splines along an axis; by default it depends on the dimension.
    """

    order: int = 4
    max_size: int | None = None

    def list_sizes(
        self, ndim: int, *, every_size: bool = False, sampled: bool = False
    ) -> list[int]:
        order = validation.read_integer(self.order, "order", 2, MAX_ORDER)
        steps = (_SAMPLED_SIZES if sampled else _SIZES)[ndim]
        default = _MAX_SIZE_BY_EVIDENCE[ndim] if every_size else steps[-1]
        largest = max(default, order) if self.max_size is None else self.max_size
        largest = validation.read_integer(largest, "max_size", order, MAX_SIZE)
        candidates = range(largest) if every_size else steps
        return [*(size for size in candidates if order <= size < largest), largest]


type BasisSpec = AutoSpline | Axis | Sequence[Axis]


def list_candidates(
    basis: BasisSpec | None,
    domain: Domain,
    x: np.ndarray,
    *,
    every_size: bool = False,
    sampled: bool = False,
) -> list[list[BSpline]]:
    """Return, for each axis, the splines on [0, 1] to choose from, coarsest first.

    `every_size` offers all sizes with uniform knots, for a choice by evidence. `sampled` keeps
    to sizes that NUTS can afford. x is in the unit cube.
    """
    basis = AutoSpline() if basis is None else basis
    if isinstance(basis, AutoSpline):
        sizes = basis.list_sizes(domain.ndim, every_size=every_size, sampled=sampled)
        uniform = [BSpline(size, basis.order) for size in sizes]
        candidates_by_axis = [
            uniform if every_size else _adapt_knots(uniform, column) for column in x.T
        ]
    else:
        splines: Sequence = basis if isinstance(basis, Sequence) else [basis] * domain.ndim
        if len(splines) != domain.ndim or not all(isinstance(each, BSpline) for each in splines):
            raise InputError(
                f"basis must be an AutoSpline, a BSpline, or {domain.ndim} BSplines (one for each "
                f"input), not {basis!r}. A Wavelet goes with a prior on wavelets."
            )
        candidates_by_axis = [
            [_convert_knots(each, domain, axis)] for axis, each in enumerate(splines)
        ]
    _require_memory([candidates[-1] for candidates in candidates_by_axis])
    return candidates_by_axis


def _adapt_knots(uniform: list[BSpline], x: np.ndarray) -> list[BSpline]:
    """Where an input's values cluster in a small part of its range, as when they span decades,
    uniform knots cannot resolve them. Three knots in four then follow the quantiles."""
    values = find_distinct_values(x)
    neighbors = np.searchsorted(values, values + _CLUSTER_WIDTH) - np.arange(len(values)) - 1
    if neighbors.max() <= _CLUSTER_FRACTION * len(values):
        return uniform
    points = np.union1d(values, [0, 1])
    warped = points / 4 + np.linspace(0, 3 / 4, len(points))
    knots = [np.unique(np.interp(spline.breaks[1:-1], warped, points)) for spline in uniform]
    return [BSpline(order=uniform[0].order, knots=each) for each in knots]


def _convert_knots(spline: BSpline, domain: Domain, axis: int) -> BSpline:
    if spline.knots is None:
        return spline
    knots = (np.array(spline.knots) - domain.lower[axis]) / domain.widths[axis]
    if np.any((knots <= 0) | (knots >= 1)):
        raise InputError(
            f"The knots of {domain.names[axis]!r} must lie strictly between {domain.lower[axis]:g} "
            f"and {domain.upper[axis]:g}: give only the interior knots, in the input's units."
        )
    return BSpline(order=spline.order, knots=knots)


def _require_memory(splines: Sequence[BSpline]) -> None:
    sizes = [spline.size for spline in splines]
    entries = sizes[0] * splines[0].order * math.prod(sizes[1:]) ** 2
    # Tables of products of splines, which dominate when one axis is much finer than the first.
    entries = max([entries, *(2 * each.order * each.size**3 // 4 for each in splines[1:])])
    if entries > MAX_BAND_ENTRIES or max(sizes) > MAX_SIZE:
        raise InputError(
            f"A basis of {' x '.join(map(str, sizes))} splines is too large for memory. Use at "
            f"most {MAX_SIZE} in 1-D, 215 per axis in 2-D, 25 in 3-D or 10 in 4-D (fewer above "
            "order 4), or leave basis out to have its size chosen."
        )
