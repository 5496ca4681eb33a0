"""`jaxlevel.from_draws`: a posterior from draws of a function made by any other model."""

import dataclasses
import functools
import gc
import math
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.api.assembly import build_posterior
from jaxlevel.api.posterior import Posterior
from jaxlevel.bases import LinearSpline, TensorBasis
from jaxlevel.domains.cell_mask import CellMask
from jaxlevel.errors import InputError
from jaxlevel.inputs import arrays
from jaxlevel.inputs.arrays import Grid
from jaxlevel.io import archive
from jaxlevel.parallel.chunks import sum_chunks
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.posterior import SampledFunction
from jaxlevel.posterior.sampled import get_lags
from jaxlevel.results.fitted import Estimate
from jaxlevel.results.response import Response
from jaxlevel.results.tiers import read_tolerance
from jaxlevel.sets import grids, regions
from jaxlevel.sets.monte_carlo import Quantile
from jaxlevel.sets.tolerance import compute_point_threshold

if TYPE_CHECKING:
    import xarray as xr

_MIN_DRAWS = 10
_DRAW_CHUNK_SIZE = 64
_FLOAT32_SAFE_RANGE = 1e-4, 1e8  # deviations that need no rescaling before conversion to float32
_SAMPLE_DIMENSIONS = "chain", "draw", "sample"  # ArviZ's names


class InferenceData(Protocol):
    """An ArviZ-style container of draws."""

    @property
    def posterior(self) -> "xr.Dataset": ...


type Draws = ArrayLike | xr.Dataset | xr.DataTree | InferenceData


class PointMap(NamedTuple):
    """A map of unstructured points.

    Attributes:
        labels: +1 above, -1 below and 0 undecided; all right simultaneously, up to any tolerance.
        probability: The probability of being at or above the level, at each point taken alone.
        critical_value: In standard deviations, before inflation, with its Monte Carlo error.
    """

    labels: np.ndarray
    probability: np.ndarray
    critical_value: Estimate


@dataclasses.dataclass(frozen=True, eq=False)
class PointPosterior:
    """Draws at unstructured points. It makes no claim between the points.

    Attributes:
        points: The points, (m, d).
        draws: The function's values there, (S, m).
    """

    points: np.ndarray = dataclasses.field(repr=False)
    draws: np.ndarray = dataclasses.field(repr=False)

    @run_in_float64
    def level_set(
        self, level: float, credibility: float = 0.95, *, tolerance: float = 0.0, rho: float = 1.0
    ) -> PointMap:
        """Label the points by the "local" method.

        Args:
            level: The level, in the units of the draws.
            credibility: The posterior probability that no label is wrong, before inflation.
            tolerance: The fraction of the labelled points that may be wrong instead.
            rho: The factor that inflates the critical value.

        Returns:
            The labels, the pointwise probabilities and the critical value. A point whose draws are
            all NaN has the label 0 and the probability NaN.

        Raises:
            InputError: If an argument is invalid, or there are too few draws for `credibility`.
        """
        credibility = validation.read_credibility(credibility, len(self.draws), len(self.draws))
        level = validation.read_number(level, "level")
        rho = validation.read_number(rho, "rho", positive=True)
        tolerance = read_tolerance(tolerance)
        z, probability, quantile = jax.device_get(_score_points(self.draws, level, credibility))
        critical_value = Estimate(*map(float, quantile))
        if tolerance:
            options = critical_value, credibility, tolerance, rho
            critical_value = Estimate(
                *compute_point_threshold(self.draws, z, probability, *options)
            )
        labels = regions.to_labels(z / (rho * critical_value.value))
        return PointMap(labels, probability, critical_value)

    def save(self, path: str | os.PathLike) -> None:
        """Write a file atomically that `jaxlevel.load` reads, in this and every later version.

        Args:
            path: The file to create or replace.

        Raises:
            OSError: If the file cannot be written.
        """
        archive.save(self, path)


