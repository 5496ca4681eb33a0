"""Observations on the unit cube, as models and solvers take them."""

from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from jaxlevel.parallel.chunks import iterate_padded_chunks


class Data(NamedTuple):
    """Rows whose linear predictor is offset + f(x), as NumPy or JAX arrays."""

    x: Any  # (n, d)
    y: Any
    size: Any  # each row's weight, trials or exposure; zero for padding
    offset: Any = None

    @classmethod
    def from_unweighted(cls, x: np.ndarray, y: np.ndarray) -> Self:
        return cls(x, y, np.broadcast_to(1.0, len(y)))

    def reweight(self, factors: np.ndarray | None) -> Self:
        return self if factors is None else self._replace(size=self.size * factors)

    def add_offset(self, offset: np.ndarray) -> Self:
        return self._replace(offset=offset if self.offset is None else self.offset + offset)

    def subtract_offset(self) -> Self:
        """Move the offset into y, which is equivalent under additive noise."""
        return self if self.offset is None else self._replace(y=self.y - self.offset, offset=None)

    def select_rows(self, rows: slice) -> Self:
        return jax.tree.map(lambda column: column[rows], self)

    def iterate_chunks(self, row_count: int) -> Iterator["Data"]:
        return map(Data._make, iterate_padded_chunks(row_count, *self))


class Image(NamedTuple):
    """Values on an even grid. A cell that is not `observed` holds any finite value."""

    values: Any
    observed: Any = None  # a boolean array, or None if every cell is
