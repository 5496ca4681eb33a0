"""`jaxlevel signal`."""

import argparse
import math

import numpy as np
import xarray as xr

import jaxlevel as jl
from jaxlevel import validation
from jaxlevel.api.signal import MAX_CELLS
from jaxlevel.cli import options, outputs
from jaxlevel.io.tables import drop_incomplete_rows

_MAX_CELLS_PER_ROW = 20  # a sparser table is scattered data, not a grid


def run_command(args: argparse.Namespace) -> None:
    is_array = args.file.suffix.lower() == ".npy"
    image, dropped_count = (_read_array(args), 0) if is_array else _read_cells(args)
    outputs.prepare_outputs(args, image.ndim)
    if args.missing is not None:
        image = image.where(image != args.missing)
    outputs.print_status(f"Fitting {' x '.join(map(str, image.shape))} cells")
    posterior = jl.signal(image, prior=options.PRIORS[args.prior], noise=args.noise, seed=args.seed)
    outputs.write_outputs(posterior, args, dropped_count)


def _read_array(args: argparse.Namespace) -> xr.DataArray:
    try:
        values = np.lib.format.open_memmap(args.file, "r")
    except (ValueError, EOFError) as error:
        raise jl.InputError(f"{args.file} is not a .npy array of numbers: {error}") from None
    if values.size > MAX_CELLS:
        raise jl.InputError(f"{args.file} has {values.size:,} cells; the limit is {MAX_CELLS:,}.")
    names = options.split_names(args.inputs) or [f"x{axis}" for axis in range(values.ndim)]
    if len(set(names)) != values.ndim:
        raise jl.InputError(f"--inputs must name each of the array's {values.ndim} axes once.")
    validation.as_floats(values[(slice(1),) * values.ndim], str(args.file))  # checks the dtype
    return xr.DataArray(values, dims=names, name=args.response or "value")


def _read_cells(args: argparse.Namespace) -> tuple[xr.DataArray, int]:
    """Return the grid of a table with one cell per row, and the number of incomplete rows."""
    if not args.inputs or not args.response:
        raise jl.InputError(
            "A table needs --inputs and --response, and one cell per row. Save a matrix as .npy."
        )
    table = options.read_input_table(args, [*options.split_names(args.inputs), args.response])
    rows, dropped_count = drop_incomplete_rows(table.numbers)
    *inputs, response = rows.columns
    remedy = "use `jaxlevel regression` for scattered or repeated observations"
    if (repeated := rows.duplicated(inputs)).any():
        raise jl.InputError(f"Line {repeated.idxmax()} repeats a cell; {remedy}.")
    if math.prod(rows[inputs].nunique().tolist()) > min(_MAX_CELLS_PER_ROW * len(rows), MAX_CELLS):
        raise jl.InputError(f"The rows do not lie on a grid; {remedy}.")
    return rows.set_index(inputs)[response].to_xarray(), dropped_count
