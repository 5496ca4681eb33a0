"""`jaxlevel study`."""

import argparse
import json
from pathlib import Path

from jaxlevel import validation
from jaxlevel.errors import InputError
from jaxlevel.studies import coverage, discussion, fields, paper, rates
from jaxlevel.studies.config import load_config

_CASE_STUDIES = {"coverage": coverage.run_study, "rates": rates.run_study}
_EXPERIMENTS = {"paper": paper.run_study, "discussion": discussion.run_study}
_MAX_WORKERS = 1024


def run_command(args: argparse.Namespace) -> None:
    config = load_config(args.config)
    kind = config.pop("kind", "coverage")
    validation.require_choice(kind, "kind", [*_CASE_STUDIES, "fields", *_EXPERIMENTS])
    output_directory = args.out or Path("results", args.config.stem)
    worker_count = validation.read_integer(args.workers, "--workers", 1, _MAX_WORKERS)
    if kind == "fields":
        data_directory = args.data or args.config.parent
        results, report = fields.run_study(
            config, output_directory, data_directory, args.only, worker_count
        )
    elif args.data or worker_count > 1:
        raise InputError(f'--data and --workers apply to kind = "fields", not to "{kind}".')
    elif kind in _EXPERIMENTS:
        results, report = _EXPERIMENTS[kind](config, output_directory)
    else:
        run_study = _CASE_STUDIES[kind]
        results, report = run_study(config, output_directory, args.config.parent, args.only)
    if not args.only:
        (output_directory / "report.md").write_text(report + "\n", "utf-8")
    print(json.dumps(results) if args.json else report)