@run_in_float64
def from_draws(
    draws: Draws,
    axes: Sequence[ArrayLike] | Mapping[str, ArrayLike] | ArrayLike | None = None,
    *,
    points: ArrayLike | None = None,
) -> Posterior | PointPosterior:
    """Build a posterior from draws of a function, on a grid or at unstructured points.

    Draws are interpolated linearly between nodes, so the grid should resolve them. A node that is
    NaN in every draw is outside the domain, and so is every point whose nearest node it is.

    Args:
        draws: An array in which `draws[s, i, j]` is draw s at `(axes[0][i], axes[1][j])`; a
            DataArray, with `chain` and `draw` (or `sample`) dimensions in any position; or an
            ArviZ result or a Dataset in which exactly one variable has any other dimension.
        axes: The coordinates along each of 1 to 4 axes, as a sequence or by name. By default, a
            DataArray's own coordinates, or else indices.
        points: Points (m, d) in place of `axes`, for draws of shape (S, m).

    Returns:
        A `Posterior` for a grid. For `points`, a `PointPosterior`, which labels only those.

    Raises:
        InputError: If the shapes disagree, there are fewer than 10 draws or all are equal, a node
            is infinite or is NaN in only some draws, or a container has no unique variable.
    """
    draws = _stack_chains(_select_variable(draws))
    if points is None:
        return _build_grid_posterior(Grid.read(draws, axes, leading=1))
    if axes is not None:
        raise InputError("Give either the axes of a grid or points, not both.")
    points, _ = arrays.read_columns(points, "points")
    values = validation.as_floats(draws, "draws")
    if values.shape[1:] != (len(points),):
        raise InputError(f"draws must have the shape (S, {len(points)}), not {values.shape}.")
    _compute_checked_mean(values)
    return PointPosterior(points.copy(), values.copy())


def _select_variable(draws: Draws) -> "ArrayLike | xr.DataArray":
    group = getattr(draws, "posterior", draws)
    variables = getattr(group, "data_vars", None)
    if variables is None:
        return cast(ArrayLike, group)
    candidates = [name for name in variables if set(variables[name].dims) - {*_SAMPLE_DIMENSIONS}]
    if len(candidates) != 1:
        raise InputError(
            f"draws must hold one variable with a dimension besides chain and draw, but has "
            f"{len(candidates)} among {list(variables)}; pass that variable, as in "
            f"result.posterior[{next(iter(candidates), 'name')!r}]."
        )
    return variables[candidates[0]]


def _stack_chains(draws: "ArrayLike | xr.DataArray") -> "ArrayLike | xr.DataArray":
    """Merge a DataArray's sample dimensions into one, which comes first."""
    dimensions = [name for name in _SAMPLE_DIMENSIONS if name in getattr(draws, "dims", ())]
    if not dimensions:
        return draws
    array = cast("xr.DataArray", draws)
    if len(dimensions) == 1:
        return array.transpose(*dimensions, ...)
    return array.stack(stacked_sample=dimensions).transpose("stacked_sample", ...)


def _compute_checked_mean(draws: np.ndarray) -> np.ndarray:
    """Validate the draws, and return their mean: NaN at the nodes that are NaN in every draw."""
    if len(draws) < _MIN_DRAWS:
        raise InputError(f"There are only {len(draws)} draws along the first axis; sample more.")
    with np.errstate(invalid="ignore"):
        mean = sum_chunks(lambda part: part.sum(0, float), np.array_split(draws, 32)) / len(draws)
    if not (finite := np.isfinite(mean)).all():
        _require_consistent_nans(draws, finite)
    if all(np.array_equal(draw, draws[0], equal_nan=True) for draw in draws):
        raise InputError("All the draws are the same, so they say nothing of the uncertainty.")
    return mean


def _require_consistent_nans(draws: np.ndarray, finite: np.ndarray) -> None:
    always_nan = functools.reduce(np.logical_and, map(np.isnan, draws))
    if always_nan.all():
        raise InputError("draws is NaN at every node, so there is nothing to map.")
    if (invalid := ~finite & ~always_nan).any():
        row = np.argmin(np.isfinite(draws[:, invalid]).all(axis=1))
        raise InputError(
            f"draws is infinite, or NaN in only some draws, at {invalid.sum():,} of "
            f"{invalid.size:,} nodes, first in row {row} (counting from 0). Drop those draws; or, "
            "to exclude a node from the map, set it to NaN in every draw."
        )


