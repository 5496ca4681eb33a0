"""Empirical Bayes for a few hyperparameters with log-normal priors."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from jaxlevel.linalg.optimize import minimize
from jaxlevel.models.base import Hyperpriors

type Values = dict[str, Array]


def get_medians(hyperpriors: Hyperpriors) -> Values:
    """A log-normal's median is its squared mean over the root of its second moment."""
    return {k: d.mean**2 / jnp.sqrt(d.variance + d.mean**2) for k, d in hyperpriors.items()}


def find_hyperparameter_mode(
    hyperpriors: Hyperpriors, compute_log_evidence: Callable[[Values], Array]
) -> tuple[Values, Array]:
    """Return the posterior mode of the logarithms, from three starts, and whether it converged."""
    if not hyperpriors:
        return {}, jnp.bool_(True)
    medians, unravel = ravel_pytree(get_medians(hyperpriors))

    def compute_loss(logs: Array) -> Array:
        values = unravel(jnp.exp(logs))
        log_prior = sum(each.log_prob(values[name]) for name, each in hyperpriors.items())
        return -(log_prior + logs.sum() + compute_log_evidence(values))

    def descend(shift: Array) -> tuple[Array, ...]:
        start = jnp.log(medians) + shift
        return minimize(compute_loss, start, tolerance=1e-3, max_step=1.0, max_evaluations=400)

    logs, losses, _, converged = jax.lax.map(descend, jnp.array([0.0, -1.5, 1.0]))
    best = jnp.nanargmin(losses)
    return unravel(jnp.exp(logs[best])), converged[best]
