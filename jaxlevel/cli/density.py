"""`jaxlevel density`."""

import argparse

import jaxlevel as jl
from jaxlevel.cli import options, outputs
from jaxlevel.io.tables import drop_incomplete_rows


def run_command(args: argparse.Namespace) -> None:
    inputs = options.split_names(args.inputs)
    outputs.prepare_outputs(args, len(inputs))
    points, dropped_count = drop_incomplete_rows(options.read_input_table(args, inputs).numbers)
    domain = options.read_domain(args)
    outputs.print_status(f"Fitting {len(points):,} points")
    posterior = jl.density(points, domain=domain, prior=options.PRIORS[args.prior], seed=args.seed)
    outputs.write_outputs(posterior, args, dropped_count)
