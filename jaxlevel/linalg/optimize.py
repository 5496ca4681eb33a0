"""L-BFGS and Newton's method, for objectives that are expensive to evaluate and to compile."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.typing import ArrayLike

from jaxlevel.linalg.tensor import get_namespace


class Minimum(NamedTuple):
    x: Array
    value: Array
    evaluations: Array
    converged: Array


class _Search(NamedTuple):
    best: Minimum
    step: Array  # the next point to try, relative to the best one
    predicted_decrease: Array  # of that step, from the gradient
    memory: optax.OptState


def minimize(
    objective: Callable[[Array], Array],
    start: Array,
    *,
    tolerance: ArrayLike,
    max_step: float,
    max_evaluations: int,
) -> Minimum:
    """Run L-BFGS until the last decrease and the next predicted one are both under `tolerance`.

    The direction is Optax's, capped at `max_step` in each coordinate. A trial that gives NaN is a
    rejected step. Backtracking shares the main loop, so the objective is compiled once: with the
    line search of `optax.lbfgs`, `fit_smoothing` took 11% longer to compile (JAX 0.12.2).
    """
    lbfgs = optax.scale_by_lbfgs(memory_size=12)

    def advance(search: _Search, x: Array, value: Array, gradient: Array) -> _Search:
        ascent, memory = lbfgs.update(gradient, search.memory, x)
        # Negative curvature can turn the direction uphill, in which case the memory is reset.
        is_ascent = jnp.vdot(ascent, gradient) > 0
        ascent, memory = optax.tree.where(is_ascent, (ascent, memory), (gradient, lbfgs.init(x)))
        step = -ascent / jnp.maximum(1, jnp.max(jnp.abs(ascent)) / max_step)
        decrease = -jnp.vdot(step, gradient)
        converged = jnp.maximum(search.best.value - value, decrease) < tolerance
        return _Search(
            Minimum(x, value, search.best.evaluations, converged), step, decrease, memory
        )

    def backtrack(search: _Search, *_: Array) -> _Search:
        best = search.best._replace(converged=search.predicted_decrease < tolerance / 10)
        return _Search(best, search.step / 3, search.predicted_decrease / 3, search.memory)

    def try_step(search: _Search) -> _Search:
        x = search.best.x + search.step
        value, gradient = jax.value_and_grad(objective)(x)
        decreased = value <= search.best.value - 1e-4 * search.predicted_decrease
        search = search._replace(best=search.best._replace(evaluations=search.best.evaluations + 1))
        accept = decreased & jnp.isfinite(gradient).all()
        return jax.lax.cond(accept, advance, backtrack, search, x, value, gradient)

    def is_running(search: _Search) -> Array:
        return ~search.best.converged & (search.best.evaluations < max_evaluations)

    initial = Minimum(start, jnp.full((), jnp.inf, start.dtype), jnp.int32(0), jnp.bool_(False))
    first = _Search(initial, jnp.zeros_like(start), jnp.zeros((), start.dtype), lbfgs.init(start))
    best = jax.lax.while_loop(is_running, try_step, first).best
    return best._replace(converged=best.converged & jnp.isfinite(best.value))


class NewtonPoint[T](NamedTuple):
    """A quadratic expansion of the objective about `position`."""

    position: Array
    value: Array
    step: Array  # to the maximum of the quadratic
    predicted_gain: Array
    auxiliary: T


type _NewtonState[T] = tuple[NewtonPoint[T], Array, Array]  # the best, a step length, steps taken


def maximize[T](
    expand: Callable[..., NewtonPoint[T]], start: Array | np.ndarray, *, max_steps: int = 60
) -> NewtonPoint[T]:
    """Run Newton's method, halving any step that fails, until it predicts a gain under 0.001.

    If `expand` returns NumPy arrays, the loop runs on the host, so `expand` may stream over data.
    """

    def try_step(state: _NewtonState[T]) -> _NewtonState[T]:
        best, length, count = state
        trial = expand(best.position + length * best.step)
        improved = (trial.value > best.value) & xp.isfinite(trial.predicted_gain)
        select = functools.partial(xp.where, improved)
        return jax.tree.map(select, trial, best), select(1, length / 2), count + improved

    def is_running(state: _NewtonState[T]) -> Array:
        best, length, count = state
        return (best.predicted_gain > 1e-3) & (length > 2**-30) & (count < max_steps)

    first = expand(start)
    xp = get_namespace(first.value)
    state = first, xp.ones_like(first.value), xp.int32(0)
    if xp is jnp:
        return jax.lax.while_loop(is_running, try_step, state)[0]
    while is_running(state):
        state = try_step(state)
    return state[0]
