"""The domain of a function, and the map between the caller's coordinates and the unit cube."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.domains.cell_mask import CellMask
from jaxlevel.errors import InputError
from jaxlevel.linalg.tensor import build_host_grid_points
from jaxlevel.parallel import threads
from jaxlevel.sets.isosurfaces import Mesh

if TYPE_CHECKING:
    import pandas as pd
    import shapely

_GEOGRAPHIC = r"(?:(?P<longitude>lon|long|lng|longitude)|(?P<latitude>lat|latitude))(?:[\W_].*)?"


class GeoInterface(Protocol):
    """A Shapely geometry, a GeoDataFrame, or any other object that converts to GeoJSON."""

    @property
    def __geo_interface__(self) -> Mapping[str, Any]: ...


# (lower, upper) pairs, in order or by input name; or a 2-D outline: vertices, GeoJSON, a Shapely
# polygon, or "hull" for the convex hull of the data.
type DomainSpec = ArrayLike | Mapping[str, Any] | GeoInterface | str


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False)
class Domain:
    """A box with named axes, optionally restricted to a 2-D outline or to a mask of cells.

    As a pytree, its names and outline are static.
    """

    lower: np.ndarray
    upper: np.ndarray
    names: tuple[str, ...]
    outline: "shapely.Geometry | None" = None  # a polygon or multipolygon within the box
    mask: CellMask | None = None

    @classmethod
    def from_spec(cls, domain: DomainSpec | None, ndim: int | None = None) -> "Domain":
        """Build a domain without data. `None` is the unit cube of `ndim` dimensions."""
        names = None
        if domain is None:
            if ndim is None:
                raise InputError("Pass domain: a (lower, upper) pair for each input.")
            domain = [(0, 1)] * ndim
        elif isinstance(domain, Mapping) and not isinstance(domain.get("type"), str):  # not GeoJSON
            names, domain = tuple(map(str, domain)), list(domain.values())

        # Without `ndim`, three or more pairs are vertices only if they are not valid bounds.
        is_box = names is not None or (ndim is None and _is_box(domain))
        if not is_box and _is_outline(domain, ndim or 2):
            outline = _import_outlines().read_outline(domain, ndim or 2)
            lower, upper = np.reshape(outline.bounds, (2, 2))
            return cls(lower, upper, ("x0", "x1"), outline)
        lower, upper = _read_box(domain, ndim)
        return cls(lower, upper, names or tuple(f"x{axis}" for axis in range(len(lower))))

    @classmethod
    def from_points(
        cls, x: np.ndarray, names: Sequence[str], bounds: DomainSpec | None = None
    ) -> "Domain":
        """Build the domain of the data `x`: by default, their bounding box.

        Given bounds must contain the data. An outline gets a box that contains it and the data.
        """
        extent = threads.compute_bounds(x)
        for name, (low, high) in zip(names, extent, strict=True):
            if low == high:
                raise InputError(f"Input {name!r} is constant (always {low:g}); leave it out.")
        if isinstance(bounds, Mapping) and set(bounds) == set(names):
            bounds = [bounds[name] for name in names]
        elif bounds is not None and _is_outline(bounds, len(names)):
            outline = _import_outlines().read_outline(bounds, len(names), x)
            corners = np.r_[np.reshape(outline.bounds, (2, 2)), extent.T]
            return cls(corners.min(axis=0), corners.max(axis=0), tuple(names), outline)
        lower, upper = _read_box(extent if bounds is None else bounds, len(names))
        domain = cls(lower, upper, tuple(names))
        domain.require_within(extent.T)
        return domain

    @property
    def ndim(self) -> int:
        return len(self.names)

    @property
    def is_box(self) -> bool:
        return self.outline is None and self.mask is None

    @property
    def widths(self) -> np.ndarray:
        return self.upper - self.lower

    @property
    def volume(self) -> float:
        """The volume of the whole box."""
        return float(np.prod(self.widths))

    @property
    def interior_volume(self) -> float:
        """The volume within the outline or the mask."""
        if self.outline is not None:
            return self.outline.area
        return self.volume * (1 if self.mask is None else self.mask.volume)

    @property
    def longitude_axis(self) -> int | None:
        """The index of the longitude, if the names and bounds of two inputs are geographic."""
        matches = [re.fullmatch(_GEOGRAPHIC, name.strip().casefold()) for name in self.names]
        kinds = [match and match.lastgroup for match in matches]
        if sorted(map(str, kinds)) != ["latitude", "longitude"]:
            return None
        latitude = kinds.index("latitude")
        return 1 - latitude if max(-self.lower[latitude], self.upper[latitude]) <= 90 else None

    @functools.cached_property
    def polygon(self) -> "shapely.Geometry":
        """A 2-D domain as a Shapely geometry."""
        if self.outline is not None:
            return self.outline
        outlines = _import_outlines()
        if self.mask is None:
            return outlines.build_box(self.lower, self.upper)
        return outlines.unite_cells(np.argwhere(self.mask.inside), self.scale_axes(self.mask.edges))

    # Points

    def read(self, points: ArrayLike) -> np.ndarray:
        """Convert the caller's points to an (m, d) array, taking a frame's columns by name."""
        columns = {str(column): column for column in getattr(points, "columns", ())}
        if set(self.names) <= set(columns):
            points = cast("pd.DataFrame", points)[[columns[name] for name in self.names]]
        return self._reshape_points(validation.as_floats(points, "points"))

    def require_within(self, x: np.ndarray) -> None:
        extent = threads.compute_bounds(x)
        for axis in np.flatnonzero(~self._check_bounds(extent).all(axis=1)):
            raise InputError(
                f"Input {self.names[axis]!r} runs from {extent[axis, 0]:g} to {extent[axis, 1]:g}, "
                f"outside its domain ({self.lower[axis]:g}, {self.upper[axis]:g}); widen the "
                "domain or drop those rows."
            )

    def contains(self, points: ArrayLike) -> np.ndarray:
        array = self.read(points)
        inside = self._check_bounds(array.T).all(axis=0)
        if self.outline is not None:
            inside &= _import_outlines().contains(self.outline, array)
        if self.mask is not None:
            inside &= self.mask.contains(self.to_unit(array))
        return inside

    def mask_outside(self, values: np.ndarray, points: ArrayLike) -> np.ndarray:
        """Set `values` (..., m) to NaN at the points that the outline or the mask excludes."""
        return values if self.is_box else np.where(self.contains(points), values, np.nan)

    def locate_points(self, points: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the points in the unit cube, and which are in the box. The rest are centered."""
        array = self.read(points)
        unit, inside = self.to_unit(array).clip(0, 1), self._check_bounds(array.T).all(axis=0)
        unit[~inside] = 0.5
        return unit, inside

    def locate_traced_points(self, points: ArrayLike) -> tuple[Array, Array]:
        """`locate_points` inside a JAX trace, except that it also tests the outline or mask."""
        if not any(isinstance(leaf, Array) for leaf in jax.tree.leaves(points)):
            points = self.read(points)
        x = self._reshape_points(jnp.asarray(points, float))
        lower, upper = (jnp.asarray(bound, float)[None] for bound in (self.lower, self.upper))
        # Where the box is small beside its offset, rounding the bounds would shift it visibly.
        residuals = jnp.asarray(self._float32_residuals, float) * (x.dtype == jnp.float32)
        unit = (x - lower - residuals[:1]) / (upper - lower + jnp.diff(residuals, axis=0))

        tolerance = 2 * jnp.finfo(x.dtype).eps * jnp.maximum(jnp.abs(lower), jnp.abs(upper))
        inside = jnp.all((x >= lower - tolerance) & (x <= upper + tolerance), axis=1)
        if self.outline is not None:
            inside &= _import_outlines().contains_traced(self.outline, x, tolerance)
        if self.mask is not None:
            inside &= self.mask.contains(unit)
        return jnp.where(inside[:, None], unit, 0.5), inside

    def to_unit(self, points: np.ndarray) -> np.ndarray:
        def scale_rows(rows: np.ndarray) -> np.ndarray:
            unit = np.empty(rows.shape)
            for axis in range(self.ndim):  # faster than broadcasting over a short last axis
                unit[:, axis] = (rows[:, axis] - self.lower[axis]) / self.widths[axis]
            return unit

        return threads.transform_blocks(scale_rows, points)

    def from_unit(self, points: np.ndarray) -> np.ndarray:
        return np.minimum(self.lower + self.widths * points, self.upper)

    # Grids and meshes

    def scale_axes(self, unit_grid: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Convert the axes of a grid on the unit cube to the caller's coordinates."""
        axes = zip(unit_grid, self.lower, self.upper, strict=True)
        return [np.minimum(low + (high - low) * x, high) for x, low, high in axes]

    def build_lattice(
        self, count: int, *, centers: bool = False
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the axes and points of an even grid: from edge to edge, or at cell centers."""
        unit = (np.arange(count) + 0.5) / count if centers else np.linspace(0, 1, count)
        axes = self.scale_axes([unit] * self.ndim)
        return axes, build_host_grid_points(axes)

    def mark_nodes(self, unit_grid: Sequence[np.ndarray]) -> np.ndarray | bool:
        """Mark the nodes of a grid that are the nearest node to some point of the domain."""
        if self.outline is not None:
            return _import_outlines().mark_nodes(self.outline, self.scale_axes(unit_grid))
        return self.mask is None or self.mask.mark_nodes(unit_grid)

    def clip(self, mesh: Mesh) -> Mesh:
        """Cut polylines at the boundary; of other meshes, keep the faces wholly inside."""
        if self.is_box:
            return mesh
        if self.ndim == 2:
            return _import_outlines().clip(self.polygon, mesh)
        faces = mesh.faces[self.contains(mesh.vertices)[mesh.faces].all(axis=1)]
        used, faces = np.unique(faces, return_inverse=True)
        return Mesh(mesh.vertices[used], faces)

    # The pytree protocol

    def tree_flatten(self) -> tuple[tuple, tuple]:
        children = self.lower, self.upper, self._float32_residuals, self.mask
        return children, (self.names, self.outline)

    @classmethod
    def tree_unflatten(cls, static: tuple, children: tuple) -> "Domain":
        (names, outline), (lower, upper, residuals, mask) = static, children
        domain = cls(lower, upper, names, outline, mask)
        vars(domain)["_float32_residuals"] = residuals
        return domain

    def restore_bounds(self) -> "Domain":
        """Undo the rounding of the bounds by a 32-bit JAX computation."""
        bounds = np.stack([self.lower, self.upper], axis=-2)
        if bounds.dtype == np.float32:
            bounds = bounds.astype(float) + np.asarray(self._float32_residuals)
        lower, upper = np.moveaxis(bounds, -2, 0)
        return Domain(lower, upper, self.names, self.outline, jax.device_get(self.mask))

    @functools.cached_property
    def _float32_residuals(self) -> np.ndarray:
        """What rounding to float32 removes from the lower and the upper bounds, (2, d)."""
        bounds = np.stack([self.lower, self.upper], axis=-2)
        with np.errstate(over="ignore"):
            return np.nan_to_num(bounds - bounds.astype(np.float32), posinf=0, neginf=0)

    def _reshape_points[A: (np.ndarray, Array)](self, array: A) -> A:
        if array.ndim < 2 and (self.ndim == 1 or array.size in (0, self.ndim)):
            array = array.reshape(-1, self.ndim)
        if array.ndim != 2 or array.shape[1] != self.ndim:
            hint = " Transpose them." if array.ndim == 2 and len(array) == self.ndim else ""
            raise InputError(
                f"points must have the shape (m, {self.ndim}), not {array.shape}.{hint}"
            )
        return array

    def _check_bounds(self, coordinates: np.ndarray) -> np.ndarray:
        """Test each of the coordinates (d, m) against the bounds of its axis."""
        tolerance = 4 * np.spacing(np.maximum(np.abs(self.lower), np.abs(self.upper)))
        axes = zip(coordinates, self.lower - tolerance, self.upper + tolerance, strict=True)
        return np.array([(x >= low) & (x <= high) for x, low, high in axes])


def _is_outline(domain: object, ndim: int) -> bool:
    if isinstance(domain, str | Mapping) or hasattr(domain, "__geo_interface__"):
        return True
    return ndim == 2 and validation.as_floats(domain, "domain").size > 4


def _is_box(domain: object) -> bool:
    if _is_outline(domain, ndim=0):
        return False
    box = np.atleast_2d(validation.as_floats(domain, "domain"))
    return box.shape[1:] == (2,) and bool(np.isfinite(box).all() and np.all(np.diff(box) > 0))


def _read_box(domain: object, ndim: int | None) -> np.ndarray:
    """Return the lower and the upper bounds, in the shape (2, d)."""
    box = np.atleast_2d(validation.as_floats(domain, "domain"))
    if not _is_box(box) or ndim not in (None, len(box)):
        count = f"{ndim} " if ndim else ""
        raise InputError(
            f"domain must be {count}finite (lower, upper) pairs, one for each input and with "
            f"lower < upper, not {domain!r}."
        )
    return box.T.copy()


def _import_outlines() -> ModuleType:
    from jaxlevel.domains import outlines  # slow to import

    return outlines
