"""Critical values and labels (above, below, undecided) for the three kinds of credible region."""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import ndtri
from jax.sharding import Mesh
from jax.typing import ArrayLike

from jaxlevel.posterior import RandomFunction, RoughFunction
from jaxlevel.sets import crossings, grids, node_search, supnorm
from jaxlevel.sets.monte_carlo import (
    Quantile,
    correct_in_sample_bias,
    estimate_quantile,
    get_quantile_ranks,
)

Method = Literal["local", "studentized", "supnorm"]


@functools.partial(jax.jit, static_argnames=("method", "draws", "grid", "side", "mesh"))
def critical_value(
    key: Array,
    function: RandomFunction,
    levels: ArrayLike,
    credibility: ArrayLike = 0.95,
    where: Array | None = None,
    *,
    method: Method = "local",
    draws: int = 2000,
    grid: grids.Shape | None = None,
    side: int = 0,
    mesh: Mesh | None = None,
) -> Quantile:
    """Estimate the |score| beyond which all labels, at all `levels`, are jointly correct.

    Args:
        key: PRNG key for the draws.
        function: The posterior of f.
        levels: One level, or an array of levels. Only "local" depends on them.
        credibility: The posterior probability that all labels are correct, in (0, 1).
        where: Boolean mask of shape `grid`, True at the nodes to include; by default all.
        method: "local" bounds |mean - level| / sd where a draw is on the wrong side of the level,
            "studentized" bounds |f - mean| / sd everywhere, and "supnorm" bounds |f - mean|.
        draws: The number of posterior draws.
        grid: The number of grid nodes along each axis; by default a few per cell of the basis.
        side: For "local", +1 controls only the "above" labels, -1 only "below", and 0 both.
        mesh: A one-dimensional mesh whose axis is named "work", over which to shard the draws.

    Returns:
        The critical `value` and its Monte Carlo standard `error`. The value is NaN if the
        posterior's factorization failed.
    """
    grid = grid or grids.get_default_shape(function.basis)
    options = {"draws": draws, "grid": grid, "where": where, "mesh": mesh}
    if method != "local":
        studentized = method == "studentized"
        return supnorm.radius(key, function, credibility, studentized=studentized, **options)
    largest = draws - get_quantile_ranks(draws, credibility)[0]
    options |= {"side": side, "largest": largest}
    search = node_search if isinstance(function, RoughFunction) else crossings

    def add_level(maxima: Array, level: Array) -> tuple[Array, None]:
        # The elementwise maximum propagates NaN. In JAX 0.11 a `max` reduction on a CPU may not.
        excursions = search.compute_excursions(key, function, level, **options)
        return jnp.maximum(maxima, excursions.astype(maxima.dtype)), None

    zeros = jnp.zeros(draws, function.coefficients.dtype)
    excursions, _ = jax.lax.scan(add_level, zeros, jnp.ravel(jnp.asarray(levels)))
    return estimate_local_quantile(excursions, credibility, side, function.stored_draw_count)


def estimate_local_quantile(
    excursions: Array, credibility: ArrayLike, side: int, stored_draw_count: int | None
) -> Quantile:
    """The critical value of "local", from each draw's largest |z| on the wrong side."""
    quantile = estimate_quantile(excursions, credibility)
    value, error = correct_in_sample_bias(quantile, stored_draw_count)
    # Without this lower bound the value is zero when no draw crosses, and rho has no effect.
    pointwise = ndtri(credibility if side else (1 + credibility) / 2).astype(value.dtype)
    return Quantile(jnp.maximum(value, pointwise), error)


@functools.partial(jax.jit, static_argnames="method")
def compute_score(
    function: RandomFunction, level: ArrayLike, points: Array, *, method: Method
) -> Array:
    """The signed distance of the mean from the level, in the units of the critical value."""
    gap = function.mean(points) - level
    return gap if method == "supnorm" else gap / function.sd(points)


@functools.partial(jax.jit, static_argnames="method")
def classify(
    function: RandomFunction,
    level: ArrayLike,
    points: Array,
    threshold: ArrayLike,
    *,
    method: Method = "local",
) -> Array:
    """Label points as above the level, below it or undecided.

    Args:
        function: The posterior of f.
        level: The level.
        points: Points of shape (n, d) in the unit cube.
        threshold: The critical value, times any inflation rho.
        method: The method that gave the critical value.

    Returns:
        Integers of shape (n,): +1 above, -1 below, and 0 where undecided or NaN.
    """
    return to_labels(compute_score(function, level, points, method=method) / threshold)


def to_labels[T: (Array, np.ndarray)](margin: T) -> T:
    """Convert scores, divided by their threshold, to labels. NaN is undecided."""
    return (margin > 1).astype(int) - (margin < -1).astype(int)
