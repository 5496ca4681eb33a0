"""The tensor product of one basis per axis."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import cast

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from jaxlevel.bases.axis import Axis, LocalAxis
from jaxlevel.bases.bspline import BSpline
from jaxlevel.bases.slabs import Slabs
from jaxlevel.bases.trigonometric import Trigonometric
from jaxlevel.bases.wavelet import Wavelet
from jaxlevel.linalg.tensor import (
    apply_per_axis,
    contract_rows,
    kron_rows,
    map_per_axis,
    sparse_matmul,
)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TensorBasis:
    """Products of one function along each axis of [0, 1]^d, or a partial derivative of them.

    Coefficients have the shape `shape`, followed by any batch axes. Construct one with `of`.

    Attributes:
        axes: The one-dimensional basis of each axis.
        derivatives: The order of the partial derivative along each axis.
    """

    axes: tuple[Axis, ...]
    derivatives: tuple[int, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def of(cls, *axes: Axis) -> "TensorBasis":
        """Build the tensor product of one-dimensional bases.

        Args:
            *axes: One basis per dimension, such as `BSpline(10)`.

        Returns:
            The basis, with no derivative taken.
        """
        return cls(axes, (0,) * len(axes))

    @property
    def ndim(self) -> int:
        return len(self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def cells(self) -> tuple[int, ...]:
        return tuple(axis.cells for axis in self.axes)

    @property
    def is_local(self) -> bool:
        return all(isinstance(axis, LocalAxis) for axis in self.axes)

    @property
    def local_axes(self) -> tuple[LocalAxis, ...]:
        return cast(tuple[LocalAxis, ...], self.axes)

    @property
    def widths(self) -> tuple[int, ...]:
        return tuple(axis.width for axis in self.local_axes)

    @property
    def bandwidth(self) -> int:
        """The largest index difference along the first axis between two functions that overlap."""
        return self.widths[0] - 1

    @property
    def constant(self) -> np.ndarray:
        """The coefficients of the function that is one everywhere."""
        return functools.reduce(np.multiply.outer, [axis.constant for axis in self.local_axes])

    def derivative(self, orders: Sequence[int]) -> "TensorBasis":
        """Differentiate the basis.

        Args:
            orders: The order of the derivative along each axis.

        Returns:
            The basis that maps the same coefficients to that partial derivative.

        Raises:
            InputError: If the functions of an axis are not smooth enough.
        """
        total = tuple(old + new for old, new in zip(self.derivatives, orders, strict=True))
        for axis, order in zip(self.axes, total, strict=True):
            axis.require_derivative(order)
        return TensorBasis(self.axes, total)

    # At points

    def evaluate_local(self, points: Array) -> tuple[Array, Array]:
        """The flat indices and the values of the functions that are non-zero at each point."""
        chex.assert_shape(points, (None, self.ndim))
        per_axis = zip(self.local_axes, points.T, self.derivatives, strict=True)
        windows = [axis.evaluate_local(x, order) for axis, x, order in per_axis]
        first_indices, factors = zip(*windows, strict=True)
        corner = jnp.ravel_multi_index(first_indices, self.shape, mode="clip").astype(jnp.int32)
        window = np.indices(self.widths).reshape(self.ndim, -1)
        offsets = np.asarray(np.ravel_multi_index(tuple(window), self.shape), np.int32)
        return corner[:, None] + offsets[None, :], kron_rows(factors)

    def evaluate(self, coefficients: Array, points: Array) -> Array:
        """Evaluate a series at points.

        Args:
            coefficients: An array of shape (*shape, *batch).
            points: Points of shape (n, d) in the unit cube.

        Returns:
            Values of shape (n, *batch).
        """
        if not self.is_local:
            return contract_rows(self.build_matrices(list(points.T)), coefficients)
        index, values = self.evaluate_local(points)
        flat = coefficients.reshape(self.size, -1)
        if coefficients.ndim == self.ndim:
            return jnp.sum(values * flat[index, 0], axis=1)
        return sparse_matmul(index, values, flat).reshape(-1, *coefficients.shape[self.ndim :])

    def build_design(self, points: Array) -> Array:
        """Build the dense design matrix of a small, fixed set of points.

        Args:
            points: Points of shape (n, d) in the unit cube.

        Returns:
            The value of every function at every point, of shape (n, size).
        """
        return kron_rows(self.build_matrices(list(points.T)))

    def find_cells(self, points: np.ndarray) -> tuple[np.ndarray, ...]:
        """On the host, the index of each point's cell along each axis."""
        columns = zip(self.axes, points.T, strict=True)
        return tuple(np.searchsorted(axis.breaks[1:-1], x, side="right") for axis, x in columns)

    # On grids

    def grid(self, shape: Sequence[int]) -> list[np.ndarray]:
        """The axes of a grid of this shape, spaced like the cells."""
        return [axis.get_nodes(count) for axis, count in zip(self.axes, shape, strict=True)]

    def build_matrices(self, grid: Sequence[ArrayLike]) -> list[Array]:
        """For each axis of a grid, the dense matrix of that axis's functions at its nodes."""
        per_axis = zip(self.axes, grid, self.derivatives, strict=True)
        return [axis.build_matrix(jnp.asarray(x), order) for axis, x, order in per_axis]

    def evaluate_grid(self, coefficients: Array, grid: Sequence[ArrayLike]) -> Array:
        """Evaluate a series on a rectilinear grid.

        Args:
            coefficients: An array of shape (*shape, *batch).
            grid: The coordinates of the nodes along each axis, in [0, 1].

        Returns:
            Values of shape (*node_counts, *batch).
        """
        per_axis = zip(self.axes, map(jnp.asarray, grid), self.derivatives, strict=True)
        maps = [functools.partial(axis.apply, x=x, derivative=r) for axis, x, r in per_axis]
        return map_per_axis(maps, coefficients)

    def evaluate_nodes(self, coefficients: Array, shape: Sequence[int]) -> Array:
        """Values on `grid(shape)`, by the FFT where the basis allows."""
        maps = [
            functools.partial(axis.apply_on_nodes, count=count, derivative=order)
            for axis, count, order in zip(self.axes, shape, self.derivatives, strict=True)
        ]
        return map_per_axis(maps, coefficients)

    def build_slabs(self, coefficients: Array, grid: Sequence[Array]) -> Slabs:
        """For a local basis: evaluate a batch of series along every axis but the first."""
        values = apply_per_axis([None, *self.build_matrices(grid)[1:]], coefficients)
        first, factors = self.local_axes[0].evaluate_local(grid[0], self.derivatives[0])
        return Slabs(values, first, factors.astype(values.dtype))

    # For a basis whose axes are all of one family

    @property
    def sinusoids(self) -> tuple[Trigonometric, ...]:
        return cast(tuple[Trigonometric, ...], self.axes)

    @property
    def wavelets(self) -> tuple[Wavelet, ...]:
        return cast(tuple[Wavelet, ...], self.axes)

    @property
    def splines(self) -> tuple[BSpline, ...]:
        return cast(tuple[BSpline, ...], self.axes)

    @property
    def degrees(self) -> np.ndarray:
        return np.array(self.widths) - 1 - self.derivatives

    def get_polynomials(self) -> list[np.ndarray]:
        """Each axis's table of polynomials: see `BSpline.get_polynomials`."""
        return list(map(BSpline.get_polynomials, self.splines, self.derivatives))
