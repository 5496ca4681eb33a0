"""The interface of a one-dimensional basis. A new one defines `cells` and `build_matrix`."""

import abc

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.linalg.tensor import get_namespace, matmul, prevent_constant_folding, sparse_matmul

MAX_DENSE_SIZE = 256  # up to this size, a dense product is faster than a sparse one or an FFT


def build_gauss_legendre_rule(breaks: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and weights of shape (intervals, count), for the intervals between `breaks`."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    half_widths = np.diff(breaks)[:, None] / 2
    return breaks[:-1, None] + half_widths * (nodes + 1), half_widths * weights


class Axis(abc.ABC):
    """`size` functions on [0, 1]. Subclasses are frozen dataclasses, and pytrees."""

    size: int

    @property
    @abc.abstractmethod
    def cells(self) -> int:
        """The number of intervals on whose scale the functions vary."""

    @abc.abstractmethod
    def build_matrix(self, x: Array, derivative: int = 0) -> Array:
        """All functions at all x, as a dense (n, size) matrix."""

    def require_derivative(self, order: int) -> None:  # noqa: B027
        """Raise an `InputError` if the functions have no derivative of this `order`."""

    @property
    def breaks(self) -> np.ndarray:
        """The edges of the cells, from 0 to 1."""
        return np.linspace(0, 1, self.cells + 1)

    @property
    def min_node_count(self) -> int:
        """A coarser grid would miss excursions between its nodes."""
        return 2 * self.cells + 1

    def get_default_node_count(self, nodes_per_cell: int, min_count: int) -> int:
        return max(nodes_per_cell * self.cells + 1, min_count)

    def get_nodes(self, count: int) -> np.ndarray:
        """`count` points from 0 to 1, with the same number in every cell."""
        breaks = self.breaks
        positions = np.linspace(0, self.cells, count, dtype=breaks.dtype)
        edges = np.arange(len(breaks), dtype=breaks.dtype)
        return get_namespace(breaks).interp(positions, edges, breaks)

    def build_quadrature(self, nodes_per_cell: int) -> tuple[np.ndarray, np.ndarray]:
        """The nodes and weights of the Gauss-Legendre rule, applied to each cell."""
        nodes, weights = build_gauss_legendre_rule(self.breaks, nodes_per_cell)
        return nodes.ravel(), weights.ravel()

    def apply(self, coefficients: Array, x: Array, derivative: int = 0) -> Array:
        """Values (n, batch) at x, for coefficients (size, batch)."""
        return matmul(self.build_matrix(x, derivative).astype(coefficients.dtype), coefficients)

    def apply_on_nodes(self, coefficients: Array, count: int, derivative: int = 0) -> Array:
        """`apply` at `get_nodes(count)`."""
        return self.apply(coefficients, prevent_constant_folding(self.get_nodes(count)), derivative)


class LocalAxis(Axis):
    """At any point, at most `width` consecutive functions are non-zero."""

    @property
    @abc.abstractmethod
    def width(self) -> int: ...

    @abc.abstractmethod
    def evaluate_local(self, x: Array, derivative: int = 0) -> tuple[Array, Array]:
        """For x of shape (n,): the index of the first of those functions, and `width` values."""

    @property
    def constant(self) -> np.ndarray:
        """The coefficients of the function that is one everywhere."""
        return np.ones(self.size)

    def build_matrix(self, x: Array, derivative: int = 0) -> Array:
        first, values = self.evaluate_local(x, derivative)
        offset = jnp.arange(self.size, dtype=first.dtype)[None, :] - first[:, None]
        is_inside = (offset >= 0) & (offset < self.width)
        return jnp.where(is_inside, jnp.take_along_axis(values, offset, axis=1, mode="clip"), 0)

    def apply(self, coefficients: Array, x: Array, derivative: int = 0) -> Array:
        if self.size <= MAX_DENSE_SIZE:
            return super().apply(coefficients, x, derivative)
        first, values = self.evaluate_local(x, derivative)
        columns = first[:, None] + jnp.arange(self.width, dtype=first.dtype)[None, :]
        return sparse_matmul(columns, values, coefficients)
