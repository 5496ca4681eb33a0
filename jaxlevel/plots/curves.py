"""A one-dimensional fit, drawn over its map."""

import functools

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from jaxlevel.plots import maps, style
from jaxlevel.results import bands
from jaxlevel.results.region import Region

_NODES = 2000


def draw_curve(region: Region, axes: Axes, show: str, data: bool, draws: int) -> None:
    posterior, domain = region.posterior, region.domain
    (x,), _ = domain.build_lattice(_NODES)
    strict, tolerant = region.tiers.values()
    codes, inside = strict.classify(x) + tolerant.classify(x), domain.contains(x)
    unsupported = inside & posterior.lacks_data(x)
    shade = functools.partial(
        axes.fill_between, x, 0, 1, transform=axes.get_xaxis_transform(), step="mid"
    )
    for code, color in style.TIER_COLORS.items():
        # Each run extends to the next node, so that a run of one node has a width.
        in_class = inside & (codes == code)
        in_class[1:] |= in_class[:-1]
        shade(where=in_class.tolist(), color=color, alpha=0.75, lw=0)
    shade(where=unsupported.tolist(), **style.NO_DATA)
    handles = style.create_legend_patches(region, no_data=bool(unsupported.any()))
    axes.set_xlim(x[0], x[-1])

    if show == "map":
        handles += _draw_function(region, axes, x, data, draws)
        style.label_axes(axes, domain.names[0], posterior.response.name)
    else:
        axes.plot(x, maps.evaluate_view(region, show, x), color=style.FOREGROUND)
        style.label_axes(axes, domain.names[0], maps.VIEW_LABELS[show])
    style.add_legend(axes, handles)


def _draw_function(
    region: Region, axes: Axes, x: np.ndarray, data: bool, draws: int
) -> list[Artist]:
    posterior, geometry = region.posterior, region.geometry
    band = bands.compute_band(posterior, x, region.threshold, region.method)
    estimate, lower, upper = np.where(
        posterior.lacks_data(x), np.nan, [posterior.estimate(x), *band]
    )
    handles: list[Artist] = [
        *axes.plot(x, estimate, color=style.FOREGROUND, label="estimate"),
        axes.fill_between(
            x, lower, upper, color=style.MUTED, alpha=0.3, linewidth=0, label="margin for a label"
        ),
        axes.axhline(
            region.level, color=style.FOREGROUND, linestyle="--", linewidth=1, label="level"
        ),
    ]
    if draws:
        nodes = region.domain.from_unit(geometry.grid[0])
        gaps = np.array(list(geometry.iterate_draw_gaps(draws)))
        values = posterior.response.from_unit(geometry.unit_level + gaps)
        curves = region.domain.mask_outside(values, nodes).T
        handles += axes.plot(nodes, curves, color=style.MUTED, lw=0.4, label="posterior draws")[:1]
    if data and posterior.data is not None:
        inputs = posterior.data.x[:, 0]
        responses = np.zeros(len(inputs)) if posterior.data.y is None else posterior.data.y
        size = np.clip(2000 / len(inputs), 1, 10)
        handles.append(
            axes.scatter(
                inputs, responses, s=size, color=style.FOREGROUND, linewidths=0, label="readings"
            )
        )
    return handles
