"""Sines and cosines on [0, 1], summed by the FFT on regular grids."""

import dataclasses
import functools
from fractions import Fraction
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxlevel.bases.axis import MAX_DENSE_SIZE, Axis

Kind = Literal["periodic", "mirrored", "volterra", "sine"]


class _Spectrum(NamedTuple):
    """Function j is the real part of phasor[j] exp(2 pi i harmonic[j] x / period)."""

    harmonic: np.ndarray
    phasor: np.ndarray
    period: Fraction


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Trigonometric(Axis):
    """Sinusoids along one axis, in order of frequency.

    Args:
        size: The number of functions.
        kind: "periodic" is the real Fourier basis and "mirrored" the cosines of the DCT; both are
            orthonormal over `size` pixels, the first centered on 0 and the last on 1. "volterra" is
            sqrt(2) cos((j - 1/2) pi x) and "sine" is sqrt(2) sin(j pi x), from j = 1; both are
            orthonormal on [0, 1].
        oversampling: The number of grid steps per pixel needed to resolve posterior draws.
    """

    size: int
    kind: Kind
    oversampling: int = 2

    @property
    def cells(self) -> int:
        return self.size - 1

    @property
    def min_node_count(self) -> int:
        return max(self.oversampling // 2, 1) * self.cells + 1

    def get_default_node_count(self, nodes_per_cell: int, min_count: int) -> int:
        return max(self.oversampling, -(-(min_count - 1) // self.cells)) * self.cells + 1

    @property
    def harmonics(self) -> np.ndarray:
        return _get_spectrum(self).harmonic

    @property
    def frequencies(self) -> np.ndarray:
        """In radians per unit of x."""
        return 2 * np.pi * self.harmonics / float(_get_spectrum(self).period)

    def build_matrix(self, x: Array, derivative: int = 0) -> Array:
        phasor = self._get_phasors(derivative)
        frequency, amplitude, phase = (
            jnp.asarray(part[None, :], x.dtype)
            for part in (self.frequencies, np.abs(phasor), np.angle(phasor))
        )
        return amplitude * jnp.cos(frequency * x[:, None] + phase)

    def apply_on_nodes(self, coefficients: Array, count: int, derivative: int = 0) -> Array:
        length = _get_spectrum(self).period * (count - 1)
        if self.size <= MAX_DENSE_SIZE or length.denominator > 1 or length < 2 * self.harmonics[-1]:
            return super().apply_on_nodes(coefficients, count, derivative)
        has_conjugate = (self.harmonics > 0) & (2 * self.harmonics < length.numerator)
        weights = self._get_phasors(derivative) * length.numerator / (1 + has_conjugate)
        # At most two functions share a harmonic: the first and the last to have it.
        bins = np.arange(length.numerator // 2 + 1)
        first = np.searchsorted(self.harmonics, bins)
        multiplicity = np.searchsorted(self.harmonics, bins, side="right") - first
        rows = coefficients.T
        complex_dtype = jnp.result_type(coefficients.dtype, jnp.complex64)
        spectrum = jnp.zeros((len(rows), len(bins)), complex_dtype)
        for k in range(multiplicity.max()):
            index = np.minimum(first + k, self.size - 1)
            factors = (weights[index] * (k < multiplicity)).astype(complex_dtype)
            spectrum += rows[:, index] * factors[None, :]
        return jnp.fft.irfft(spectrum, length.numerator)[:, :count].T

    def transform_pixels(self, values: Array) -> Array:
        """The coefficients (size, batch) of the function with these values at the pixels."""
        (sums,) = jax.linear_transpose(lambda c: self.apply_on_nodes(c, self.size), values)(values)
        return sums / self.size

    def _get_phasors(self, derivative: int) -> np.ndarray:
        return _get_spectrum(self).phasor * (1j * self.frequencies) ** derivative


@functools.lru_cache(maxsize=64)
def _get_spectrum(axis: Trigonometric) -> _Spectrum:
    size, j = axis.size, np.arange(axis.size)
    if axis.kind == "periodic":
        harmonic = (j + 1) // 2
        phasor = np.sqrt(2) * np.where(j % 2, 1, -1j)
        # The constant and the Nyquist cosine have no corresponding sine.
        phasor[2 * harmonic % size == 0] = 1
        return _Spectrum(harmonic, phasor, Fraction(size, size - 1))
    if axis.kind == "mirrored":
        phasor = np.where(j, np.sqrt(2), 1) * np.exp(0.5j * np.pi * j / size)
        return _Spectrum(j, phasor, Fraction(2 * size, size - 1))
    if axis.kind == "volterra":
        return _Spectrum(2 * j + 1, np.full(size, np.sqrt(2) + 0j), Fraction(4))
    return _Spectrum(j + 1, np.full(size, -1j * np.sqrt(2)), Fraction(2))
