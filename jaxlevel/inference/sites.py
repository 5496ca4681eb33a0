"""The distinct locations of a data set, and searches for their neighbors. Host code."""

import math
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree
from scipy.special import chdtri

JITTER = 1e-8  # a variance, for a response of unit variance
PADDING_VARIANCE = 1e12  # the noise variance that makes a missing neighbor uninformative


class Sites(NamedTuple):
    """Distinct points, with their values and the known variances of those values' noise."""

    points: np.ndarray
    values: np.ndarray
    noise_variance: np.ndarray

    def select(self, indices: np.ndarray) -> Self:
        """An index of -1 gives a site with no information."""
        variance = np.where(indices < 0, PADDING_VARIANCE, self.noise_variance[indices])
        return type(self)(self.points[indices], self.values[indices], variance)


def merge_rows(
    points: np.ndarray, values: np.ndarray, noise_variance: np.ndarray | None
) -> tuple[Sites, np.ndarray, np.ndarray]:
    """Average the rows at each location, and shuffle the sites for Vecchia's approximation.

    Without `noise_variance`, only repeated sites show what is noise, and it is taken at the lower
    95% confidence bound of their pooled variance. It applies to the other sites if those are few.

    Returns:
        The sites, each row's site index and each row's noise variance.
    """
    order = np.lexsort(points.T)
    is_first = np.r_[True, np.diff(points[order], axis=0).any(axis=1)]
    shuffled = np.random.default_rng(0).permutation(is_first.sum())
    site_of_row = np.empty(len(order), int)
    site_of_row[order] = shuffled[np.cumsum(is_first) - 1]
    if noise_variance is None:
        means = np.bincount(site_of_row, values) / np.bincount(site_of_row)
        squares, dof = np.sum((values - means[site_of_row]) ** 2), len(values) - len(means)
        is_repeated = np.bincount(site_of_row) > 1
        has_noise = is_repeated[site_of_row] | (is_repeated.mean() > 1 / 2)
        noise_variance = has_noise * squares / chdtri(max(dof, 1), 0.05)
    weights = 1 / (noise_variance + JITTER)
    precision = np.bincount(site_of_row, weights)
    locations = points[order[is_first]][np.argsort(shuffled)]
    sites = Sites(locations, np.bincount(site_of_row, weights * values) / precision, 1 / precision)
    return sites, site_of_row, noise_variance


class NeighborIndex:
    """Finds the nearest of some points, in the distance |(x - u) metric|."""

    def __init__(self, points: np.ndarray, metric: np.ndarray | None = None) -> None:
        self._metric = np.eye(points.shape[1]) if metric is None else metric
        self._tree = KDTree(self._transform(points), balanced_tree=False)

    def find_nearest(self, targets: np.ndarray, count: int) -> np.ndarray:
        """Return indices (targets, count), nearest first, and -1 where points run out."""
        found = self._tree.query(self._transform(targets), range(1, count + 1))[1]
        return np.where(found < self._tree.n, found, -1)

    def _transform(self, points: np.ndarray) -> np.ndarray:
        return np.einsum("ni,ij->nj", points, self._metric)  # `@` would wake BLAS threads


def find_predecessors(points: np.ndarray, indices: np.ndarray, count: int) -> np.ndarray:
    """For each of the sorted `indices`, find the nearest among the first 90% or more of the points
    before it. One tree serves each block of indices, so the cost is near linear."""
    neighbors, start = np.full((len(indices), count), -1), 1
    while start < len(points):
        stop = math.ceil(1.1 * start)
        block = slice(*np.searchsorted(indices, [start, stop]))
        if len(targets := points[indices[block]]):
            neighbors[block] = NeighborIndex(points[:start]).find_nearest(targets, count)
        start = stop
    return neighbors
