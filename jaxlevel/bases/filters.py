"""The filters of Cohen, Daubechies and Vial's wavelets on an interval. Host code, in float64.

N is the number of vanishing moments. The interior filter h is indexed from 1 - N to N, and the
interior scaling function phi has the support [1 - N, N].
"""

import functools
import math
from typing import NamedTuple

import numpy as np

TABLE_STEPS = 2**12  # per unit of x, in the tables of phi


class EdgeFilters(NamedTuple):
    """N functions at one end, listed from the edge inwards."""

    low: np.ndarray  # (N, 3N - 1): the scaling functions in those of the next finer level
    high: np.ndarray  # (N, 3N - 1): likewise the wavelets
    translates: np.ndarray  # (N, 2N - 1): the scaling functions in phi(x - m), from m = 1 - N


@functools.cache
def get_interior_filter(moments: int) -> np.ndarray:
    """The symlet filter, refined because the edges amplify the published values' 1e-12 error."""
    import pywt  # slow to import

    h = np.array(pywt.Wavelet(f"sym{moments}").rec_lo)
    position = np.linspace(-1, 1, len(h))
    moment_rows = (-1) ** np.arange(len(h)) * position ** np.arange(moments)[:, None]
    shifts = np.array([np.eye(len(h), k=2 * lag) for lag in range(moments)])
    for _ in range(2):  # Newton's method on the orthonormality and moment equations
        residual = np.r_[h @ shifts @ h - np.eye(moments)[0], moment_rows @ h]
        h = h - np.linalg.solve(np.r_[(shifts + shifts.mT) @ h, moment_rows], residual)
    return h


@functools.cache
def get_edge_filters(moments: int, *, right: bool) -> EdgeFilters:
    n, h = moments, get_interior_filter(moments)[:: -1 if right else 1]
    shifts, knots, columns = np.arange(1 - n, n), np.arange(n), 3 * n - 1
    # Lagrange polynomials are far better conditioned here than the usual binomials.
    translates = np.array(
        [np.prod([(shifts - j) / (k - j) for j in knots if j != k], axis=0) for k in knots]
    )
    low = translates @ _build_filter_rows(h, shifts, columns)
    for _ in range(2):  # the second pass removes the rounding error of the first
        edge_part, inner_part = low[:, :n], low[:, n:]
        # The Gram matrix G of the edge functions satisfies G = own G own^T + inner inner^T.
        gram = np.linalg.solve(
            np.eye(n * n) - np.kron(edge_part, edge_part), (inner_part @ inner_part.T).ravel()
        )
        root = np.linalg.cholesky(gram.reshape(n, n))
        low = np.linalg.solve(root, np.c_[edge_part @ root, inner_part])
        translates = np.linalg.solve(root, translates)

    # The wavelets span the complement of the other rows. They are staggered: row k has length
    # N + 2k + 1.
    offsets = np.arange(n, 2 * n)
    inner_rows = [_build_filter_rows(taps, offsets, columns) for taps in (h, _get_high_pass(h))]
    known_rows = np.concatenate([low, *inner_rows])
    complement = np.linalg.eigh(known_rows.T @ known_rows)[1][:, :n].T
    rotation, triangle = np.linalg.qr(complement[:, : n - 1 : -2])
    high = ((rotation * np.sign(np.diag(triangle))).T @ complement)[::-1]
    return EdgeFilters(low, high, translates)


@functools.lru_cache(maxsize=128)
def build_step_matrix(moments: int, size: int, *, inverse: bool) -> tuple[np.ndarray, np.ndarray]:
    """The orthogonal matrix from `size` scaling coefficients to half as many and then the details,
    or its transpose, as the columns and the values of each row's non-zeros."""
    n, h = moments, get_interior_filter(moments)
    left, right = get_edge_filters(n, right=False), get_edge_filters(n, right=True)
    shifts, (k, tap) = np.arange(n, size // 2 - n)[:, None], np.indices(left.low.shape)
    halves = [(0, h, left.low, right.low), (size // 2, _get_high_pass(h), left.high, right.high)]
    blocks = [
        [part.ravel() for part in np.broadcast_arrays(*block)]
        for start, taps, first, last in halves
        for block in (
            (start + k, tap, first),
            (start + shifts, 2 * shifts + np.arange(1 - n, n + 1), taps),
            (start + size // 2 - 1 - k, size - 1 - tap, last),
        )
    ]
    rows, columns, values = map(np.concatenate, zip(*blocks, strict=True))
    rows, columns = (columns, rows) if inverse else (rows, columns)
    order = np.argsort(rows, kind="stable")
    slot = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    packed = np.zeros((size, slot.max() + 1), np.int32), np.zeros((size, slot.max() + 1))
    for target, entries in zip(packed, (columns, values), strict=True):
        target[rows[order], slot] = entries[order]
    return packed


def build_extension_matrix(moments: int, size: int) -> np.ndarray:
    """[m + N - 1, j]: the weight of phi(x - m) in scaling function j on [0, size]."""
    left, right = (get_edge_filters(moments, right=side).translates.T for side in (False, True))
    weights = np.eye(size + 2 * moments - 2, size, 1 - moments)
    weights[: len(left), :moments], weights[-len(right) :, -moments:] = left, right[::-1, ::-1]
    return weights


def compute_constant_coefficients(moments: int, size: int) -> np.ndarray:
    """The scaling coefficients of the constant one on [0, 1], the sum of all translates of phi."""
    matrices = [get_edge_filters(moments, right=side).translates.T for side in (False, True)]
    left, right = (np.linalg.solve(matrix[moments - 1 :], np.ones(moments)) for matrix in matrices)
    return np.r_[left, np.ones(size - 2 * moments), right[::-1]] / np.sqrt(size)


@functools.cache
def tabulate_scaling_function(moments: int, derivative: int) -> np.ndarray:
    """[step, k]: a derivative of phi(t - m) at t = step / TABLE_STEPS, for m = k + 1 - N."""
    taps = np.sqrt(2) * 2**derivative * get_interior_filter(moments)
    points = np.arange(1 - moments, moments + 1)
    # At the integers, phi is a fixed point of its refinement equation.
    index = 2 * points[:, None] - points[None, :] + moments - 1
    refinement = np.where((index >= 0) & (index < len(taps)), taps[index % len(taps)], 0)
    values = np.pad(np.linalg.svd(refinement[1:-1, 1:-1] - np.eye(len(points) - 2))[2][-1], 1)
    values *= math.factorial(derivative) / (values @ (-points) ** derivative)
    for level in range(TABLE_STEPS.bit_length() - 1):
        finer = np.zeros(2 * len(values) - 1)
        for lag, tap in enumerate(taps):
            finer[lag << level :][: len(values)] += tap * values
        values = finer
    offsets = TABLE_STEPS * np.arange(len(taps) - 1)[::-1]
    return values[np.arange(TABLE_STEPS + 1)[:, None] + offsets]


def _get_high_pass(h: np.ndarray) -> np.ndarray:
    return (-1) ** np.arange(len(h)) * h[::-1]


def _build_filter_rows(h: np.ndarray, shifts: np.ndarray, columns: int) -> np.ndarray:
    """[m, l]: h[l - 2m], for l from zero."""
    index = np.arange(columns) - 2 * shifts[:, None] + len(h) // 2 - 1
    return np.where((index >= 0) & (index < len(h)), h[index % len(h)], 0)
