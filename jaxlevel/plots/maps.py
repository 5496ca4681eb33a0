"""A two-dimensional map, or a slice of a higher-dimensional one."""

import functools
from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.contour import QuadContourSet
from matplotlib.lines import Line2D
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from jaxlevel.domains.domain import Domain
from jaxlevel.plots import style
from jaxlevel.results.diagnostics import RowSample
from jaxlevel.results.region import SIDES, Region

VIEW_LABELS = {
    "probability": "pointwise probability of being above",
    "excursion": "excursion function",
}
_PROBABILITY_LEVELS = [0, 0.01, 0.05, 0.2, 0.5, 0.8, 0.95, 0.99, 1]
_MIN_NODES, _MAX_NODES = 400, 513  # along each axis of a 2-D map
_MAX_MARKERS = 5000
_MAX_EQUAL_ASPECT_RATIO = 2.5  # of a box whose inputs probably share one unit


def evaluate_view(region: Region, show: str, points: np.ndarray) -> np.ndarray:
    """Evaluate the "probability" or the "excursion" function."""
    if show == "probability":
        return region.pointwise_probability(points)
    return region.excursion(points)


def draw_map(region: Region, axes: Axes, show: str, data: bool, draws: int) -> None:
    posterior, geometry = region.posterior, region.geometry
    nodes = int(np.clip(max(geometry.settings.grid), _MIN_NODES, _MAX_NODES))
    filled = draw_slice(region, axes, show, (), nodes)
    handles = style.create_legend_patches(
        region, labels=show == "map", no_data=posterior.diagnostics.lacking_data > 0
    )
    if show != "map":
        label = VIEW_LABELS[show]
        axes.figure.colorbar(filled, ax=axes, label=label, location="bottom", shrink=0.7)
    handles.append(Line2D([], [], color=style.FOREGROUND, linewidth=1.2, label="estimated contour"))

    if draws:
        meshes = map(geometry.extract_linear_mesh, geometry.iterate_draw_gaps(draws))
        lines = [line for mesh in meshes for line in mesh.to_polylines()]
        axes.add_collection(LineCollection(lines, colors=style.MUTED, linewidths=0.4, alpha=0.5))
        handles.append(Line2D([], [], color=style.MUTED, linewidth=0.4, label="posterior contours"))
    if data and posterior.data is not None:
        handles += _draw_observations(posterior.data, region.level, axes)
    style.add_legend(axes, handles)


def draw_slice(
    region: Region, axes: Axes, show: str, fixed: Sequence[float], nodes: int
) -> QuadContourSet:
    """Draw the first two inputs, with the others held at `fixed`. Return the filled contours."""
    domain, existing = region.domain, set(axes.collections)
    x, y = np.meshgrid(*(np.linspace(domain.lower[i], domain.upper[i], nodes) for i in (0, 1)))
    points = np.column_stack([x.ravel(), y.ravel(), np.tile(fixed, (x.size, 1))])

    def to_image(values: np.ndarray) -> np.ndarray:
        # A 2-D domain gets a clip path instead, which is exact.
        return (values if domain.ndim == 2 else domain.mask_outside(values, points)).reshape(
            x.shape
        )

    margin = to_image(region.margin(points))
    if show == "map":
        strict, tolerant = (tier.threshold / region.threshold for tier in region.tiers.values())
        tolerant = min(tolerant, strict * (1 - 1e-9))  # `contourf` needs increasing levels
        colors = [
            color if code * SIDES[region.side] >= 0 else style.UNDECIDED
            for code, color in style.TIER_COLORS.items()
        ]
        levels = [-strict, -tolerant, tolerant, strict]
        filled = axes.contourf(x, y, margin, levels, colors=colors, extend="both")
    else:
        values = to_image(evaluate_view(region, show, points)).clip(1e-9, 1 - 1e-9)
        colormap = style.PROBABILITY_COLORMAP if show == "probability" else "cividis"
        filled = axes.contourf(x, y, values, _PROBABILITY_LEVELS, cmap=colormap)
    if np.any(margin < 0) and np.any(margin > 0):
        axes.contour(
            x, y, margin, [0], colors=style.FOREGROUND, linewidths=_choose_line_width(margin)
        )

    unit_points, _ = domain.locate_points(points)
    unsupported = ~region.posterior.support.contains(unit_points).reshape(x.shape)
    if unsupported.any():
        hatched = axes.contourf(x, y, unsupported, [0.5, 1.5], colors="white", zorder=2.5)
        hatched.set(**style.NO_DATA)
    if domain.ndim == 2 and not domain.is_box:
        _clip_to_outline(domain, axes, set(axes.collections) - existing)
    _format_axes(domain, axes)
    return filled


def _choose_line_width(margin: np.ndarray) -> float:
    """Return a width in points that is smaller for a long contour, which would hide the map."""
    crossing_count = sum(np.count_nonzero(np.diff(margin > 0, axis=axis)) for axis in (0, 1))
    length = crossing_count / len(margin)  # in sides of the map
    return float(np.clip(8 / max(length, 1), 0.25, 1.2))


def _clip_to_outline(domain: Domain, axes: Axes, artists: Iterable[Artist]) -> None:
    from jaxlevel.domains.outlines import get_rings  # slow to import

    path = Path.make_compound_path(*(Path(ring, closed=True) for ring in get_rings(domain.polygon)))
    patch = PathPatch(path, fill=False, color=style.MUTED, linewidth=0.6, zorder=2.6)
    axes.add_patch(patch)
    for artist in artists:
        artist.set_clip_path(patch)


def _format_axes(domain: Domain, axes: Axes) -> None:
    style.label_axes(axes, *domain.names[:2])
    axes.set(xlim=(domain.lower[0], domain.upper[0]), ylim=(domain.lower[1], domain.upper[1]))
    axes.locator_params(nbins=5)
    width, height = domain.widths[:2]
    if (longitude := domain.longitude_axis) is not None:
        latitude = (domain.lower + domain.widths / 2)[1 - longitude]
        degree_ratio = np.cos(np.radians(latitude))
        axes.set_aspect(degree_ratio if longitude else 1 / degree_ratio)
    elif max(width / height, height / width) < _MAX_EQUAL_ASPECT_RATIO:
        axes.set_aspect("equal")


def _draw_observations(data: RowSample, level: float, axes: Axes) -> list[Artist]:
    rows = slice(None, None, -(-len(data.x) // _MAX_MARKERS))
    x = data.x[rows]
    groups = [(x, style.FOREGROUND, "point")]
    if data.y is not None:
        above = data.y[rows] >= level
        groups = [
            (x[above], style.FOREGROUND, "reading above"),
            (x[~above], "white", "reading below"),
        ]
    size = np.clip(2500 / len(x), 1.5, 14)
    scatter = functools.partial(axes.scatter, edgecolors=style.FOREGROUND, zorder=3, clip_on=False)
    for points, color, _ in groups:
        scatter(points[:, 0], points[:, 1], s=size, c=color, linewidths=size / 25)
    marker = functools.partial(Line2D, [], [], ls="", marker="o", ms=4, mec=style.FOREGROUND)
    return [marker(mfc=color, label=label) for _, color, label in groups]
