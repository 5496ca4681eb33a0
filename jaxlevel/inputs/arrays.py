"""Reading the two shapes in which data come: scattered points, and values on a grid."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.domains.domain import Domain, DomainSpec
from jaxlevel.domains.support import Support
from jaxlevel.errors import InputError
from jaxlevel.inference.statistics import DesignCache

MAX_DIMENSION = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Points:
    """A design, with what can be computed once for all the responses on it."""

    x: np.ndarray  # (n, d), in the user's units
    unit: np.ndarray
    domain: Domain
    design_sums: DesignCache | None = None  # in a batch: by basis, at equal weights

    @functools.cached_property
    def support(self) -> Support:
        return Support.of(self.unit)

    @classmethod
    def read(
        cls, x: ArrayLike, domain: DomainSpec | None, max_dimension: int = MAX_DIMENSION
    ) -> "Points":
        x, names = read_columns(x, "x")
        count, ndim = x.shape
        if ndim > max_dimension:
            hint = " If the points are in columns, transpose x." if count <= max_dimension else ""
            raise InputError(
                f"There are {ndim} inputs, but the limit is {max_dimension}; use fewer.{hint}"
            )
        if count < (min_count := 5 * (ndim + 1)):
            raise InputError(
                f"Too few rows: {count}. A fit in {ndim}-D needs at least {min_count}."
            )
        box = Domain.from_points(x, names, domain)
        unit = box.to_unit(x)
        # The first rows are nearly always enough to rule it out.
        if ndim > 1 and is_collinear(unit[:1000]) and is_collinear(unit):
            raise InputError(
                f"All points lie on one line or plane: the inputs {', '.join(names)} are "
                "collinear. Leave one of them out."
            )
        return cls(x, unit, box)


def read_columns(table: ArrayLike, name: str) -> tuple[np.ndarray, list[str]]:
    """Return finite values (n, k), and the name of each column."""
    names, values = validation.get_column_names(table), validation.as_floats(table, name)
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or not values.shape[1]:
        raise InputError(f"{name} must have the shape (n, d) or (n,), not {values.shape}.")
    validation.require_finite(values, name)
    return values, names or [f"{name[0]}{axis}" for axis in range(values.shape[1])]


def read_column(column: ArrayLike, name: str, count: int) -> np.ndarray:
    """Return one finite value for each row; a single number stands for all."""
    values = validation.as_floats(column, name)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape not in ((), (count,)):
        raise InputError(
            f"{name} must have the shape ({count},), like x's rows, not {values.shape}."
        )
    values = np.broadcast_to(values, count)
    validation.require_finite(values, name)
    return values


class Grid(NamedTuple):
    """Values with ascending axes, which are the array's last."""

    values: np.ndarray
    axes: list[np.ndarray]
    domain: Domain
    name: str | None
    reordered: bool

    @classmethod
    def read(cls, values: Any, axes: Any, *, leading: int = 0) -> "Grid":
        """`axes` is a sequence, or a mapping from names; by default an xarray's own, or indices."""
        name, has_dims = getattr(values, "name", None), hasattr(values, "dims")
        if axes is None and has_dims:
            axes = {dim: values[dim].values for dim in values.dims[leading:]}
        # Leading axes count draws, which are many, and are stored in float32 anyway.
        array = validation.as_floats(values, "The values", keep_float32=leading > 0)
        if axes is None:
            axes = [np.arange(count) for count in array.shape[leading:]]
        if not isinstance(axes, Mapping):
            axes = [axes] if np.ndim(next(iter(axes), [])) == 0 else axes
            names = [(validation.get_column_names(x) or [f"x{i}"])[0] for i, x in enumerate(axes)]
        else:
            names, axes = list(map(str, axes)), list(axes.values())
        axes = [validation.as_floats(x, f"Axis {n!r}") for n, x in zip(names, axes, strict=True)]

        shape, found = tuple(x.size for x in axes), array.shape[leading:]
        if shape != found or any(x.ndim != 1 for x in axes):
            hint = " Transpose them." if shape[::-1] == found != shape else ""
            raise InputError(
                f"The axes must be a vector for each dimension, and make a grid of shape {shape}, "
                f"but the values have {found}: entry [i, j] lies at (axes[0][i], axes[1][j]).{hint}"
            )
        if not 1 <= len(axes) <= MAX_DIMENSION:
            raise InputError(f"A grid must have 1 to {MAX_DIMENSION} axes, not {len(axes)}.")
        reordered = False
        for index, (label, x) in enumerate(zip(names, axes, strict=True)):
            if len(x) < 2 or not np.isfinite(x).all() or len(np.unique(x)) < len(x):
                raise InputError(
                    f"Axis {label!r} needs two or more values, finite and all different."
                )
            if np.any(np.diff(x) < 0):
                array, axes[index] = array.take(np.argsort(x), leading + index), np.sort(x)
                reordered = True
        corners = np.stack(np.meshgrid(*(x[[0, -1]] for x in axes)), -1).reshape(-1, len(axes))
        box = Domain.from_points(corners, names)
        return cls(array, axes, box, None if name is None else str(name), reordered)

    @property
    def unit_axes(self) -> list[np.ndarray]:
        return [(x - x[0]) / (x[-1] - x[0]) for x in self.axes]

    @property
    def is_even(self) -> bool:
        """To a hundredth of a step, which allows for coordinates that were rounded when saved."""
        return all(
            np.abs(x * (len(x) - 1) - np.arange(len(x))).max() < 0.01 for x in self.unit_axes
        )

    def get_points(self, mask: np.ndarray) -> np.ndarray:
        return np.column_stack([x[i] for x, i in zip(self.axes, np.nonzero(mask), strict=True)])


def is_collinear(points: np.ndarray) -> bool:
    with np.errstate(invalid="ignore", divide="ignore"):
        correlation = np.nan_to_num(np.corrcoef(points.T))
    return bool(np.linalg.eigvalsh(correlation)[0] < 1e-9)
