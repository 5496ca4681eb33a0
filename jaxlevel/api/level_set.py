"""`jaxlevel.LevelSet`: a credible region, with its display and export."""

import os
from typing import TYPE_CHECKING, Any

from jaxlevel import validation
from jaxlevel.io import export
from jaxlevel.results.formatting import format_html_table, format_table
from jaxlevel.results.label_map import LABELS
from jaxlevel.results.region import Region

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_PLOTTED_DRAWS = 1000


class LevelSet(Region):
    """Where a function crosses a level, with a map of above, below and undecided.

    `Posterior.level_set` creates it. Volumes, components and distances leave out any part of the
    domain that lacks data.

    Attributes:
        credibility: The posterior probability that `guarantee` holds, before inflation.
        tolerance: The fraction of the labelled area that may be wrong; 0 for a strict map.
        method: "local", "studentized" or "supnorm".
        side: "both", or the only label that the map assigns.
        rho: The factor that inflates the critical value.
        critical_value: The threshold for a label divided by `rho`, with its Monte Carlo error: k in
            standard deviations, or for "supnorm" R on the link scale.
        mass: For a highest-density region, the probability within it; otherwise None.
    """

    def plot(
        self,
        target: "Axes | Figure | None" = None,
        *,
        show: str = "map",
        data: bool = True,
        draws: int = 0,
    ) -> "Axes | Figure":
        """Draw the level set. The map shows both `tiers`.

        Args:
            target: The axes or figure to draw on. By default, a new pyplot figure.
            show: "map", the pointwise "probability" or the "excursion" function.
            data: Whether to mark the observations.
            draws: The number of posterior draws to add: curves in 1-D, contours in 2-D.

        Returns:
            The axes in 1-D and 2-D, and the figure in 3-D and 4-D.

        Raises:
            InputError: If `show` or `draws` is invalid, or `target` is an `Axes` in 3-D or 4-D.
        """
        from jaxlevel.plots import level_sets  # slow to import

        validation.require_choice(show, "show", ["map", "probability", "excursion"])
        draws = validation.read_integer(draws, "draws", 0, _MAX_PLOTTED_DRAWS)
        return level_sets.draw_region(self, target, show=show, data=data, draws=draws)

    def export(self, path: str | os.PathLike) -> None:
        """Write a file atomically, in the format that its extension names.

        Args:
            path: Ends in .png, .svg or .pdf for the figure; .geojson for polygons and contours;
                .tiers.geojson for the polygons of both `tiers`; .json for the summary; .csv or
                .parquet for the grid; or .ply for a 3-D mesh.

        Raises:
            InputError: If the extension is unknown, or the format needs another dimension.
        """
        export.write_export(self, path)

    def summary(self) -> dict[str, Any]:
        """Summarize the result.

        Returns:
            The shares, the diagnostics and the settings that reproduce them, ready for JSON.
            "tiers" describes both `tiers`, with "no_data" apart from "undecided".
        """
        return export.build_summary(self)

    def geojson(self) -> dict[str, Any]:
        """Convert a 2-D map to GeoJSON.

        Returns:
            A FeatureCollection of the three classes, which tile the domain, and the contour. Its
            member "tiers" is another, which separates both `tiers` and the part with no data.

        Raises:
            InputError: If the level set is not 2-D.
        """
        return export.build_geojson(self)

    def to_frame(self, nodes: int | None = None) -> "pd.DataFrame":
        """Evaluate the map on an even grid, as a table.

        Args:
            nodes: The number of nodes per axis. By default 1001, 201, 41 or 17, by dimension.

        Returns:
            One row for each node in the domain: the inputs, `label`, `estimate`, `mean`, `sd`, the
            pointwise `probability`, `strict_label`, `tolerant_label` and `no_data` (0 or 1). These
            get the prefix `map_` if an input has such a name.

        Raises:
            InputError: If `nodes` is not an integer in range.
        """
        return export.to_frame(self, nodes)

    def to_xarray(self, nodes: int | None = None) -> "xr.Dataset":
        """Evaluate the map on an even grid, as a dataset.

        Args:
            nodes: As for `to_frame`.

        Returns:
            The variables of `to_frame`. Outside the domain, the labels are 0, `no_data` is 1 and
            the others are NaN.

        Raises:
            InputError: If `nodes` is not an integer in range.
        """
        return export.to_xarray(self, nodes)

    def __repr__(self) -> str:
        return f"{self._format_heading()}\n{format_table(self._format_rows())}"

    def _repr_html_(self) -> str:
        image = f'<img alt="map" src="data:image/png;base64,{export.render_thumbnail(self)}">'
        return format_html_table(self._format_heading(), self._format_rows()) + image

    def _format_heading(self) -> str:
        return f"Level set of {self.title}, credibility {100 * self.credibility:g}%"

    def _format_rows(self) -> dict[str, str]:
        rows = {"map": _format_tier(self)}
        if self.domain.longitude_axis is not None:
            rows["map"] += " (by square degrees, not by ground area)"
        name = "strict" if self.tolerance else "tolerant"
        rows[f"{name} map"] = _format_tier(self.tiers[name])
        if no_data := export.compute_disjoint_shares(self)["no_data"]:
            rows["no data"] = f"{no_data:.1%} of the domain is too far from the data for any label"
        value, error = self.critical_value
        method = self.method if self.side == "both" else f"{self.method}, {self.side} only"
        rows["method"] = (
            f"{method}; critical value {value:.3g} (+/- {error:.1g}) x rho {self.rho:.2f}"
        )
        return rows | self.posterior.diagnostics.format_rows()


def _format_tier(region: Region) -> str:
    shares = export.compute_disjoint_shares(region)
    return f"{', '.join(f'{shares[name]:.1%} {name}' for name in LABELS)}; {region.guarantee}"
