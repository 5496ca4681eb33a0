"""`jaxlevel map`: another level set of a saved fit."""

import argparse

import jaxlevel as jl
from jaxlevel.cli import outputs


def run_command(args: argparse.Namespace) -> None:
    posterior = jl.load(args.file)
    if not isinstance(posterior, jl.Posterior):
        raise jl.InputError(f"{args.file} holds draws at scattered points, which cannot be mapped.")
    outputs.prepare_outputs(args, posterior.domain.ndim)
    outputs.write_outputs(posterior, args)
