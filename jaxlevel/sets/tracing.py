"""Moving points onto a level set of any differentiable function, in any dimension.

Every kernel takes a function of one point (d,), (n, d) starting points and a box, and can be
vmapped over the function's parameters, such as posterior draws. Parameters bound with
`jax.tree_util.Partial` are traced, so new values cause no recompilation.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jax.typing import ArrayLike

type ScalarFunction = Callable[[Array], Array]

_MAX_SLICE_PROPOSALS = 60


class TraceResult(NamedTuple):
    points: Array
    converged: Array  # False for a point filtered out, or stopped at an extremum or boundary


def _jit_over_function(kernel: Callable[..., TraceResult]) -> Callable[..., TraceResult]:
    compiled = jax.jit(kernel)

    @functools.wraps(kernel)
    def call(function: ScalarFunction, *args: object, **kwargs: object) -> TraceResult:
        pytree = function if isinstance(function, Partial) else Partial(function)
        return compiled(pytree, *args, **kwargs)

    return call


@_jit_over_function
def project(
    function: ScalarFunction,
    starts: Array,
    level: ArrayLike,
    lower: ArrayLike = 0.0,
    upper: ArrayLike = 1.0,
) -> TraceResult:
    """Project points onto a level set, to rounding error, by Newton's method along the gradient.

    The points are differentiable in the level and in the function's parameters, by the implicit
    function theorem: each moves along the gradient, within any face of the box that it lies on,
    just enough to stay on the level.

    Args:
        function: A differentiable function from one point (d,) to a scalar.
        starts: Starting points of shape (n, d). They are clipped to the box.
        level: The value of `function` to reach.
        lower: The lower corner of the box: a scalar, (d,), or (n, d) for one box per point.
        upper: The upper corner, likewise.

    Returns:
        The `points` (n, d), and whether each `converged` (n,).
    """
    eps = jnp.finfo(starts.dtype).eps

    def project_point(start: Array, lower: Array, upper: Array) -> TraceResult:
        result = _descend(function, level, None, 16 * eps, eps**0.7, 60, start, lower, upper)
        x, converged = jax.lax.stop_gradient(result)
        gap, gradient = jax.value_and_grad(lambda x: function(x) - level)(x)
        normal = jax.lax.stop_gradient(jnp.where((lower < x) & (x < upper), gradient, 0))
        step = jnp.nan_to_num(normal / jnp.vdot(normal, normal), posinf=0, neginf=0)
        correction = step * (gap - jax.lax.stop_gradient(gap))  # zero, but not its derivative
        return TraceResult(x - jnp.where(converged, correction, 0), converged)

    return jax.vmap(project_point)(*_clip_to_box(starts, lower, upper))


@_jit_over_function
def fixed_point(
    function: ScalarFunction,
    starts: Array,
    level: ArrayLike,
    lower: ArrayLike = 0.0,
    upper: ArrayLike = 1.0,
    *,
    tau: ArrayLike = -jnp.inf,
    step: ArrayLike | None = None,
    tolerance: ArrayLike = 1e-5,
    max_steps: ArrayLike = 500,
) -> TraceResult:
    """Iterate x <- x - a (f(x) - level) grad f(x): Algorithm 1 of Li and Ghosal.

    Args:
        function: A differentiable function from one point (d,) to a scalar.
        starts: Starting points of shape (n, d). They are clipped to the box.
        level: The value of `function` to reach.
        lower: The lower corner of the box: a scalar, (d,), or (n, d) for one box per point.
        upper: The upper corner, likewise.
        tau: Starts with f <= tau are returned unmoved, as not converged.
        step: The factor a, in units of 1 / |grad f|^2; by default 1 / (2 |grad f(x)|^2) at each
            point. A step that does not reduce |f - level| is shortened.
        tolerance: The distance from the level set at which to stop, as a fraction of the box.
        max_steps: The maximum number of iterations.

    Returns:
        The `points` (n, d), and whether each `converged` (n,).
    """
    step_size = (lambda squared_slope: 0.5 / squared_slope) if step is None else (lambda _: step)
    solve = functools.partial(_descend, function, level, step_size, tolerance, tolerance, max_steps)
    starts, lower, upper = _clip_to_box(starts, lower, upper)
    result = jax.vmap(solve)(starts, lower, upper)
    return _filter_starts(result, starts, jax.vmap(function)(starts) > tau)


@_jit_over_function
def slice_sample(
    function: ScalarFunction,
    starts: Array,
    level: ArrayLike,
    lower: ArrayLike = 0.0,
    upper: ArrayLike = 1.0,
    *,
    key: Array,
    tau: ArrayLike = -jnp.inf,
    temperature: ArrayLike | None = None,
    steps: ArrayLike = 60,
) -> TraceResult:
    """Slice sample from the density exp(-(f - level)^2 / a): Algorithm 2 of Li and Ghosal.

    Args:
        function: A differentiable function from one point (d,) to a scalar.
        starts: Starting points of shape (n, d). They are clipped to the box.
        level: The value of `function` to reach.
        lower: The lower corner of the box: a scalar, (d,), or (n, d) for one box per point.
        upper: The upper corner, likewise.
        key: PRNG key.
        tau: Starts with f <= tau are returned unmoved, as not converged.
        temperature: The scale a, in units of f^2; by default (1e-3 of f's range over the starts)^2.
            Each chain anneals to it from its initial (f - level)^2 over the first half of `steps`.
        steps: The length of each chain.

    Returns:
        The final `points` (n, d), and whether each `converged` (n,) to |f - level| <= 4 sqrt(a).
    """
    starts, lower, upper = _clip_to_box(starts, lower, upper)
    values = jax.vmap(function)(starts)
    temperature = (1e-3 * jnp.ptp(values)) ** 2 if temperature is None else jnp.asarray(temperature)

    def compute_energy(x: Array) -> Array:
        return (function(x) - level) ** 2

    def run_chain(key: Array, start: Array, lower: Array, upper: Array) -> TraceResult:
        initial_temperature = jnp.maximum(compute_energy(start), temperature)

        def take_step(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            exponent = (1 - 2 * index.astype(start.dtype) / steps).clip(0)
            annealed = temperature * (initial_temperature / temperature) ** exponent
            step_key = jax.random.fold_in(key, index)
            return _take_slice_step(step_key, compute_energy, annealed, *state, lower, upper)

        initial = start, compute_energy(start)
        x, energy = jax.lax.fori_loop(jnp.int32(0), jnp.int32(steps), take_step, initial)
        return TraceResult(x, energy <= 16 * temperature)

    result = jax.vmap(run_chain)(jax.random.split(key, len(starts)), starts, lower, upper)
    return _filter_starts(result, starts, values > tau)


def _take_slice_step(
    key: Array,
    compute_energy: ScalarFunction,
    temperature: Array,
    x: Array,
    energy: Array,
    lower: Array,
    upper: Array,
) -> tuple[Array, Array]:
    """One update of Neal's hyperrectangle sampler: propose in a box, and shrink it on rejection."""
    height_key, box_key, proposal_key = jax.random.split(key, 3)
    max_energy = energy + temperature * jax.random.exponential(height_key, dtype=x.dtype)
    width = (upper - lower) / 5
    corner = x - width * jax.random.uniform(box_key, x.shape, x.dtype)

    def propose_point(state: tuple) -> tuple:
        low, high, _, _, count = state
        step_key = jax.random.fold_in(proposal_key, count)
        proposal = jax.random.uniform(step_key, x.shape, x.dtype, low, high)
        low, high = jnp.where(proposal < x, proposal, low), jnp.where(proposal < x, high, proposal)
        return low, high, proposal, compute_energy(proposal), count + 1

    def should_continue(state: tuple) -> Array:
        *_, proposal_energy, count = state
        return ~(proposal_energy <= max_energy) & (count < _MAX_SLICE_PROPOSALS)

    box = jnp.maximum(corner, lower), jnp.minimum(corner + width, upper)
    initial = (*box, x, jnp.full_like(energy, jnp.inf), 0)
    *_, proposal, proposal_energy, _ = jax.lax.while_loop(should_continue, propose_point, initial)
    is_accepted = proposal_energy <= max_energy
    return jnp.where(is_accepted, proposal, x), jnp.where(is_accepted, proposal_energy, energy)


class _DescentState(NamedTuple):
    x: Array
    gap: Array
    gradient: Array
    damping: Array


def _descend(
    function: ScalarFunction,
    level: ArrayLike,
    step_size: Callable[[Array], ArrayLike] | None,
    stop_tolerance: ArrayLike,
    tolerance: ArrayLike,
    max_steps: ArrayLike,
    start: Array,
    lower: Array,
    upper: Array,
) -> TraceResult:
    """Damped steps -a * gap * gradient, with a = step_size(|gradient|^2), or Newton's if None."""
    span = upper - lower
    compute_gap_and_gradient = jax.value_and_grad(lambda x: function(x) - level)

    def is_within(state: _DescentState, fraction: ArrayLike) -> Array:
        eps = jnp.finfo(start.dtype).eps
        rounding = 4 * eps * (jnp.abs(level) + jnp.vdot(jnp.abs(state.gradient), jnp.abs(state.x)))
        return jnp.abs(state.gap) <= rounding + fraction * jnp.vdot(jnp.abs(state.gradient), span)

    def take_step(carry: tuple[_DescentState, Array]) -> tuple[_DescentState, Array]:
        state, count = carry
        is_blocked = jnp.where(state.gap * state.gradient > 0, state.x <= lower, state.x >= upper)
        direction = jnp.where(is_blocked, 0, state.gradient)
        squared_slope = jnp.vdot(direction, direction)
        factor = 1 / squared_slope if step_size is None else step_size(squared_slope)
        update = -state.gap * direction * factor
        # Short steps keep a point near its start, so that no component loses all its points.
        update /= jnp.maximum(1, 8 * jnp.nanmax(jnp.abs(update) / span))
        x = jnp.clip(state.x + state.damping * update, lower, upper)
        accepted = _DescentState(x, *compute_gap_and_gradient(x), jnp.minimum(2 * state.damping, 1))
        is_better = jnp.abs(accepted.gap) < jnp.abs(state.gap)
        rejected = state._replace(damping=state.damping / 4)
        return jax.tree.map(functools.partial(jnp.where, is_better), accepted, rejected), count + 1

    def should_continue(carry: tuple[_DescentState, Array]) -> Array:
        state, count = carry
        return ~is_within(state, stop_tolerance) & (state.damping > 1e-4) & (count < max_steps)

    initial = _DescentState(start, *compute_gap_and_gradient(start), jnp.ones((), start.dtype))
    final, _ = jax.lax.while_loop(should_continue, take_step, (initial, jnp.int32(0)))
    return TraceResult(final.x, is_within(final, tolerance))


def _clip_to_box(starts: Array, lower: ArrayLike, upper: ArrayLike) -> tuple[Array, Array, Array]:
    low = jnp.broadcast_to(jnp.asarray(lower, starts.dtype), starts.shape)
    high = jnp.broadcast_to(jnp.asarray(upper, starts.dtype), starts.shape)
    return jnp.clip(starts, low, high), low, high


def _filter_starts(result: TraceResult, starts: Array, keep: Array) -> TraceResult:
    return TraceResult(jnp.where(keep[:, None], result.points, starts), keep & result.converged)
