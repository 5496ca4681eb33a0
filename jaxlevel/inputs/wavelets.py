"""Which wavelets a fit uses."""

import math
from collections.abc import Sequence

from jaxlevel.bases import TensorBasis, Wavelet, multiresolution
from jaxlevel.errors import InputError
from jaxlevel.inputs.splines import BasisSpec

MAX_SAMPLED_SIZE = 4096  # coefficients: the samplers hold dense matrices of this side
_DEFAULT_SAMPLED_SIZES = {1: 256, 2: 32, 3: 8, 4: 8}  # along each axis, by dimension


def choose_for_rows(basis: BasisSpec | None, ndim: int, row_count: int) -> TensorBasis:
    """By default about one coefficient to two rows, with at least one level of detail."""
    moments = 4 if ndim < 3 else 2
    size = min(2 ** round(math.log2(row_count / 2) / ndim), _DEFAULT_SAMPLED_SIZES[ndim])
    selected = read_basis(basis or Wavelet(max(size, 4 * moments), moments), ndim)
    if selected.size > MAX_SAMPLED_SIZE:
        raise InputError(
            f"{selected.size:,} wavelets are too many to sample; the limit is {MAX_SAMPLED_SIZE:,}."
        )
    return selected


def choose_for_pixels(basis: BasisSpec | None, shape: Sequence[int]) -> TensorBasis:
    """By default about one coefficient to two pixels along each axis, in as many levels as fit."""
    if basis is None:
        if min(shape) < 16:
            raise InputError(f"Wavelets need 16 cells along each axis, but the grid has {shape}.")
        moments = min(4, min(shape) // 8)
        block = 1 << (min(shape) // (4 * moments)).bit_length() - 1
        basis = [Wavelet(count // 2 // block * block, moments) for count in shape]
    selected = read_basis(basis, len(shape))
    if any(2 * size > count for size, count in zip(selected.shape, shape, strict=True)):
        raise InputError(
            f"A grid of {shape} allows one wavelet to two cells, not {selected.shape}."
        )
    return selected


def read_basis(basis: BasisSpec | None, ndim: int) -> TensorBasis:
    axes: Sequence = basis if isinstance(basis, Sequence) else [basis] * ndim
    if len(axes) != ndim or not all(isinstance(axis, Wavelet) for axis in axes):
        raise InputError(
            f"This prior needs a Wavelet, or {ndim} of them, as its basis, not {basis!r}."
        )
    if not multiresolution.get_depth(selected := TensorBasis.of(*axes)):
        raise InputError(
            "A level of detail needs an even size of at least 4 * moments on each axis."
        )
    return selected
