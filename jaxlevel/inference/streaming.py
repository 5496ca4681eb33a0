"""All that a Gaussian regression keeps of rows that it reads once."""

from typing import NamedTuple, Self

import jax
import numpy as np

from jaxlevel.bases import TensorBasis
from jaxlevel.inference.statistics import Moments, accumulate_moments
from jaxlevel.models.data import Data

MAX_SAMPLE_ROWS = 20_000  # for plots, and for what a fit must estimate from single rows


class Summary(NamedTuple):
    """Summaries merge, in any order, to that of all their rows."""

    moments: Moments  # of y - origin
    origin: float  # near the responses, so that sums of their squares keep their digits
    sample: np.ndarray  # (k, d + 2): a random key, x and y, for the rows with the lowest keys

    @classmethod
    def from_rows(cls, basis: TensorBasis, x: np.ndarray, y: np.ndarray) -> Self:
        origin = float(y.mean())
        rng = np.random.default_rng(np.array([origin, x[0, 0], x[-1, -1]]).view(np.uint64))
        moments = accumulate_moments(basis, Data.from_unweighted(x, y - origin))
        return cls(moments, origin, _select_lowest(rng.random(len(y)), *x.T, y))

    @property
    def row_count(self) -> int:
        return round(float(self.moments.rows.sum()))

    def merge(self, basis: TensorBasis, other: "Summary") -> "Summary":
        moments = jax.tree.map(np.add, self.moments, other.rescale(basis, self.origin, 1.0))
        return Summary(moments, self.origin, _select_lowest(*np.r_[self.sample, other.sample].T))

    def compute_mean_and_sd(self) -> tuple[float, float]:
        shift = float(self.moments.response[..., 0].sum()) / self.row_count
        variance = float(self.moments.squares.sum()) / self.row_count - shift**2
        return self.origin + shift, max(variance, 0) ** 0.5

    def rescale(self, basis: TensorBasis, offset: float, scale: float) -> Moments:
        """Return the moments of (y - offset) / scale."""
        rows, design, response, squares = self.moments
        powers = design.reshape(*basis.cells, *(2 * basis.degrees + 1))
        ones = powers[(..., *map(slice, basis.degrees + 1))].reshape(response.shape)
        shift = offset - self.origin
        squares = squares - shift * (2 * response[..., 0] - shift * ones[..., 0])
        return Moments(rows, design, (response - shift * ones) / scale, squares / scale**2)


def _select_lowest(keys: np.ndarray, *columns: np.ndarray) -> np.ndarray:
    indices = np.argpartition(keys, min(MAX_SAMPLE_ROWS, len(keys)) - 1)[:MAX_SAMPLE_ROWS]
    indices = indices[np.argsort(keys[indices])]
    return np.column_stack([column[indices] for column in (keys, *columns)])
