"""`jaxlevel regression`."""

import argparse
from pathlib import Path

import pandas as pd

import jaxlevel as jl
from jaxlevel.cli import options, outputs
from jaxlevel.cli.batch import run_batch
from jaxlevel.io import tables
from jaxlevel.io.files import open_parquet


def run_command(args: argparse.Namespace) -> int:
    inputs, covariates = options.split_names(args.inputs), options.split_names(args.covariates)
    if args.stream:
        _run_stream(args, inputs)
        return 0
    domain, prior = options.read_domain(args), options.PRIORS[args.prior]
    per_row = {"noise": args.errors, "trials": args.trials, "exposure": args.exposure}
    per_row = {argument: column for argument, column in per_row.items() if column}
    shared_columns = [*inputs, *covariates, *per_row.values()]
    table = _read_responses(args, shared_columns)

    def fit_rows(rows: pd.DataFrame) -> jl.Posterior:
        """Fit `rows`, which has the shared columns and then one response."""
        x, y, extra = rows.iloc[:, : len(inputs)], rows.iloc[:, -1], rows.iloc[:, len(inputs) : -1]
        columns = {name: extra.iloc[:, i] for i, name in enumerate(per_row, len(covariates))}
        if covariates:
            columns["covariates"] = extra.iloc[:, : len(covariates)]
        return jl.regression(
            x, y, domain=domain, likelihood=args.likelihood, prior=prior, seed=args.seed, **columns
        )

    if is_batch := args.group or table.numbers.shape[1] > len(shared_columns) + 1:
        args.out = args.out or Path(f"{args.file.stem}-maps")
    outputs.prepare_outputs(args, len(inputs))
    if is_batch:
        return run_batch(args, table, len(shared_columns), fit_rows, domain)
    rows, dropped_count = tables.drop_incomplete_rows(table.numbers)
    outputs.print_status(f"Fitting {len(rows):,} rows")
    outputs.write_outputs(fit_rows(rows), args, dropped_count)
    return 0


def _read_responses(args: argparse.Namespace, shared_columns: list[str]) -> tables.Table:
    """Read --response as one column if the file has that name, and else as a list of names."""

    def read_columns(responses: list[str]) -> tables.Table:
        boolean_columns = responses if args.likelihood == "binomial" else []
        return options.read_input_table(args, [*shared_columns, *responses], boolean_columns)

    try:
        return read_columns([args.response])
    except tables.ColumnLookupError:
        if "," not in args.response:
            raise
        return read_columns(options.split_names(args.response))


def _run_stream(args: argparse.Namespace, inputs: list[str]) -> None:
    outputs.prepare_outputs(args, len(inputs))
    other_columns = [args.group, args.errors, args.trials, args.exposure, args.covariates]
    if any(other_columns) or (args.likelihood, args.prior) != ("gaussian", "default"):
        raise jl.InputError("--stream supports only one response and the default model.")
    outputs.print_status(f"Streaming {args.file}")
    with open_parquet(args.file) as file:
        *inputs, response = tables.find_columns(file.schema_arrow.names, [*inputs, args.response])
    domain = options.read_domain(args)
    posterior = jl.stream(args.file, inputs=inputs, response=response, domain=domain)
    outputs.write_outputs(posterior, args, posterior.tally.dropped)
