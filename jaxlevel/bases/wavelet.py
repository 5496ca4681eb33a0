"""Boundary-corrected (CDV) wavelets on [0, 1].

A wavelet series is stored as coefficients of its finest scaling functions, which are local like
B-splines. `jaxlevel.bases.multiresolution` turns those into wavelet coefficients and back.
"""

import dataclasses
import functools
import numbers

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases import filters
from jaxlevel.bases.axis import LocalAxis
from jaxlevel.errors import InputError

_MIN_MOMENTS_BY_DERIVATIVE = (2, 4, 7)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Wavelet(LocalAxis):
    """Orthonormal boundary-corrected symlets along one axis.

    Args:
        size: The number of functions, at least 2 * `moments`. There is one level of detail for
            each time that it halves exactly, down to 2 * `moments`.
        moments: The number of vanishing moments, from 2 to 8. A first derivative needs at least
            4, and a second derivative 7.

    Raises:
        InputError: If `size` or `moments` is out of range.
    """

    size: int
    moments: int = 4

    def __post_init__(self) -> None:
        if not isinstance(self.moments, numbers.Integral) or not 2 <= self.moments <= 8:
            raise InputError(f"moments must be an integer in 2..8, not {self.moments!r}.")
        if not isinstance(self.size, numbers.Integral) or self.size < 2 * self.moments:
            raise InputError(
                f"Wavelets with {self.moments} moments need a size of at least {2 * self.moments} "
                f"along each axis, not {self.size!r}."
            )

    @property
    def cells(self) -> int:
        return self.size

    @property
    def width(self) -> int:
        return 2 * self.moments - 1

    @property
    def levels(self) -> int:
        halvings = (self.size & -self.size).bit_length() - 1
        return min(halvings, (self.size // (2 * self.moments)).bit_length() - 1)

    @property
    def smoothness(self) -> int:
        return sum(self.moments >= min_moments for min_moments in _MIN_MOMENTS_BY_DERIVATIVE) - 1

    @property
    def constant(self) -> np.ndarray:
        return filters.compute_constant_coefficients(self.moments, self.size)

    def require_derivative(self, order: int) -> None:
        if order > self.smoothness:
            raise InputError(
                f"Wavelets with {self.moments} moments have no usable derivative of order {order}; "
                "a gradient needs moments=4, and a second derivative moments=7."
            )

    def evaluate_local(self, x: Array, derivative: int = 0) -> tuple[Array, Array]:
        position = x * self.size
        cell = jnp.clip(position.astype(jnp.int32), 0, self.size - 1)
        translates = _evaluate_translates(self, derivative, position - cell.astype(x.dtype))
        mixing = jnp.asarray(
            _build_mixing_matrices(self) * self.size ** (0.5 + derivative), x.dtype
        )
        first = jnp.clip(cell - self.moments + 1, 0, self.size - self.width)
        # All cells outside the support of the edge functions share one mixing matrix.
        right_offset = (cell - self.size + len(mixing) - self.width).clip(0)
        mixing_index = jnp.minimum(cell, self.width) + right_offset
        mixing_index = cell if len(mixing) == self.size else mixing_index
        return first, jnp.sum(translates[:, :, None] * mixing[mixing_index], axis=1)


@functools.lru_cache(maxsize=64)
def _build_mixing_matrices(wavelet: Wavelet) -> np.ndarray:
    """[cell, m, k]: the weight of a cell's m-th translate of phi in its k-th scaling function, on
    an interval just long enough to have one cell outside every edge function."""
    width, size = wavelet.width, min(wavelet.size, 2 * wavelet.width + 1)
    extension = filters.build_extension_matrix(wavelet.moments, size)
    first_indices = np.clip(np.arange(size) - wavelet.moments + 1, 0, size - width)
    return np.array([extension[c : c + width, k : k + width] for c, k in enumerate(first_indices)])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _evaluate_translates(wavelet: Wavelet, derivative: int, t: Array) -> Array:
    """A derivative of each translate of phi that is non-zero at t in [0, 1]."""
    return _interpolate_table(wavelet, derivative, t)[0]


@_evaluate_translates.defjvp
def _evaluate_translates_jvp(
    wavelet: Wavelet, derivative: int, primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    # A linear interpolant has no second derivative, so use the table of the next derivative.
    (t,), (t_dot,) = primals, tangents
    if derivative < wavelet.smoothness:
        slope = _evaluate_translates(wavelet, derivative + 1, t)
    else:
        slope = _interpolate_table(wavelet, derivative, t)[1]
    return _evaluate_translates(wavelet, derivative, t), slope * t_dot[:, None]


def _interpolate_table(wavelet: Wavelet, derivative: int, t: Array) -> tuple[Array, Array]:
    table = jnp.asarray(filters.tabulate_scaling_function(wavelet.moments, derivative), t.dtype)
    steps = filters.TABLE_STEPS
    step = jnp.clip((t * steps).astype(jnp.int32), 0, steps - 1)
    difference = table[step + 1] - table[step]
    fraction = t * steps - step.astype(t.dtype)
    return table[step] + difference * fraction[:, None], difference * steps
