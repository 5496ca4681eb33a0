"""NumPyro's NUTS on a target that has been whitened, so that only the step size needs tuning.

The trees are NumPyro's, but its `NUTS` kernel cannot take another integrator. Ours is that of split
Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal, 2014): with leapfrog steps, sampling the
density of a million points takes over twice as long.
"""

from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy

from jaxlevel.inference.chains import BLOCK_LENGTH, CHAIN_COUNT, Convergence, run_chains

_WARMUP = 75
_MAX_TREE_DEPTH = 8
_MAX_STEP_SIZE = np.pi / 4  # two make a quarter turn, which decorrelates a normal target


class Target(Protocol):
    """A pytree for a density that is roughly standard normal."""

    def compute_potential(self, white: Array) -> Array: ...

    def transform(self, white: Array) -> Array:
        """Return the draw that is kept of one position."""


class _State(NamedTuple):
    key: Array
    positions: Array
    step_size: ArrayLike = _MAX_STEP_SIZE / 4
    rejection_rate: ArrayLike = 0.1  # the target of step size adaptation
    # On a normal target orbits close after 2 pi, where the U-turn criterion can miss them.
    max_path_length: ArrayLike = 4.8


def sample(key: Array, target: Target, size: int, draws: int) -> tuple[np.ndarray, Convergence]:
    def retune(state: _State, report: Convergence) -> _State:
        rate = state.rejection_rate / (3 if report.diverged else 1)
        return state._replace(rejection_rate=rate, max_path_length=1.5 * state.max_path_length)

    def advance(state: _State, is_warmup: bool) -> tuple[_State, Array, Array]:
        return _advance_block(target, state, is_warmup)

    target, start = jax.device_put(target), _State(key, jnp.zeros((CHAIN_COUNT, size)))
    start = _State(key, *(jnp.asarray(part, float) for part in start[1:]))
    return run_chains("NUTS", advance, start, warmup=_WARMUP, draws=draws, retune=retune)


@jax.jit
def _advance_block(target: Target, state: _State, is_warmup: Array) -> tuple[_State, Array, Array]:
    def evaluate(position: Array, momentum: Array) -> IntegratorState:
        potential, gradient = jax.value_and_grad(target.compute_potential)(position)
        return IntegratorState(position, momentum, potential, gradient)

    def integrate(angle: Array, _: Array, start: IntegratorState) -> IntegratorState:
        """The standard normal's flow is a rotation. Only the rest of the potential changes the
        momentum, and so limits the step, which leapfrog must shrink as the dimension grows."""
        position, momentum, _, gradient = start
        momentum -= angle / 2 * (gradient - position)
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        end = evaluate(cos * position + sin * momentum, cos * momentum - sin * position)
        return end._replace(r=end.r - angle / 2 * (end.z_grad - end.z))

    def transition(key: Array, position: Array, step_size: ArrayLike) -> tuple[Array, Array, Array]:
        momentum_key, tree_key = jax.random.split(key)
        start = evaluate(position, jax.random.normal(momentum_key, position.shape, position.dtype))
        depth = jnp.log2(state.max_path_length / step_size + 1).astype(int).clip(1, _MAX_TREE_DEPTH)
        dynamics = integrate, euclidean_kinetic_energy, start, jnp.ones_like(position), step_size
        tree = build_tree(*dynamics, tree_key, max_tree_depth=(depth, _MAX_TREE_DEPTH))
        return tree.z_proposal, tree.sum_accept_probs / tree.num_proposals, tree.diverging

    def step(state: _State, _: None) -> tuple[_State, tuple[Array, Array]]:
        keys = jax.random.split(state.key, CHAIN_COUNT + 1)
        transitions = jax.vmap(transition, (0, 0, None))
        positions, accepted, diverged = transitions(keys[1:], state.positions, state.step_size)
        # Pooled over the chains, the step size converges in a few dozen iterations.
        surplus = jnp.nan_to_num(accepted).mean() + state.rejection_rate - 1
        step_size = (state.step_size * jnp.exp(0.4 * is_warmup * surplus)).clip(max=_MAX_STEP_SIZE)
        state = state._replace(key=keys[0], positions=positions, step_size=step_size)
        return state, (positions, diverged)

    state, (positions, diverged) = jax.lax.scan(step, state, length=BLOCK_LENGTH)
    return state, jax.vmap(jax.vmap(target.transform))(positions), diverged.sum()