def _build_grid_posterior(grid: Grid) -> Posterior:
    if grid.values[0].size > grids.MAX_NODES:
        raise InputError(f"The grid has over {grids.MAX_NODES:,} nodes; thin it.")
    mean, domain = _compute_checked_mean(grid.values), grid.domain
    missing = np.isnan(mean)
    if missing.any():
        domain = dataclasses.replace(domain, mask=CellMask.from_nodes(~missing, grid.unit_axes))

    deviation = float(np.nanmax(np.abs(grid.values[0] - mean)))
    low, high = _FLOAT32_SAFE_RANGE
    scale = 1.0 if deviation == 0 or low < deviation < high else deviation
    response = Response(float(np.nanmean(mean)), scale, grid.name or "f")
    basis = TensorBasis.of(*map(_build_linear_spline, grid.unit_axes))
    function = _build_function(basis, grid.values, mean, response)
    return build_posterior(f"{len(grid.values):,} given draws", function, domain, response)


def _build_linear_spline(nodes: np.ndarray) -> LinearSpline:
    is_even = np.allclose(nodes, np.linspace(0, 1, len(nodes)), rtol=0, atol=1e-9)
    return LinearSpline(len(nodes), 2, None if is_even else nodes[1:-1])


def _build_function(
    basis: TensorBasis, draws: np.ndarray, mean: np.ndarray, response: Response
) -> SampledFunction:
    """Center the draws and sum their lagged products, in one pass.

    A missing node copies its nearest valid node, so interpolation is defined up to the mask's edge.
    """
    centered_draws, size, lags = _allocate_aligned(draws.shape), mean.size, get_lags(basis)
    missing, nearest = _find_nearest_valid(np.isnan(mean))

    def center_chunk(start: int) -> np.ndarray:
        rows = slice(start, start + _DRAW_CHUNK_SIZE)
        with np.errstate():  # restores the buffer size on exit
            np.setbufsize(1024)  # the conversion to float32 is buffered; this fits the L1 cache
            if response.scale == 1:
                np.subtract(draws[rows], mean, out=centered_draws[rows])
            else:
                np.divide(draws[rows] - mean, response.scale, out=centered_draws[rows])
        flat = centered_draws[rows].reshape(-1, size)
        flat[:, missing] = flat[:, nearest]
        # float32 suffices: only a derivative's variance would cancel, and these draws have none.
        sums = np.zeros((len(lags), size), np.float32)
        for total, lag in zip(sums, lags, strict=True):
            np.einsum("ij,ij->j", flat[:, lag:], flat[:, : size - lag], out=total[: size - lag])
        return sums

    sums = sum_chunks(center_chunk, range(0, len(draws), _DRAW_CHUNK_SIZE))
    coefficients = response.to_unit(mean)
    coefficients.flat[missing] = coefficients.flat[nearest]
    covariance = sums.astype(float) / (len(draws) - 1)
    return SampledFunction(basis, coefficients, centered_draws, covariance)  # type: ignore[arg-type]


def _find_nearest_valid(is_missing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat indices of the missing nodes, and of the valid node nearest to each."""
    missing = np.flatnonzero(is_missing)
    if not len(missing):
        return missing, missing
    from scipy.ndimage import distance_transform_edt  # slow to import

    nearest = distance_transform_edt(is_missing, return_distances=False, return_indices=True)
    return missing, np.ravel_multi_index(tuple(nearest[:, is_missing]), is_missing.shape)


def _allocate_aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Allocate float32 memory on a 64-byte boundary, which JAX can use without a copy."""
    gc.collect(0)  # JAX releases the host buffers that it borrowed at a garbage collection
    buffer = np.empty((size := math.prod(shape)) + 16, np.float32)
    return buffer[-buffer.ctypes.data % 64 // 4 :][:size].reshape(shape)


@jax.jit
def _score_points(draws: Array, level: Array, credibility: Array) -> tuple[Array, Array, Quantile]:
    """Return each point's z and pointwise probability, and the critical value."""
    gap = draws.mean(axis=0) - level
    z = jnp.where(gap == 0, 0, gap / draws.std(axis=0, ddof=1))
    above = draws >= level
    excursions = jnp.where(above != (gap >= 0)[None, :], jnp.abs(z)[None, :], 0).max(axis=1)
    probability = jnp.where(jnp.isnan(gap), jnp.nan, above.mean(axis=0, dtype=z.dtype))
    return z, probability, regions.estimate_local_quantile(excursions, credibility, 0, len(draws))
