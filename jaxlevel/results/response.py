"""The map between the response's units and the unit scale of the kernels."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from jax import Array

from jaxlevel.domains.domain import Domain
from jaxlevel.errors import InputError
from jaxlevel.posterior import links
from jaxlevel.posterior.links import Link


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Response:
    """link(response) = offset + scale * f, where f is on the unit scale."""

    offset: float
    scale: float
    name: str = dataclasses.field(metadata={"static": True})
    link: Link = dataclasses.field(default="identity", metadata={"static": True})

    def to_unit[T: (float, np.ndarray)](self, values: T) -> T:
        return (links.apply(self.link, values) - self.offset) / self.scale

    def from_unit[T: (float, np.ndarray, Array)](self, values: T) -> T:
        return links.invert(self.link, self.offset + self.scale * values)

    def without_name(self) -> "Response":
        """The name is static, so dropping it lets all responses share a compiled program."""
        return dataclasses.replace(self, name="")

    def require_attainable(self, levels: np.ndarray) -> None:
        low, high = links.RANGES[self.link]
        if np.any((levels <= low) | (levels >= high)):
            bounds = f"above {low}" if high == np.inf else f"strictly between {low} and {high}"
            raise InputError(f"The level must lie {bounds}, as {self.name} does, not at {levels}.")

    def differentiate(self, orders: Sequence[int], domain: Domain) -> "Response":
        inputs = ", ".join(np.repeat(domain.names, orders))
        scale = self.scale / float(np.prod(domain.widths ** np.array(orders)))
        return Response(0.0, scale, f"derivative of {self.name} by {inputs}")
