"""Converting command-line options to tables, domains and priors."""

import argparse
import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import shapely

import jaxlevel as jl
from jaxlevel.inputs import priors
from jaxlevel.io import tables

type DomainArgument = str | np.ndarray | dict | shapely.Geometry | None

PRIORS = {"default": None} | {name: build() for name, build in priors.SERIES.items()}

_NUMBER_PATTERN = r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*"


def split_names(text: str | None) -> list[str]:
    return [name.strip() for name in text.split(",")] if text else []


def read_input_table(
    args: argparse.Namespace, names: Sequence[str], boolean_columns: Collection[str] = ()
) -> tables.Table:
    return tables.read_table(
        args.file,
        names,
        encoding=args.encoding,
        decimal=args.decimal,
        sheet=args.sheet,
        group_column=getattr(args, "group", None),
        boolean_columns=boolean_columns,
    )


def read_domain(args: argparse.Namespace) -> DomainArgument:
    """Convert --domain or --cells to the `domain` argument of a fit."""
    if args.cells and args.domain:
        raise jl.InputError("Give --domain or --cells, not both.")
    if args.cells:
        return jl.mask(_read_coordinates(args.cells, args))
    if args.domain in (None, "hull"):
        return args.domain
    intervals = args.domain.split(",")
    if all(re.fullmatch(f"{_NUMBER_PATTERN}:{_NUMBER_PATTERN}", text) for text in intervals):
        return np.array([text.split(":") for text in intervals], float)
    path = Path(args.domain)
    if path.suffix.lower() in (".geojson", ".json"):
        return _read_geojson(path)
    return _read_coordinates(path, args).to_numpy()


def _read_coordinates(path: Path, args: argparse.Namespace) -> pd.DataFrame:
    inputs = split_names(args.inputs)
    table = tables.read_table(path, inputs, encoding=args.encoding, decimal=args.decimal)
    coordinates, dropped_count = tables.drop_incomplete_rows(table.numbers)
    if dropped_count:
        raise jl.InputError(
            f"{path} has a row with a missing coordinate. Use GeoJSON for several polygons."
        )
    return coordinates


def _read_geojson(path: Path) -> dict:
    tables.check_file_size(path)
    try:
        geojson = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise jl.InputError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(geojson, dict):
        raise jl.InputError(f"{path} is not GeoJSON: its top-level value is not an object.")
    return geojson
