"""B-splines on [0, 1], stored as one small table of polynomials per knot cell."""

import dataclasses
import functools
import numbers
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxlevel.bases.axis import LocalAxis
from jaxlevel.errors import InputError
from jaxlevel.linalg.tensor import get_namespace

MAX_ORDER = 8


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, init=False, eq=False)
class BSpline(LocalAxis):
    """Clamped B-splines along one axis. Give either `size` or `knots`.

    Args:
        size: The number of splines, at least `order`. Without `knots`, these are evenly spaced.
        order: The polynomial degree plus one, from 2 to 8.
        knots: Strictly increasing interior knots. `jaxlevel.regression` reads them in the units of
            the input, and kernels on [0, 1]. They are pytree leaves, so new values cause no
            recompilation.

    Raises:
        InputError: If `order` or `size` is out of range, `knots` are not finite and strictly
            increasing, or `size` is not `len(knots) + order`.
    """

    size: int
    order: int
    knots: np.ndarray | None

    def __init__(
        self, size: int | None = None, order: int = 4, knots: ArrayLike | None = None
    ) -> None:
        if not isinstance(order, numbers.Integral) or not 2 <= order <= MAX_ORDER:
            raise InputError(f"A spline's order must be an integer in 2..{MAX_ORDER}, not {order}.")
        if knots is not None:
            knots = np.array(knots, float)
            if knots.ndim != 1 or not np.all(np.diff(knots) > 0) or not np.all(np.isfinite(knots)):
                raise InputError("The knots must be a list of finite, strictly increasing numbers.")
            if size not in (None, len(knots) + order):
                raise InputError(
                    f"{len(knots)} interior knots of order {order} make {len(knots) + order} "
                    f"splines, not {size}; leave the size out."
                )
            size = len(knots) + order
        if not isinstance(size, numbers.Integral) or size < order:
            raise InputError(f"The size must be an integer of at least {order}, not {size}.")
        vars(self).update(size=int(size), order=int(order), knots=knots)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def tree_flatten(self) -> tuple[tuple, tuple[int, int]]:
        leaves = () if self.knots is None else (self.knots, self._table)
        # JAX (0.10 to 0.12) caches the dtype of a closed-over NumPy array by its identity, and
        # fails to lower it under another `enable_x64` setting. Each view is a new object.
        views = tuple(leaf.view() if isinstance(leaf, np.ndarray) else leaf for leaf in leaves)
        return views, (self.size, self.order)

    @classmethod
    def tree_unflatten(cls, static: tuple[int, int], leaves: tuple) -> Self:
        spline = cls(*static)
        vars(spline).update(zip(("knots", "_table"), leaves, strict=False))
        return spline

    @property
    def _key(self) -> tuple:
        knots = None if self.knots is None else np.asarray(self.knots, float).tobytes()
        return self.size, self.order, knots

    @functools.cached_property
    def _table(self) -> np.ndarray:
        return _build_polynomial_table(self)

    @property
    def cells(self) -> int:
        return self.size - self.order + 1

    @property
    def breaks(self) -> np.ndarray:
        if self.knots is None:
            return super().breaks
        return get_namespace(self.knots).pad(self.knots, 1, constant_values=(0, 1))

    @property
    def width(self) -> int:
        return self.order

    @property
    def knot_vector(self) -> np.ndarray:
        return get_namespace(breaks := self.breaks).pad(breaks, self.order - 1, mode="edge")

    @property
    def greville_points(self) -> np.ndarray:
        """One point per spline, at which interpolation is well conditioned."""
        return self.knot_vector[np.add.outer(range(self.size), range(1, self.order))].mean(axis=1)

    def locate(self, x: Array) -> tuple[Array, Array]:
        """The cell of each x, and its position there from -1 to 1. End cells extend outwards."""
        if self.knots is None:
            position = x * self.cells
            cell = jnp.clip(position.astype(jnp.int32), 0, self.cells - 1)
            return cell, 2 * (position - cell.astype(x.dtype)) - 1
        breaks = jnp.asarray(self.breaks, x.dtype)
        cell = jnp.searchsorted(breaks[1:-1], x, side="right").astype(jnp.int32)
        return cell, 2 * (x - breaks[cell]) / (breaks[cell + 1] - breaks[cell]) - 1

    def evaluate_local(self, x: Array, derivative: int = 0) -> tuple[Array, Array]:
        cell, position = self.locate(x)
        table = jnp.asarray(self.get_polynomials(derivative), x.dtype)
        values = table[cell, -1]
        for power in reversed(range(table.shape[1] - 1)):
            values = values * position[:, None] + table[cell, power]
        return cell, values

    def require_derivative(self, order: int) -> None:
        if order > self.order - 2:
            raise InputError(
                f"Splines of order {self.order} have no continuous derivative of order {order}; "
                f"fit with basis=BSpline(size, order={order + 2}) or higher."
            )

    def get_polynomials(self, derivative: int = 0) -> np.ndarray:
        """[cell, power, k]: spline cell + k as a polynomial in the position within the cell."""
        table, breaks = self._table, self.breaks
        for _ in range(derivative):
            powers = np.arange(1, table.shape[1], dtype=table.dtype)[None, :, None]
            table = table[:, 1:] * powers * (2 / (breaks[1:] - breaks[:-1]))[:, None, None]
        return table

    def build_differences(self, derivative: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A derivative of a spline is a spline of lower order. Returns the matrix that gives its
        coefficients, and the center and the integral of the lower-order spline of each."""
        xp = get_namespace(knots := self.knot_vector)
        matrix, span = xp.eye(self.size, dtype=knots.dtype), self.order - derivative
        for order in range(self.order - 1, span - 1, -1):
            knots = knots[1:-1]
            matrix = xp.diff(matrix, axis=0) * (order / (knots[order:] - knots[:-order]))[:, None]
        supports = knots[np.add.outer(range(len(matrix)), range(span + 1))]
        return matrix, supports.mean(axis=1), (supports[:, -1] - supports[:, 0]) / span


@functools.lru_cache(maxsize=128)
def _build_polynomial_table(spline: BSpline) -> np.ndarray:
    """The Cox-de Boor recursion, run on polynomial coefficients and for all cells at once."""
    knots, order = spline.knot_vector, spline.order
    center = ((spline.breaks[1:] + spline.breaks[:-1]) / 2)[:, None, None]
    half_width = np.diff(spline.breaks)[:, None, None] / 2
    table = np.zeros((spline.cells, order, 1))
    table[:, 0] = 1
    for degree in range(1, order):
        index = np.arange(spline.cells)[:, None, None] + np.arange(order - degree, order)
        start, end = knots[index], knots[index + degree]
        rising = ((center - start) * table + half_width * np.roll(table, 1, axis=1)) / (end - start)
        zero = np.zeros((spline.cells, order, 1))
        table = np.concatenate([table - rising, zero], 2) + np.concatenate([zero, rising], 2)
    return table


@jax.tree_util.register_pytree_node_class
class LinearSpline(BSpline):
    """Linear interpolation between values at the breaks, which are also the default grid."""

    @property
    def min_node_count(self) -> int:
        return self.size

    def get_default_node_count(self, nodes_per_cell: int, min_count: int) -> int:
        return -(-(min_count - 1) // self.cells) * self.cells + 1

    def require_derivative(self, order: int) -> None:
        if order:
            raise InputError(
                "Draws on a grid are interpolated linearly and have no continuous derivative; "
                "pass draws of the derivative itself."
            )

    def apply_on_nodes(self, coefficients: Array, count: int, derivative: int = 0) -> Array:
        if count == self.size:
            return coefficients
        return super().apply_on_nodes(coefficients, count, derivative)
