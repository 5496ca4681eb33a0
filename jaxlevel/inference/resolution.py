"""Refining a spline basis until it resolves the data."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from jaxlevel.bases import BSpline, TensorBasis
from jaxlevel.inference.spline_fit import MIN_LOG_POSTERIOR_GAIN, SplineFit
from jaxlevel.parallel import blas

type BasisCandidates = Sequence[Sequence[BSpline]]  # for each axis, coarsest first

MAX_SATURATION = 0.8
# Refinement stops at the larger of two splines to a row and, by dimension, a size that is cheap.
_MAX_SPLINES_PER_ROW, _CHEAP_SIZES = 2, {1: 512, 2: 1300, 3: 512, 4: 512}


class CandidateFit[T](NamedTuple):
    fit: SplineFit
    log_posterior: float  # comparable across bases
    details: T


def get_candidate(candidates: BasisCandidates, index: int) -> TensorBasis:
    return TensorBasis.of(*(axis[index] for axis in candidates))


@blas.limit_blas_threads()
def select_basis_size[T](
    candidates: BasisCandidates,
    row_count: int,
    fit_candidate: Callable[[TensorBasis, CandidateFit[T] | None], CandidateFit[T]],
) -> tuple[CandidateFit[T], bool]:
    """Return the last `fit_candidate(basis, coarser_fit)`, and whether its basis limits it."""
    basis, coarser = get_candidate(candidates, 0), None
    max_size = max(_MAX_SPLINES_PER_ROW * row_count, _CHEAP_SIZES[basis.ndim])
    while True:
        current = fit_candidate(basis, coarser)
        gain = current.log_posterior - (coarser.log_posterior if coarser else -np.inf)
        is_saturated = (
            gain > MIN_LOG_POSTERIOR_GAIN and current.fit.saturation.max() > MAX_SATURATION
        )
        finer = _refine_axes(basis, candidates, current.fit.saturation > MAX_SATURATION / 2)
        if not is_saturated or finer == basis or finer.size > max_size:
            # A fit that nearly interpolates is limited by its data, whatever the basis.
            return current, bool(is_saturated and current.fit.edf < row_count / 2)
        basis, coarser = finer, current


def _refine_axes(basis: TensorBasis, candidates: BasisCandidates, mask: np.ndarray) -> TensorBasis:
    """Take the next candidate along each marked axis that has one."""
    steps = zip(basis.splines, candidates, mask, strict=True)
    return TensorBasis.of(
        *(each[min(each.index(axis) + step, len(each) - 1)] for axis, each, step in steps)
    )
