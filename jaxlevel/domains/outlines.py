"""Polygonal domains in the plane. Shapely is slow to import, so import this module lazily."""

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
import shapely
from jax import Array
from shapely.errors import ShapelyError
from shapely.geometry import shape

from jaxlevel import validation
from jaxlevel.domains.cell_mask import compute_cell_edges
from jaxlevel.errors import InputError
from jaxlevel.parallel.chunks import get_chunk_size
from jaxlevel.sets.isosurfaces import Mesh

MAX_VERTICES = 10**6
_MAX_GRID_OFFSET = 0.3  # of a cell center from its grid position, in steps
_INDEX_LOCK = threading.Lock()


def read_outline(spec: object, ndim: int, x: np.ndarray | None = None) -> shapely.Geometry:
    """Read vertices, GeoJSON, an object with `__geo_interface__`, or "hull" of the data `x`."""
    if ndim != 2:
        raise InputError(f"A polygon, mask or hull needs two inputs, not {ndim}.")
    if isinstance(spec, str):
        validation.require_choice(spec, "domain, as text,", ["hull"])
        if x is None:
            raise InputError('domain="hull" needs data; pass the polygon itself.')
        parts = [shapely.convex_hull(shapely.linestrings(x))]
    elif isinstance(geojson := getattr(spec, "__geo_interface__", spec), Mapping):
        try:
            parts = [shape(geometry) for geometry in _list_geometries(geojson)]
        except (AttributeError, LookupError, TypeError, ValueError, ShapelyError) as error:
            raise InputError(f"The domain is not valid GeoJSON ({error!r}).") from None
    else:
        parts = [shapely.Polygon(_read_coordinates(spec, "The domain's vertices"))]
    if shapely.get_num_coordinates(parts).sum() > MAX_VERTICES:
        raise InputError(f"The domain has over {MAX_VERTICES:,} vertices; simplify it.")
    if not parts or not all(part.geom_type.endswith("Polygon") and part.area for part in parts):
        raise InputError("The domain must consist of polygons, each with some area.")
    for part in parts:
        if not part.is_valid:
            raise InputError(f"The domain is not a valid polygon: {shapely.is_valid_reason(part)}.")
    outline = shapely.force_2d(shapely.union_all(parts))
    if x is not None and not contains(outline, x).any():
        raise InputError(
            f"No row lies in the domain, whose bounds are {outline.bounds}. Check that it has the "
            "inputs' units, and their order."
        )
    return outline


def build_box(lower: np.ndarray, upper: np.ndarray) -> shapely.Geometry:
    return shapely.box(*lower, *upper)


def build_from_centers(centers: object) -> shapely.Geometry:
    """Unite the cells of an even grid that have these centers."""
    points = _read_coordinates(centers, "The cells' centres")
    gaps = [np.diff(np.unique(column)) for column in points.T]
    steps = np.array([gap.min() if len(gap) else np.nan for gap in gaps])
    position = (points - points.min(axis=0)) / steps
    if not np.abs(position - position.round()).max() < _MAX_GRID_OFFSET:
        raise InputError("The cells' centres must lie on an even grid, over two rows and columns.")
    cells = np.unique(position.round(), axis=0)
    steps = np.ptp(points, axis=0) / cells.max(axis=0)
    corner = points.min(axis=0) - steps / 2
    return shapely.transform(_unite_unit_cells(cells), lambda index: corner + steps * index)


def unite_cells(cells: np.ndarray, edges: Sequence[np.ndarray]) -> shapely.Geometry:
    """Unite the cells with sorted indices (m, 2), in a grid with these edges along each axis."""

    def to_coordinates(index: np.ndarray) -> np.ndarray:
        i, j = index.astype(int).T
        return np.column_stack([edges[0][i], edges[1][j]])

    return shapely.transform(_unite_unit_cells(cells), to_coordinates)


def contains(outline: shapely.Geometry, points: np.ndarray) -> np.ndarray:
    """Test which points lie in the outline or on its boundary."""
    with _lock_index(outline):
        return shapely.intersects_xy(outline, points)


def contains_traced(outline: shapely.Geometry, points: Array, tolerance: Array) -> Array:
    """`contains` in JAX, by ray casting. The boundary is widened by `tolerance`, (1, 2)."""
    edges = np.concatenate([np.stack([ring[:-1], ring[1:]]) for ring in get_rings(outline)], axis=1)

    def contains_point(point: Array) -> Array:
        start, end = ((jnp.asarray(ends, float) - point[None]) / tolerance for ends in edges)
        (x0, y0), (x1, y1) = start.T, end.T
        cross_product = x0 * y1 - x1 * y0
        crosses_ray = ((y0 > 0) != (y1 > 0)) & ((cross_product > 0) == (y1 > y0))
        in_bounds = (jnp.minimum(start, end) <= 1) & (jnp.maximum(start, end) >= -1)
        on_edge = in_bounds.all(axis=1) & (jnp.abs(cross_product) <= jnp.hypot(x1 - x0, y1 - y0))
        return (crosses_ray.sum() % 2 == 1) | on_edge.any()

    return jax.lax.map(contains_point, points, batch_size=get_chunk_size(edges.size))


def mark_nodes(outline: shapely.Geometry, grid: Sequence[np.ndarray]) -> np.ndarray:
    """Mark the nodes of a grid whose own cell intersects the outline."""
    x, y = map(compute_cell_edges, grid)
    with _lock_index(outline):
        return shapely.intersects(outline, shapely.box(x[:-1, None], y[:-1], x[1:, None], y[1:]))


def clip(outline: shapely.Geometry, mesh: Mesh) -> Mesh:
    if not len(mesh.faces):
        return Mesh.from_polylines([])
    pieces = shapely.intersection([*map(shapely.linestrings, mesh.to_polylines())], outline)
    lines = [part for part in shapely.get_parts(pieces) if part.length]
    merged = shapely.get_parts(shapely.line_merge(shapely.MultiLineString(lines), directed=True))
    return Mesh.from_polylines([shapely.get_coordinates(line) for line in merged])


def get_rings(outline: shapely.Geometry) -> list[np.ndarray]:
    """Return the closed rings: outer ones counterclockwise, and holes clockwise."""
    polygons = shapely.get_parts(shapely.orient_polygons(outline))
    return [shapely.get_coordinates(ring) for ring in shapely.get_rings(polygons)]


def _unite_unit_cells(cells: np.ndarray) -> shapely.Geometry:
    # Joining each column's runs of cells first leaves far fewer boxes to unite.
    starts = np.r_[True, np.any(np.diff(cells, axis=0) != [0, 1], axis=1)]
    return shapely.union_all(shapely.box(*cells[starts].T, *(cells[np.roll(starts, -1)] + 1).T))


@contextlib.contextmanager
def _lock_index(outline: shapely.Geometry) -> Iterator[None]:
    """A prepared geometry builds its spatial index lazily, which is not thread-safe."""
    with _INDEX_LOCK:
        shapely.prepare(outline)
        yield


def _list_geometries(geojson: Mapping) -> list[Mapping]:
    members = geojson.get("features") or geojson.get("geometries")
    if members is not None:
        return [geometry for member in members for geometry in _list_geometries(member)]
    return _list_geometries(geojson["geometry"]) if "geometry" in geojson else [geojson]


def _read_coordinates(values: object, name: str) -> np.ndarray:
    points = validation.as_floats(values, name)
    if points.ndim != 2 or points.shape[1] != 2 or len(points) < 3:
        raise InputError(f"{name} must have the shape (k, 2), with k > 2, not {points.shape}.")
    validation.require_finite(points, name)
    return points
