"""The fast wavelet transform of a tensor basis: isotropic, orthogonal and linear in its size.

Wavelet coefficients have the shape of the scaling coefficients. The coarsest scaling functions fill
the leading corner, and each level of detail the shell that doubles it. Other bases have no levels,
so that for them the transform is the identity.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases import filters
from jaxlevel.bases.axis import MAX_DENSE_SIZE
from jaxlevel.bases.tensor import TensorBasis
from jaxlevel.bases.wavelet import Wavelet
from jaxlevel.linalg.tensor import map_per_axis, matmul, sparse_matmul


def get_depth(basis: TensorBasis) -> int:
    """The number of levels of detail."""
    return min(axis.levels if isinstance(axis, Wavelet) else 0 for axis in basis.axes)


def get_levels(basis: TensorBasis) -> np.ndarray:
    """Each wavelet coefficient's level: 0 for the scaling functions, then 1 to the depth."""
    level = np.zeros(basis.shape, np.int32) + get_depth(basis)
    for halvings in range(1, get_depth(basis) + 1):
        level[_get_corner(basis, halvings)] -= 1
    return level


def analyze(basis: TensorBasis, coefficients: Array) -> Array:
    """From scaling coefficients (*basis.shape, *batch) to wavelet coefficients."""
    for halvings in range(get_depth(basis)):
        coefficients = _transform_level(basis, coefficients, halvings, inverse=False)
    return coefficients


def synthesize(basis: TensorBasis, coefficients: Array) -> Array:
    """The inverse, and the transpose, of `analyze`."""
    for halvings in reversed(range(get_depth(basis))):
        coefficients = _transform_level(basis, coefficients, halvings, inverse=True)
    return coefficients


def compute_variance(
    basis: TensorBasis, variances: Array, factors: list[Array], contract: Callable[..., Array]
) -> Array:
    """The variance of a series whose wavelet coefficients are independent.

    `factors` is `basis.build_matrices` of points or of a grid, and `contract` evaluates there.
    """
    terms = []
    for halvings in range(get_depth(basis)):
        pairs = zip(basis.wavelets, factors, strict=True)
        factors = [_transform_axis(axis, factor.T, inverse=False).T for axis, factor in pairs]
        details = jnp.asarray(variances)[_get_corner(basis, halvings)]
        details = details.at[_get_corner(basis, halvings + 1)].set(0)
        terms.append(contract([factor**2 for factor in factors], details))
        factors = [factor[:, : factor.shape[1] // 2] for factor in factors]
    coarsest = variances[_get_corner(basis, get_depth(basis))]
    return sum(terms, contract([factor**2 for factor in factors], coarsest))


def _get_corner(basis: TensorBasis, halvings: int) -> tuple[slice, ...]:
    return tuple(slice(size >> halvings) for size in basis.shape)


def _transform_level(
    basis: TensorBasis, coefficients: Array, halvings: int, *, inverse: bool
) -> Array:
    maps = [functools.partial(_transform_axis, axis, inverse=inverse) for axis in basis.wavelets]
    corner = map_per_axis(maps, coefficients[_get_corner(basis, halvings)])
    # Not `.at[].set`, which JAX 0.11 miscompiles on a CPU: it overwrites the input of the gather in
    # `sparse_matmul` while that is still being read. JAX 0.12 is correct.
    padding = [(0, int(excess)) for excess in np.subtract(coefficients.shape, corner.shape)]
    is_corner = jnp.pad(jnp.ones(corner.shape, bool), padding)
    return jnp.where(is_corner, jnp.pad(corner, padding), coefficients)


def _transform_axis(axis: Wavelet, columns: Array, *, inverse: bool) -> Array:
    index, values = filters.build_step_matrix(axis.moments, len(columns), inverse=inverse)
    if len(columns) > MAX_DENSE_SIZE:
        return sparse_matmul(jnp.asarray(index), jnp.asarray(values), columns)
    matrix = np.zeros((len(columns), len(columns)))
    np.add.at(matrix, (np.arange(len(columns))[:, None], index), values)
    return matmul(matrix.astype(columns.dtype), columns)
