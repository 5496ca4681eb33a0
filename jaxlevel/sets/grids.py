"""The grids that are searched for suprema and crossings."""

from collections.abc import Sequence

from jax import Array

from jaxlevel.bases import TensorBasis
from jaxlevel.linalg.tensor import prevent_constant_folding
from jaxlevel.posterior import RandomFunction

Shape = tuple[int, ...]

MAX_NODES = 2**22

# By dimension: nodes per cell, and the minimum number of nodes along an axis.
_NODE_COUNTS = {1: (16, 1024), 2: (4, 128), 3: (4, 41), 4: (4, 17)}


def get_default_shape(basis: TensorBasis) -> Shape:
    return tuple(axis.get_default_node_count(*_NODE_COUNTS[basis.ndim]) for axis in basis.axes)


def build_axes(function: RandomFunction, shape: Sequence[int]) -> list[Array]:
    dtype = function.coefficients.dtype
    return [prevent_constant_folding(nodes, dtype) for nodes in function.basis.grid(shape)]
