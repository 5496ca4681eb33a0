"""The interface through which bands, regions and geometry access a posterior."""

from collections.abc import Callable, Sequence
from typing import Protocol

from jax import Array
from jax.typing import ArrayLike, DTypeLike

from jaxlevel.bases import TensorBasis

type Elementwise = Callable[[Array], Array]


class RandomFunction(Protocol):
    """A pytree for f(x) = b(x) . theta on the unit cube, with random coefficients theta."""

    @property
    def basis(self) -> TensorBasis:
        """The basis b."""

    @property
    def coefficients(self) -> Array:
        """The mean of theta."""

    @property
    def tail_bound(self) -> Array | None:
        """A number of standard deviations that no draw exceeds, for any practical purpose.

        If given, a draw is evaluated only near the level. If None, it is evaluated everywhere.
        """

    @property
    def stored_draw_count(self) -> int | None:
        """The number of distinct draws, or None if it is unlimited."""

    @property
    def elements_per_point(self) -> int:
        """The array elements that `sd` uses per point, which determines the chunk size."""

    def mean(self, points: Array) -> Array:
        """Compute the pointwise mean of f.

        Args:
            points: Points of shape (n, d) in the unit cube.

        Returns:
            Means of shape (n,).
        """

    def sd(self, points: Array) -> Array:
        """Compute the pointwise standard deviation of f.

        Args:
            points: Points of shape (n, d) in the unit cube.

        Returns:
            Standard deviations of shape (n,).
        """

    def evaluate_sd_grid(self, grid: Sequence[Array]) -> Array:
        """Compute the standard deviation of f on a rectilinear grid.

        Args:
            grid: The coordinates of the nodes along each axis, in [0, 1].

        Returns:
            Standard deviations, with one axis per axis of `grid`.
        """

    def compute_expectation(self, statistic: Elementwise, points: Array) -> Array:
        """Compute the pointwise expectation of a function of f(x).

        Args:
            statistic: A smooth elementwise function. It receives arrays of shape (n, values).
            points: Points of shape (n, d) in the unit cube.

        Returns:
            Expectations of shape (n,).
        """

    def compute_exceedance(self, level: ArrayLike, points: Array) -> Array:
        """Compute the pointwise probability that f is at or above a level.

        Args:
            level: The level.
            points: Points of shape (n, d) in the unit cube.

        Returns:
            Probabilities of shape (n,).
        """

    def deviations(self, key: Array, indices: Array, dtype: DTypeLike) -> Array:
        """Draw theta minus its mean.

        Args:
            key: PRNG key.
            indices: Integer indices of the draws. A draw depends only on `key` and its index, so
                any draw can be reproduced.
            dtype: The floating-point type of the result.

        Returns:
            Deviations of shape (*basis.shape, len(indices)).
        """

    def derivative(self, orders: Sequence[int]) -> "RandomFunction":
        """Differentiate f.

        Args:
            orders: The order of the derivative along each axis.

        Returns:
            The posterior of that partial derivative.

        Raises:
            InputError: If the basis is not smooth enough.
        """
