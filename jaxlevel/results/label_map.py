"""A map of above, below and undecided, independent of how its labels are computed."""

import abc
import functools

import numpy as np
from numpy.typing import ArrayLike

from jaxlevel.domains.domain import Domain
from jaxlevel.results import lattice

LABELS = {"above": 1, "below": -1, "undecided": 0}
_BISECTION_STEPS = 40


class LabelMap(abc.ABC):
    """A label for each point of a domain. A subclass supplies `domain` and `classify`."""

    @property
    @abc.abstractmethod
    def domain(self) -> Domain: ...

    @abc.abstractmethod
    def classify(self, points: ArrayLike) -> np.ndarray: ...

    @functools.cached_property
    def shares(self) -> dict[str, float]:
        """The fractions of the domain that are "above", "below" and "undecided".

        Any part that lacks data counts as undecided. `LevelSet.summary` reports it separately.
        """
        inside = lattice.evaluate_cells(self.domain, self.domain.contains)
        labels = lattice.evaluate_cells(self.domain, self.classify)[inside]
        return {name: float(np.mean(labels == label)) for name, label in LABELS.items()}


def find_undecided_intervals(label_map: LabelMap, x: np.ndarray) -> np.ndarray:
    """Return the ends (k, 2) of a 1-D map's undecided intervals that contain a sorted node `x`."""

    def is_undecided(points: np.ndarray) -> np.ndarray:
        return (label_map.classify(points) == 0) & label_map.domain.contains(points)

    undecided = is_undecided(x)
    (changes,) = np.nonzero(np.diff(undecided))
    left, right = x[changes], x[changes + 1]
    for _ in range(_BISECTION_STEPS):
        middle = (left + right) / 2
        matches_left = is_undecided(middle) == undecided[changes]
        left, right = np.where(matches_left, middle, left), np.where(matches_left, right, middle)
    ends = np.where(undecided[changes], left, right)
    return np.r_[x[:1][undecided[:1]], ends, x[-1:][undecided[-1:]]].reshape(-1, 2)
