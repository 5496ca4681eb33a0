"""Computing a command's level set, and printing and writing the results."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import jaxlevel as jl
from jaxlevel import validation
from jaxlevel.api.density import DensityPosterior
from jaxlevel.cli.options import split_names
from jaxlevel.io import export
from jaxlevel.io.files import write_atomically, write_png
from jaxlevel.results.tiers import read_tolerance

type Summary = dict[str, Any]  # a JSON object

SUMMARY_FILE, FIT_FILE, RESIDUALS_FILE = "summary.json", "fit.jxl", "residuals.png"
# By the number of inputs.
_DEFAULT_FORMATS = {
    1: ["png"],
    2: ["png", "geojson", "tiers.geojson"],
    3: ["png", "ply"],
    4: ["png"],
}
_REQUIRED_NDIM = {"geojson": 2, "tiers.geojson": 2, "ply": 3}


def prepare_outputs(args: argparse.Namespace, ndim: int) -> None:
    """Validate the output options and create --out, so that errors come before the fit."""
    validation.read_credibility(args.credibility, args.draws)
    read_tolerance(args.tolerance)
    if args.formats and not args.out:
        raise jl.InputError("--formats needs --out.")
    if not args.out:
        return
    supported = [suffix[1:] for suffix in export.FORMATS if suffix != ".json"]
    for name in split_names(args.formats):
        validation.require_choice(name.lower(), "Each of --formats", supported)
        if (required := _REQUIRED_NDIM.get(name.lower(), ndim)) != ndim:
            raise jl.InputError(f"The format {name} needs {required} inputs, not {ndim}.")
    filenames = [SUMMARY_FILE, RESIDUALS_FILE, *list_map_files(args, ndim)]
    if args.command != "map":
        filenames.append(FIT_FILE)
    check_inputs_not_overwritten(args, [args.out / name for name in filenames])
    args.out.mkdir(parents=True, exist_ok=True)


def check_inputs_not_overwritten(args: argparse.Namespace, outputs: list[Path]) -> None:
    sources = (getattr(args, option, None) for option in ("file", "domain", "cells"))
    for source in filter(Path.exists, map(Path, filter(None, sources))):
        if any(output.exists() and output.samefile(source) for output in outputs):
            raise jl.InputError(f"The output would overwrite {source}; choose another --out.")


def list_map_files(args: argparse.Namespace, ndim: int = 0) -> list[str]:
    """Return the filenames for --formats, or else for the default formats of `ndim`, if given."""
    formats = split_names(args.formats) or _DEFAULT_FORMATS.get(ndim, [])
    return [f"map.{name.lower()}" for name in formats]


def compute_level_set(posterior: jl.Posterior, args: argparse.Namespace) -> jl.LevelSet:
    names = "tolerance", "method", "side", "rho", "draws", "seed"
    options = {name: getattr(args, name) for name in names}
    if getattr(args, "mass", None) is not None:
        if not isinstance(posterior, DensityPosterior):
            raise jl.InputError("--mass applies to a density; give --level.")
        options["mass"] = args.mass
    return posterior.level_set(args.level, args.credibility, **options)


def write_outputs(
    posterior: jl.Posterior, args: argparse.Namespace, dropped_count: int = 0
) -> None:
    """Compute the level set, write the files of --out, and print the summary."""
    written, is_new_fit = [], args.command != "map"
    if args.out and is_new_fit:  # saved first, so that it survives an error in the level set
        posterior.save(args.out / FIT_FILE)
        written.append(FIT_FILE)
    level_set = compute_level_set(posterior, args)
    summary = build_summary(level_set, args, dropped_count)
    if args.out:
        map_files = list_map_files(args, posterior.domain.ndim)
        write_level_set(level_set, summary, args.out, map_files)
        written += [*map_files, SUMMARY_FILE]
        if is_new_fit and posterior.data and posterior.data.residuals is not None:
            from matplotlib.figure import Figure  # slow to import

            write_png(posterior.plot_residuals(Figure()), args.out / RESIDUALS_FILE, dpi=150)
            written.append(RESIDUALS_FILE)
        print_status(f"Wrote {', '.join(written)} to {args.out}")
    print_summary(level_set, summary, as_json=args.json)


def build_summary(
    level_set: jl.LevelSet, args: argparse.Namespace, dropped_count: int = 0
) -> Summary:
    """Return the level set's summary, with the options that reproduce it."""
    options = json.loads(json.dumps(vars(args), default=str))
    return level_set.summary() | {"rows_dropped": dropped_count, "options": options}


def write_level_set(
    level_set: jl.LevelSet, summary: Summary, directory: Path, map_files: list[str]
) -> None:
    """Write the maps and then the summary, whose presence marks the directory as complete."""
    for name in map_files:
        level_set.export(directory / name)
    with write_atomically(directory / SUMMARY_FILE) as file:
        file.write(json.dumps(summary | export.build_geometry(level_set)).encode())


def print_summary(level_set: jl.LevelSet, summary: Summary, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(summary))
        return
    print(level_set)
    if summary["rows_dropped"]:
        print(f"Rows dropped for a missing value: {summary['rows_dropped']:,}")
    for crossing in summary.get("crossings", []):
        verb = "Rises" if crossing["rising"] else "Falls"
        print(verb + " at {location:.6g} ({lower:.6g} to {upper:.6g})".format(**crossing))


def print_status(message: str) -> None:
    print(message, file=sys.stderr, flush=True)
