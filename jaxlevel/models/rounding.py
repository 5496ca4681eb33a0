"""The density of points whose coordinates were rounded.

A rounded value is as likely as the density's average over its bin. So that average is fitted, at
the bins' centers alone, and each draw is then deconvolved into a density that has it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import logsumexp

from jaxlevel.bases import BSpline, TensorBasis
from jaxlevel.bases.axis import build_gauss_legendre_rule
from jaxlevel.linalg.tensor import apply_per_axis, build_host_grid_points

_NODES_PER_BIN = {1: 16, 2: 4, 3: 3}  # by dimension
_PROBE_OFFSETS = (np.arange(12) - 5.5) / 12  # across a bin that an outline may cut
_ITERATION_COUNT = 6


class Lattice(NamedTuple):
    """The values origin + k step. On the unit interval, their bins are cut off at its ends."""

    origin: float
    step: float

    def find_indices(self, x: np.ndarray) -> np.ndarray:
        return np.rint((x - self.origin) / self.step)

    def snap(self, x: np.ndarray) -> np.ndarray:
        return self.origin + self.step * self.find_indices(x)

    def find_bins(self, x: np.ndarray) -> np.ndarray:
        """Return the edges (2, n) of the bins that hold x."""
        return self._get_edges(self.find_indices(x) + np.arange(2)[:, None])

    def find_centers(self, x: np.ndarray) -> np.ndarray:
        return self.find_bins(x).mean(axis=0)

    def build_quadrature(self, breaks: np.ndarray, per_cell: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a sum over the bins, with `per_cell` nodes to each cell.

        Where a cell has more bins than that, their sum is taken as an integral.
        """
        values = (breaks - self.origin) / self.step
        first = np.ceil(np.r_[values[0] - 1, values[1:-1], values[-1] + 1])
        bins = np.minimum(first[:-1, None] + np.arange(per_cell + 1), first[1:, None])
        edges, is_sparse = self._get_edges(bins), np.diff(first)[:, None] <= per_cell
        nodes, weights = build_gauss_legendre_rule(self._get_edges(first), per_cell)
        return (
            np.where(is_sparse, (edges[:, 1:] + edges[:, :-1]) / 2, nodes).ravel(),
            np.where(is_sparse, np.diff(edges), weights).ravel(),
        )

    def _get_edges(self, bins: np.ndarray) -> np.ndarray:
        return (self.origin + (bins - 0.5) * self.step).clip(0, 1)


type Lattices = Sequence[Lattice | None]  # None for an input that was not rounded


def get_steps(lattices: Lattices) -> np.ndarray:
    return np.array([each.step if each else 0.0 for each in lattices])


def map_rounded_columns(method: Callable, lattices: Lattices, x: np.ndarray) -> np.ndarray:
    """Apply a method of `Lattice` to the rounded columns of x (n, d)."""
    if not any(lattices):
        return x
    columns = zip(lattices, x.T, strict=True)
    return np.column_stack([method(each, values) if each else values for each, values in columns])


def compute_inside_fractions(
    contains: Callable[[np.ndarray], np.ndarray], centers: np.ndarray, lattices: Lattices
) -> np.ndarray:
    """Return the fraction of each bin in the domain; zero if the bin's own value is outside."""
    is_inside = contains(centers)
    if is_inside.all() or not any(lattices):
        return is_inside

    def compute_fraction(points: np.ndarray, probes: np.ndarray) -> np.ndarray:
        offsets = build_host_grid_points([step * probes for step in get_steps(lattices)])
        return np.mean([contains((points + each).clip(0, 1)) for each in offsets], axis=0)

    values = map_rounded_columns(Lattice.snap, lattices, centers)
    return compute_fraction(centers, _PROBE_OFFSETS) * (
        compute_fraction(values, np.array([-0.01, 0, 0.01])) > 0
    )


class Deconvolution(NamedTuple):
    """From the log of a density's averages over bins to the log density, both as coefficients.

    What separates the two is found at the bins and interpolated. So every bin keeps its fitted
    mass, and detail within a bin, which is the prior's alone, is not amplified.
    """

    centers: list[Array]  # the splines at the centre of the bin that holds each Greville point
    windows: list[Array]  # and at the nodes of a rule on that bin
    weights: Array  # of those nodes
    interpolants: list[Array]  # from values at those centres to coefficients

    def __call__(self, averages: Array) -> Array:
        target = apply_per_axis(self.centers, averages)

        def correct(_: int, estimate: Array) -> Array:
            return estimate + apply_per_axis(
                self.interpolants, target - self._compute_averages(estimate)
            )

        return jax.lax.fori_loop(0, _ITERATION_COUNT, correct, averages)

    @classmethod
    def build(cls, basis: TensorBasis, lattices: Lattices) -> "Deconvolution":
        from scipy import interpolate  # slow to import

        nodes, weights = build_gauss_legendre_rule(np.array([0.0, 1.0]), _NODES_PER_BIN[basis.ndim])

        def build_axis(spline: BSpline, lattice: Lattice | None) -> tuple[np.ndarray, ...]:
            values = interpolate.BSpline(spline.knot_vector, np.eye(spline.size), spline.order - 1)
            low = high = x = spline.greville_points
            if lattice:  # a sliver of a bin at an end says little
                low, high = lattice.find_bins(x.clip(lattice.step / 4, 1 - lattice.step / 4))
            sites, first = np.unique(centers := (low + high) / 2, return_index=True)
            between = interpolate.CubicSpline(sites, np.eye(spline.size)[first])(x)
            window = (low + nodes.T * (high - low)).ravel()
            return values(centers), values(window), np.linalg.solve(values(x), between)

        centers, windows, maps = map(
            list, zip(*map(build_axis, basis.splines, lattices), strict=True)
        )
        return cls(centers, windows, jnp.asarray(weights[0]), maps)

    def _compute_averages(self, coefficients: Array) -> Array:
        values = apply_per_axis(self.windows, coefficients)
        weights = self.weights.reshape(-1, *[1] * values.ndim)
        for axis in range(values.ndim):
            values = logsumexp(jnp.stack(jnp.split(values, len(weights), axis)), 0, weights)
        return values
