"""Three and four dimensions: a grid of slices, and in three a view of the surface."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from jaxlevel.plots import maps, style
from jaxlevel.results.region import Region

if TYPE_CHECKING:
    from mpl_toolkits.mplot3d import Axes3D  # type: ignore[import-untyped]


def draw_slices(region: Region, figure: Figure, show: str) -> None:
    domain = region.domain
    if domain.ndim == 3:
        layout = figure.add_gridspec(2, 5)
        positions = (np.arange(6)[:, None] + 0.5) / 6
        _draw_surface(region, figure.add_subplot(layout[:, 3:], projection="3d"))
    else:
        layout = figure.add_gridspec(3, 3)
        positions = (np.array(list(np.ndindex(3, 3))) + 0.5) / 3

    panels = [figure.add_subplot(layout[divmod(index, 3)]) for index in range(len(positions))]
    for axes, position in zip(panels, positions, strict=True):
        fixed = domain.lower[2:] + position * domain.widths[2:]
        filled = maps.draw_slice(region, axes, show, fixed, nodes=150)
        inputs = zip(domain.names[2:], fixed, strict=True)
        title = ", ".join(f"{name} = {value:.4g}" for name, value in inputs)
        axes.set_title(title, fontsize="medium", **style.PLAIN_TEXT)
        axes.set_aspect("auto")
        axes.label_outer()

    handles = style.create_legend_patches(
        region, labels=show == "map", no_data=region.posterior.diagnostics.lacking_data > 0
    )
    if show != "map":
        figure.colorbar(filled, ax=panels, label=maps.VIEW_LABELS[show])
    handles.append(Line2D([], [], color=style.FOREGROUND, label="estimated contour"))
    figure.legend(handles=handles, loc="outside lower center", ncols=len(handles), frameon=False)


def _draw_surface(region: Region, axes: "Axes3D") -> None:
    domain, (vertices, faces) = region.domain, region.geometry.supported_mesh
    if len(faces):
        axes.plot_trisurf(
            *vertices.T, triangles=faces, color=style.SURFACE, linewidth=0, antialiased=False
        )
    for axis, name in zip((axes.xaxis, axes.yaxis, axes.zaxis), domain.names, strict=True):
        axis.set_label_text(name, **style.PLAIN_TEXT)
    xlim, ylim, zlim = zip(domain.lower, domain.upper, strict=True)
    axes.set(xlim=xlim, ylim=ylim, zlim=zlim)
    axes.locator_params(nbins=4)
    axes.set_box_aspect(None, zoom=0.8)
    axes.set_title("estimated surface", fontsize="medium")
