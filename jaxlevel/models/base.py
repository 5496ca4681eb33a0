"""What priors and likelihoods have in common."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Self, dataclass_transform

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array

type Hyperparameter = Any  # an array, a number, or None if it is free
type Hyperpriors = dict[str, dist.Distribution]


def static_field(default: object = dataclasses.MISSING) -> Any:
    """Declare a field that is part of a pytree's structure, and so is never traced."""
    return dataclasses.field(default=default, metadata={"static": True})


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class PyTree:
    """Subclasses are frozen dataclasses, registered as pytrees."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True)(cls))

    def replace(self, **changes: object) -> Self:
        return dataclasses.replace(self, **changes)  # type: ignore[type-var]


class Component(PyTree):
    """A prior or a likelihood. A hyperparameter left as None is free: a solver estimates it, and a
    NumPyro model samples it."""

    def build_hyperpriors(self, ndim: int) -> Hyperpriors:
        """Return the distribution of each hyperparameter, by field name."""
        return {}

    def get_free_hyperpriors(self, ndim: int) -> Hyperpriors:
        hyperpriors = self.build_hyperpriors(ndim).items()
        return {name: each for name, each in hyperpriors if getattr(self, name) is None}

    def sample_hyperparameters(self, prefix: str, ndim: int) -> Self:
        """Sample each free hyperparameter, at the site `prefix` + its field name."""
        free = self.get_free_hyperpriors(ndim)
        return self.replace(**{name: numpyro.sample(prefix + name, free[name]) for name in free})

    def map_plates(self, function: Callable[[Self], Array], ndim: int) -> Array:
        """Apply `function` across the batch axes that plates give the hyperparameters."""
        events = {name: each.event_shape for name, each in self.build_hyperpriors(ndim).items()}
        values = {name: jnp.asarray(getattr(self, name), float) for name in events}
        plates = jnp.broadcast_shapes(
            *(v.shape[: v.ndim - len(events[k])] for k, v in values.items())
        )
        if not plates:
            return function(self)
        members = {
            name: jnp.broadcast_to(value, plates + events[name]).reshape(-1, *events[name])
            for name, value in values.items()
        }
        result = jax.vmap(lambda member: function(self.replace(**member)))(members)
        return result.reshape(plates + result.shape[1:])


def build_log_normal(
    median: float, log_sd: float, shape: tuple[int, ...] = ()
) -> dist.Distribution:
    distribution = dist.LogNormal(math.log(median), log_sd)
    return distribution.expand(shape).to_event() if shape else distribution
