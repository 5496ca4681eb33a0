"""The entry point of the `jaxlevel` command."""

import gc
import sys

from jaxlevel.cli.main import main


def run_cli() -> None:
    # JAX tracing allocates many objects and frees few. Cycle collection at the default threshold,
    # and again at exit, would take a fifth of a short run.
    gc.freeze()
    gc.set_threshold(50_000)
    exit_code = main()
    gc.freeze()
    sys.exit(exit_code)


if __name__ == "__main__":
    run_cli()
