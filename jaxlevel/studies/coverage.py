"""The coverage study: how often all labels are correct, and how much area is undecided."""

from pathlib import Path

import numpy as np

from jaxlevel.studies.cases import Case, score_labels, summarize_scores
from jaxlevel.studies.checkpoints import Result, compute_runs
from jaxlevel.studies.config import Config, filter_cases, read_cases
from jaxlevel.studies.markdown import format_records

_COLUMNS = {
    "Case": "{case}",
    "Method": "{method}",
    "Runs": "{runs}",
    "Covers": "{coverage:.1%} ± {coverage_se:.1%}",
    "Area": "{area:.4f}",
    "RMSE": "{rmse:.4f}",
}


def run_study(
    config: Config, output_directory: Path, config_directory: Path, name_filter: str
) -> tuple[Result, str]:
    """Return one row of results for each case and method, and their Markdown table."""
    cases = filter_cases(read_cases(config, config_directory), name_filter)
    rows = [row for case in cases for row in _run_case(case, output_directory)]
    return {"results": rows}, format_records(_COLUMNS, rows)


def _run_case(case: Case, output_directory: Path) -> list[Result]:
    points, level = case.build_evaluation_grid(), case.response_level
    truth = case.evaluate_truth(points)

    def compute_run(run: int) -> Result:
        posterior = case.fit(run)
        result: Result = {"rmse": float(np.sqrt(np.mean((posterior.mean(points) - truth) ** 2)))}
        for method in case.methods:
            level_set = posterior.level_set(
                level, case.credibility, method=method, rho=case.rho, seed=run
            )
            result[method] = score_labels(level_set.classify(points), truth, level)
        return result

    def summarize_method(method: str) -> Result:
        return {
            "case": case.name,
            "method": method,
            "runs": case.runs,
            **summarize_scores([result[method] for result in results]),
            "rmse": np.mean([result["rmse"] for result in results]),
        }

    fingerprint = case.compute_fingerprint()
    results = compute_runs(compute_run, case.runs, output_directory, case.name, fingerprint)
    return [summarize_method(method) for method in case.methods]
