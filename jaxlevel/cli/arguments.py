"""The commands and their options."""

import argparse
from pathlib import Path

from jaxlevel import __version__
from jaxlevel.api.regression import LIKELIHOODS

_EXAMPLES = {
    "regression": [
        "soil.csv --inputs x,y --response zinc --level 500 --out zinc-map",
        "soil.xlsx --inputs x,y --response zinc --level 500 --domain plain.geojson",
        "kits.csv --inputs x,y --response hits --likelihood binomial --trials tested --level 0.3",
        "days.parquet --inputs x,y --response ozone --group day --level 70 --out days",
    ],
    "signal": [
        "image.npy --level 0.5 --out edge",
        "cells.csv --inputs x,y --response height --level 160",
    ],
    "density": ["geyser.csv --inputs eruptions,waiting --mass 0.95 --out geyser"],
    "map": [
        "zinc-map/fit.jxl --level 800 --out zinc-800",
        "zinc-map/fit.jxl --level 500 --tolerance 0.01",
    ],
    "study": ["configs/battery.toml"],
    "demo": [""],
}
_TOLERANCE_HELP = "share of the labelled area that may be wrong, such as 0.01 (default 0)"
_FOOTER = """limits: 1 GiB per file, unless streamed; 1 to 4 inputs (3 for signal and density).
exit codes: 0 success; 1 a sampler or a batch member failed; 2 invalid input; 130 interrupted."""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="jaxlevel",
        description="Where does a noisy function cross a threshold, and how sure are we?",
        epilog=_format_epilog({name: lines[:1] for name, lines in _EXAMPLES.items()}),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="command", required=True)

    def add_command(name: str, description: str) -> argparse.ArgumentParser:
        command = subparsers.add_parser(
            name,
            help=description,
            description=f"{description.capitalize()}.",
            epilog=_format_epilog({name: _EXAMPLES[name]}),
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.add_argument("--json", action="store_true", help="print one JSON object")
        return command

    _add_regression_options(add_command("regression", "map a level from scattered measurements"))
    _add_signal_options(add_command("signal", "map a level in a noisy image or volume"))
    _add_density_options(add_command("density", "map the density of a sample of points"))

    command = add_command("map", "map another level of a saved fit")
    command.add_argument("file", type=Path, help="a fit.jxl, written by --out or Posterior.save")
    _add_map_options(command, allow_mass=True)

    add = add_command("study", "run or resume a simulation study").add_argument
    add("config", type=Path, help="a TOML file")
    add("--out", type=Path, metavar="DIR", help="output directory (default results/CONFIG_NAME)")
    add("--only", metavar="TEXT", default="", help="run only the cases whose name contains TEXT")
    add("--data", type=Path, metavar="DIR", help="directory of the fields (default: the config's)")
    add("--workers", type=int, metavar="N", default=1, help="processes for a study of fields")

    add = add_command("demo", "find a coastline from scattered soundings").add_argument
    add("--out", type=Path, metavar="DIR", default=Path("results/demo"), help="output directory")
    add("--tolerance", type=float, default=0.0, metavar="SHARE", help=_TOLERANCE_HELP)
    return parser


def _add_regression_options(command: argparse.ArgumentParser) -> None:
    add = _add_table_options(command, required=True).add_argument
    add("--response", required=True, metavar="NAME", help="response column, or A,B,... for a batch")
    add("--group", metavar="NAME", help="run a batch with one fit for each value of this column")
    add("--stream", action="store_true", help="read a Parquet file of any size in chunks")
    model = command.add_argument_group("model")
    add = model.add_argument
    add("--likelihood", choices=LIKELIHOODS, default="gaussian")
    add("--errors", metavar="NAME", help="column of known standard errors")
    add("--trials", metavar="NAME", help="for binomial: column of trial counts")
    add("--exposure", metavar="NAME", help="for counts: column of time, area or population")
    add("--covariates", metavar="A,B", help="columns with linear effects, held at their means")
    add("--prior", choices=["default", "spike-slab"], default="default")
    _add_domain_options(model)
    _add_map_options(command, allow_mass=False)


def _add_signal_options(command: argparse.ArgumentParser) -> None:
    add = _add_table_options(command, required=False).add_argument
    add("--response", metavar="NAME", help="response column of a table with one cell per row")
    add = command.add_argument_group("model").add_argument
    add("--noise", type=float, metavar="SD", help="standard deviation of the noise, if known")
    add("--missing", type=float, metavar="VALUE", help="value that marks a missing cell")
    priors = ["default", "matern", "cosine", "periodic", "spike-slab"]
    add("--prior", choices=priors, default="default")
    _add_map_options(command, allow_mass=False)


def _add_density_options(command: argparse.ArgumentParser) -> None:
    _add_table_options(command, required=True)
    model = command.add_argument_group("model")
    priors = ["default", "gaussian-wavelets", "laplace-wavelets"]
    model.add_argument("--prior", choices=priors, default="default")
    _add_domain_options(model)
    _add_map_options(command, allow_mass=True)


def _add_table_options(
    command: argparse.ArgumentParser, *, required: bool
) -> argparse._ArgumentGroup:
    file_types = "a CSV, TSV, Excel or Parquet table" + ("" if required else ", or a .npy array")
    command.add_argument("file", type=Path, help=file_types)
    group = command.add_argument_group("data")
    add = group.add_argument
    add("--inputs", required=required, metavar="A,B", help="coordinate columns")
    add("--sheet", metavar="NAME", help="workbook sheet, if several have the named columns")
    add("--encoding", default="utf-8-sig", help="encoding of a text file (default UTF-8)")
    add("--decimal", choices=[".", ","], help="decimal mark, if the file is ambiguous")
    return group


def _add_domain_options(group: argparse._ArgumentGroup) -> None:
    add = group.add_argument
    shapes = "hull, a GeoJSON file, a table of polygon vertices, or a box such as 0:1,0:5"
    add("--domain", metavar="SHAPE", help=shapes)
    add("--cells", type=Path, metavar="FILE", help="domain as a table of grid cell centres")


def _add_map_options(command: argparse.ArgumentParser, *, allow_mass: bool) -> None:
    group = command.add_argument_group("map")
    add = group.add_argument
    if allow_mass:
        exclusive = group.add_mutually_exclusive_group(required=True)
        exclusive.add_argument("--level", type=float, help="threshold")
        exclusive.add_argument("--mass", type=float, help="for a density: the region's probability")
    else:
        add("--level", required=True, type=float, help="threshold, in the units of the response")
    credibility_help = "probability that all labels are correct, up to --tolerance (default 0.95)"
    add("--credibility", type=float, default=0.95, help=credibility_help)
    add("--tolerance", type=float, default=0.0, metavar="SHARE", help=_TOLERANCE_HELP)
    add("--method", choices=["local", "studentized", "supnorm"], default="local")
    add("--side", choices=["both", "above", "below"], default="both", help="which side to label")
    add("--rho", type=float, help="inflation of the critical value (default: from the fit)")
    add("--draws", type=int, default=2000, help="number of posterior draws (default 2000)")
    add("--seed", type=int, default=0, help="PRNG seed (default 0)")
    add("--out", type=Path, metavar="DIR", help="directory for the map, the summary and the fit")
    formats = "png, svg, pdf, geojson, tiers.geojson, csv, parquet, ply"
    add("--formats", metavar="A,B", help=f"map formats: {formats}")


def _format_epilog(examples: dict[str, list[str]]) -> str:
    lines = [f"  jaxlevel {name} {line}" for name in examples for line in examples[name]]
    return "\n".join(["examples:", *lines, "", _FOOTER])
