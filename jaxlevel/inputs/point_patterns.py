"""Preparing a sample of points for a density: undoing rounding, and choosing a domain."""

import math

import numpy as np

from jaxlevel.domains.domain import Domain, DomainSpec
from jaxlevel.domains.support import find_distinct_values
from jaxlevel.errors import InputError
from jaxlevel.inputs.arrays import Points
from jaxlevel.linalg.tensor import build_host_grid_points
from jaxlevel.models.rounding import Lattice, Lattices, get_steps

_MAX_DISTINCT_FRACTION = 0.8  # an input with a smaller fraction of distinct values was rounded
_MIN_LATTICE_FRACTION = 0.95  # of the rows, that a lattice must account for
_MAX_BINS = 10**5
_STEPS_PER_BIN = 16
_MIN_TAIL_RATIO = 2.0  # the outermost points span this many times what the next as many do


def prepare_points(
    points: Points, domain: DomainSpec | None, rng: np.random.Generator
) -> tuple[Domain, np.ndarray, Lattices]:
    """Return the domain and, on its unit cube, the jittered points and their lattices."""
    box, lattices = points.domain, list(map(detect_lattice, points.x.T))
    jittered = np.column_stack(
        [jitter_ties(*each, rng) for each in zip(points.x.T, lattices, strict=True)]
    )
    half_steps = get_steps(lattices) / 2
    if domain is None:
        low, high = np.transpose(list(map(estimate_bounds, jittered.T)))
        bounds = np.c_[
            np.minimum(low, box.lower - half_steps), np.maximum(high, box.upper + half_steps)
        ]
        box = Domain.from_points(jittered, box.names, bounds)
    elif isinstance(domain, str) and any(lattices):  # the hull of the bins, not of their centres
        offsets = build_host_grid_points(list(np.c_[-half_steps, half_steps]))
        corners = np.unique(points.x, axis=0)[:, None] + offsets
        box = Domain.from_points(corners.reshape(-1, box.ndim), box.names, domain)
    elif box.outline is not None and not (inside := box.contains(points.x)).all():
        raise InputError(f"Row {np.argmin(inside)} (counting from 0) lies outside the domain.")
    unit = 1 - np.abs(1 - np.abs(box.to_unit(jittered)))  # reflects what was jittered past an edge
    scaled = [
        each and Lattice((each.origin - lower) / width, each.step / width)
        for each, lower, width in zip(lattices, box.lower, box.widths, strict=True)
    ]
    return box, unit, scaled


def detect_lattice(x: np.ndarray) -> Lattice | None:
    """Return the evenly spaced values to which nearly all of x were rounded, if there are any."""
    if not _is_tied(x):
        return None
    values, counts = np.unique(x, return_counts=True)
    # The commonest values set the step, so that a few finer or mistyped ones cannot.
    order = np.argsort(-counts, kind="stable")
    common = np.sort(values[order[: np.searchsorted(counts[order].cumsum(), 0.9 * len(x)) + 2]])
    gaps = np.diff(common)
    single = np.abs(np.log(gaps / np.quantile(gaps, 0.5, method="lower"))) < 0.5
    index = np.r_[0, np.rint(gaps / gaps[single].mean()).cumsum()]
    step, offset = np.polyfit(index, common - common[0], 1)
    lattice = Lattice(common[0] + offset, step)
    near = np.abs(values - lattice.snap(values)) < step / 4
    fits = counts[near].sum() >= _MIN_LATTICE_FRACTION * len(x) and np.ptp(x) < _MAX_BINS * step
    return lattice if fits else None


def _is_tied(x: np.ndarray) -> bool:
    return (
        1
        < len(find_distinct_values(x[:: -(-len(x) // 5000)]))
        < _MAX_DISTINCT_FRACTION * min(len(x), 2500)
    )


def jitter_ties(x: np.ndarray, lattice: Lattice | None, rng: np.random.Generator) -> np.ndarray:
    """Spread each tied value over its bin, or ties would be fitted as peaks. Without a lattice,
    as for logarithms of rounded values, a bin reaches halfway to the next value."""
    if lattice:
        index = lattice.find_indices(x)
        positions = index.min() + _sample_in_bins((index - index.min()).astype(int), rng)
        return lattice.origin + lattice.step * positions
    if not _is_tied(x):
        return x
    values, bins = np.unique(x, return_inverse=True)
    extended = np.pad(values, 1, "reflect", reflect_type="odd")
    return np.interp(_sample_in_bins(bins, rng) + 1, np.arange(len(extended)), extended)


def _sample_in_bins(bins: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample within half of each integer, following the neighbors' counts, since uniform jitter
    would be fitted as a step function."""
    from scipy.interpolate import CubicSpline  # slow to import

    log_counts = np.log(np.bincount(bins) + 0.5)
    fine = np.linspace(0, len(log_counts), _STEPS_PER_BIN * len(log_counts) + 1)
    heights = log_counts
    for _ in range(5):  # towards the log density whose integral over each bin is that bin's count
        spline = CubicSpline(np.arange(len(heights)) + 0.5, heights, bc_type="natural")
        masses = np.exp(spline((fine[1:] + fine[:-1]) / 2)).reshape(-1, _STEPS_PER_BIN)
        heights = heights + log_counts - np.log(masses.mean(axis=1))
    cumulative = np.r_[0, np.cumsum(masses / masses.sum(axis=1, keepdims=True))]
    return np.interp(bins + rng.random(len(bins)), cumulative, fine) - 0.5


def estimate_bounds(x: np.ndarray) -> tuple[float, float]:
    """Extend past the data where they thin out, and end with them where they stop abruptly."""
    return -_estimate_upper_bound(-x), _estimate_upper_bound(x)


def _estimate_upper_bound(x: np.ndarray) -> float:
    rank = min(max(math.isqrt(len(x)), 10), len(x) // 3)
    ranks = [-1 - 2 * rank, -1 - rank, -1 - min(10, rank), -1]
    second, first, near, last = np.partition(x, ranks)[ranks]
    has_tail = last - first > _MIN_TAIL_RATIO * (first - second)
    return float(last + has_tail * min(last - near, np.ptp(x) / 4))
