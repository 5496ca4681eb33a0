"""Coverage, undecided area and RMSE on samples of complete real fields (see docs/real-data.md)."""

import argparse
import functools
import importlib.metadata
import itertools
import json
import math
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks import peer_gpboost
from jaxlevel.errors import InputError
from jaxlevel.parallel.threads import get_core_count
from jaxlevel.studies import fields
from jaxlevel.studies.checkpoints import Job, Result, compute_jobs
from jaxlevel.studies.config import load_config, read_field_cases
from jaxlevel.studies.field_cases import CONDITIONS, FieldCase
from jaxlevel.studies.markdown import format_records

CONFIGS = Path(__file__).parents[1] / "configs"


def compute_gpboost_run(case: FieldCase, run: int) -> Result:
    mean = peer_gpboost.predict_matern(*case.simulate(run), case.truth.points)
    return {"gpboost_rmse": case.truth.compute_rmse(mean)}


def build_gpboost_job(case: FieldCase) -> Job:
    version, source = importlib.metadata.version("gpboost"), Path(peer_gpboost.__file__)
    fingerprint = f"{case.compute_fingerprint()} {version} {source.read_text('utf-8')}"
    return Job(functools.partial(compute_gpboost_run, case), case.runs, case.name, fingerprint)


JOB_BUILDERS = {"jaxlevel": fields.build_job, "gpboost": build_gpboost_job}


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("directory", type=Path, help="contains the .npz files that the config names")
    add("--held-out", action="store_true", help="use the fields that took no part in tuning")
    add("--fields", nargs="+", metavar="NAME", help="default: all in the config")
    add("--conditions", nargs="+", choices=CONDITIONS, help="default: all")
    add("--n", nargs="+", type=int, help="sample sizes (default: 1000 300)")
    add("--runs", type=int, help="runs per case (default: 20)")
    add("--seed", type=int, help="seed of the first run (default: 0)")
    add("--models", nargs="+", choices=JOB_BUILDERS, default=["jaxlevel"], help="default: jaxlevel")
    add("--workers", type=int, default=get_core_count(), help="processes (default: %(default)s)")
    add("--timeout", type=float, default=math.inf, help="seconds until completed runs are reported")
    add("--out", type=Path, help="output directory (default: results/CONFIG_NAME)")
    return parser


def select_cases(config_path: Path, args: argparse.Namespace) -> list[FieldCase]:
    config = load_config(config_path)
    del config["kind"]
    overrides = {"condition": args.conditions, "n": args.n, "runs": args.runs, "seed": args.seed}
    config |= {key: value for key, value in overrides.items() if value is not None}
    cases = read_field_cases(config, args.directory)
    names = dict.fromkeys(case.field for case in cases)
    if unknown := [name for name in args.fields or () if name not in names]:
        raise InputError(f"No field is named {unknown[0]!r}; the fields are {', '.join(names)}.")
    return [case for case in cases if case.field in (args.fields or names)]


def merge_results(results: Sequence[list[Result]]) -> list[Result]:
    """Merge the models' results on one case, and keep the runs that every model completed."""
    by_run = [{result["run"]: result for result in runs} for runs in results]
    return [
        {key: value for model in by_run for key, value in model[run].items()}
        for run in by_run[0]
        if all(run in model for model in by_run)
    ]


def summarize_runs(name: str, runs: list[Result]) -> Result:
    row = {"case": name, "runs": len(runs)}
    if "rmse" in runs[0]:
        row |= fields.summarize_runs(name, runs)
    if "gpboost_rmse" in runs[0]:
        row["gpboost_rmse"] = np.mean([run["gpboost_rmse"] for run in runs])
    return row


def main(arguments: Sequence[str] | None = None) -> None:
    args = build_parser().parse_args(arguments)
    columns = fields.COLUMNS if "jaxlevel" in args.models else {"Case": "{case}", "Runs": "{runs}"}
    if "gpboost" in args.models:
        peer_gpboost.require_installed()
        columns = columns | {"GPBoost's RMSE": "{gpboost_rmse:.4f}"}
    config_name = "held-out-fields" if args.held_out else "fields"
    output_directory = args.out or Path("results", config_name)
    builders = [builder for model, builder in JOB_BUILDERS.items() if model in args.models]
    try:
        cases = select_cases(CONFIGS / f"{config_name}.toml", args)
        jobs = [build_job(case) for case in cases for build_job in builders]
    except (InputError, OSError) as error:
        sys.exit(str(error))

    results = compute_jobs(jobs, output_directory, args.workers, args.timeout)
    merged = [merge_results(batch) for batch in itertools.batched(results, len(builders))]
    rows = [summarize_runs(name, runs) for name, runs in fields.pool_runs(cases, merged).items()]
    report = format_records(columns, rows)
    if missing_count := sum(case.runs for case in cases) - sum(map(len, merged)):
        report += f"\n\n{missing_count} runs remained at the timeout. Repeat the command to resume."
    (output_directory / "report.md").write_text(report + "\n", "utf-8")
    (output_directory / "report.json").write_text(json.dumps({"results": rows}), "utf-8")
    print(report)


if __name__ == "__main__":
    main()
