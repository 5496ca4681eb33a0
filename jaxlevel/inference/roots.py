"""A root of a covariance, in the form that makes a sampler's gradients cheapest."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxlevel.linalg.banded import CholeskyFactor
from jaxlevel.linalg.tensor import matmul
from jaxlevel.parallel.chunks import is_cpu_backend


class DenseRoot(NamedTuple):
    """Stored in both layouts: a product with a transposed matrix takes a CPU much longer."""

    matrix: Array
    transposed: Array

    def multiply(self, white: Array) -> Array:
        return matmul(white.astype(jnp.float32), self.transposed)

    def multiply_transposed(self, cotangent: Array) -> Array:
        return matmul(cotangent, self.matrix)


class BandedRoot(NamedTuple):
    """The transpose of one triangular solve is the other, far cheaper than autodiff's loop."""

    factor: CholeskyFactor

    def multiply(self, white: Array) -> Array:
        return self.factor.solve_transposed(self._to_blocks(white)).ravel().astype(jnp.float32)

    def multiply_transposed(self, cotangent: Array) -> Array:
        return self.factor.solve_lower(self._to_blocks(cotangent)).ravel()

    def _to_blocks(self, vector: Array) -> Array:
        diagonal = self.factor.inverse_diagonal
        return vector.reshape(len(diagonal), -1, 1).astype(diagonal.dtype)


type Root = DenseRoot | BandedRoot


def build_root(factor: CholeskyFactor) -> Root:
    """From the factor of the precision."""
    block_count, block_size, _ = factor.inverse_diagonal.shape
    size = block_count * block_size
    # A CPU cannot keep a large dense root in its cache.
    if is_cpu_backend() and block_count > 1 and size**2 > max(6 * factor.subdiagonal.size, 2**21):
        return BandedRoot(factor)
    matrix = factor.solve_transposed(jnp.eye(size).reshape(block_count, block_size, size))
    matrix = matrix.reshape(size, size).astype(jnp.float32)
    return DenseRoot(matrix, matrix.T)


@jax.custom_vjp
def multiply(root: Root, white: Array) -> Array:
    """Return the product in float32."""
    return root.multiply(white)


multiply.defvjp(
    lambda root, white: (root.multiply(white), root),
    lambda root, cotangent: (None, root.multiply_transposed(cotangent).astype(float)),
)
