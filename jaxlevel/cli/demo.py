"""`jaxlevel demo`: the coast of Vancouver Island, from soundings at scattered points."""

import argparse

import numpy as np
import pandas as pd
from matplotlib import cbook
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

import jaxlevel as jl
from jaxlevel.cli import outputs
from jaxlevel.io.files import write_png
from jaxlevel.plots import style
from jaxlevel.results.tiers import read_tolerance

_SOUNDING_COUNT = 2000
_TRUTH_COLOR = "#b2187a"


def run_command(args: argparse.Namespace) -> None:
    tolerance = read_tolerance(args.tolerance)
    args.out.mkdir(parents=True, exist_ok=True)
    with np.load(str(cbook.get_sample_data("topobathy.npz", asfileobj=False))) as sample:
        longitude, latitude = np.meshgrid(sample["longitude"] - 360, sample["latitude"])
        elevation = sample["topo"]
    columns = {"longitude": longitude, "latitude": latitude, "elevation (m)": elevation}
    grid = pd.DataFrame({name: values.ravel() for name, values in columns.items()})
    soundings = grid.sample(_SOUNDING_COUNT, random_state=0)

    posterior = jl.regression(soundings.iloc[:, :2], soundings.iloc[:, 2])
    coast = posterior.level_set(0.0, tolerance=tolerance)
    outputs.print_summary(coast, outputs.build_summary(coast, args), as_json=args.json)

    figure = style.prepare_figure(Figure(), 9, 5.6)
    axes = figure.add_subplot()
    coast.plot(axes, data=False)
    axes.contour(longitude, latitude, elevation, [0], colors=_TRUTH_COLOR, linewidths=0.7)
    truth = Line2D([], [], color=_TRUTH_COLOR, linewidth=0.7, label="coast in the full grid")
    style.add_legend(axes, [*axes.get_legend().legend_handles, truth])  # type: ignore[union-attr]
    write_png(figure, args.out / "map.png", dpi=130, bbox_inches="tight")
    outputs.print_status(f"Wrote {args.out / 'map.png'}")
