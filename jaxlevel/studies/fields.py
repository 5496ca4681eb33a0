"""The field study: maps from samples of a gridded field, scored at every cell."""

import collections
import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxlevel.studies.cases import score_labels, summarize_scores
from jaxlevel.studies.checkpoints import Job, Result, compute_jobs
from jaxlevel.studies.config import Config, filter_cases, read_field_cases
from jaxlevel.studies.field_cases import FieldCase
from jaxlevel.studies.markdown import format_records

COLUMNS = {
    "Case": "{case}",
    "Runs": "{runs}",
    "Covers": "{coverage:.1%}",
    "Undecided": "{area:.3f}",
    "Covers at tolerance": "{tolerance_coverage:.1%}",
    "Undecided at tolerance": "{tolerance_area:.3f}",
    "Pointwise 95%": "{pointwise:.1%}",
    "RMSE": "{rmse:.4f}",
}


def run_study(
    config: Config,
    output_directory: Path,
    data_directory: Path,
    name_filter: str,
    worker_count: int = 1,
) -> tuple[Result, str]:
    """Return one row of results for each case and each pool of cases, and their Markdown table."""
    cases = filter_cases(read_field_cases(config, data_directory), name_filter)
    results = compute_jobs([build_job(case) for case in cases], output_directory, worker_count)
    rows = [summarize_runs(name, runs) for name, runs in pool_runs(cases, results).items()]
    return {"results": rows}, format_records(COLUMNS, rows)


def build_job(case: FieldCase) -> Job:
    compute_run = functools.partial(_compute_run, case)
    return Job(compute_run, case.runs, case.name, case.compute_fingerprint())


def pool_runs(
    cases: Sequence[FieldCase], results: Sequence[list[Result]]
) -> dict[str, list[Result]]:
    """Return the runs by row name: each case, each group by condition and n, and all cases.

    Pools of a single case are omitted.
    """
    rows = {case.name: runs for case, runs in zip(cases, results, strict=True) if runs}
    pools = collections.defaultdict(list)
    for case in cases:
        if case.group and case.name in rows:
            pools[case.format_name(f"all {case.group}")].append(case.name)
    pools["all"] = list(rows)
    return rows | {
        pool: [run for name in names for run in rows[name]]
        for pool, names in pools.items()
        if len(names) > 1
    }


def summarize_runs(name: str, runs: list[Result]) -> Result:
    with_tolerance = summarize_scores([run["tolerance"] for run in runs])
    return {
        "case": name,
        "runs": len(runs),
        **summarize_scores([run["default"] for run in runs]),
        **{f"tolerance_{key}": value for key, value in with_tolerance.items()},
        **{key: np.mean([run[key] for run in runs]) for key in ("pointwise", "rmse")},
    }


def _compute_run(case: FieldCase, run: int) -> Result:
    posterior, level = case.fit(run), case.compute_level()
    points, values, _ = case.truth
    mean = posterior.mean(points)
    result: Result = {
        "pointwise": float(np.mean(np.abs(mean - values) <= 1.96 * posterior.sd(points))),
        "rmse": case.truth.compute_rmse(mean),
    }
    for key, tolerance in (("default", 0.0), ("tolerance", case.tolerance)):
        level_set = posterior.level_set(
            level, case.credibility, tolerance=tolerance, seed=case.seed + run
        )
        result[key] = score_labels(level_set.classify(points), values, level, tolerance)
    return result
