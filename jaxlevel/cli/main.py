"""Dispatching to the module of a command, and mapping exceptions to exit codes."""

import contextlib
import importlib
import os
import sys
from collections.abc import Sequence

import jaxlevel as jl
from jaxlevel.cli.arguments import build_parser


def main(arguments: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(arguments)
    try:
        with contextlib.suppress(OSError):  # the cache is optional, and home may be read-only
            jl.cache_compilations()
        return importlib.import_module(f"jaxlevel.cli.{args.command}").run_command(args) or 0
    except BrokenPipeError:  # the reader, such as `head`, closed the pipe
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (jl.InputError, jl.ConvergenceError, OSError) as error:
        print(f"jaxlevel: {error}", file=sys.stderr)
        return 1 if isinstance(error, jl.ConvergenceError) else 2
    except KeyboardInterrupt:
        print("jaxlevel: interrupted", file=sys.stderr)
        return 130
