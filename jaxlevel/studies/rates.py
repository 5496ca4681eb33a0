"""The rates study: how fast the estimated level set converges to the true one as n grows."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from jaxlevel import validation
from jaxlevel.errors import InputError
from jaxlevel.io.files import write_png
from jaxlevel.plots import style
from jaxlevel.studies.cases import Case
from jaxlevel.studies.checkpoints import Result, compute_runs
from jaxlevel.studies.config import Config, filter_cases, read_cases
from jaxlevel.studies.markdown import format_table

_DISTANCES = ("hausdorff", "lebesgue")


def run_study(
    config: Config, output_directory: Path, config_directory: Path, name_filter: str
) -> tuple[Result, str]:
    """Write the figure, and return one row of results for each case and their Markdown table.

    A case has two extra keys: `sizes`, its values of n, and `alpha`, the theorem's smoothness.
    """
    defaults = {key: config.pop(key, None) for key in ("sizes", "alpha")}
    tables = config.get("case", [])
    extras = [{key: table.pop(key, defaults[key]) for key in defaults} for table in tables]
    cases = read_cases(config, config_directory)
    rows = [
        _run_case(case, output_directory, **extras[cases.index(case)])
        for case in filter_cases(cases, name_filter)
    ]
    write_png(_plot_rates(rows), output_directory / "rates.png")
    header = ["Case", "n", "Hausdorff", "Lebesgue", "Exponents", "Theorem"]
    return {"results": rows}, format_table(header, map(_format_cells, rows))


def _run_case(case: Case, output_directory: Path, sizes: list[int], alpha: object) -> Result:
    if np.ndim(sizes) != 1 or len(sizes) < 2:
        raise InputError("Every case needs `sizes`, a list of two or more values of n.")
    theorem = _compute_theorem_exponent(case, validation.read_number(alpha, "alpha", positive=True))
    medians = []
    for n in sizes:
        resized = dataclasses.replace(case, n=n)
        compute_run = functools.partial(_compute_distances, resized)
        name, fingerprint = f"{case.name}, n = {n}", resized.compute_fingerprint()
        results = compute_runs(compute_run, case.runs, output_directory, name, fingerprint)
        medians.append([np.median([result[key] for result in results]) for key in _DISTANCES])
    exponents = (-np.polyfit(np.log(sizes / np.log(sizes)), np.log(medians), 1)[0]).tolist()
    errors = dict(zip(_DISTANCES, np.transpose(medians).tolist(), strict=True))
    return {"case": case.name, "sizes": sizes, **errors, "exponents": exponents, "theorem": theorem}


def _compute_distances(case: Case, run: int) -> Result:
    level_set = case.fit(run).level_set(case.response_level, draws=100)
    return {key: getattr(level_set, f"{key}_distance")(case.evaluate_truth) for key in _DISTANCES}


def _compute_theorem_exponent(case: Case, alpha: float) -> float:
    """Return r such that the theorem bounds the error by a multiple of (n / log n)^-r."""
    ndim = len(case.domain)
    loss = ndim / 2 - alpha / (alpha + 1) if case.readings == "points" else sum(case.derivative)
    return (alpha - loss) / (2 * alpha + ndim)


def _format_cells(row: Result) -> list[str]:
    formats = {"sizes": "", "hausdorff": ".2g", "lebesgue": ".2g", "exponents": ".2f"}
    series = [", ".join(format(value, spec) for value in row[key]) for key, spec in formats.items()]
    return [row["case"], *series, f"{row['theorem']:.2f}"]


def _plot_rates(rows: list[Result]) -> Figure:
    figure = style.prepare_figure(Figure(), 11, 4.6)
    for name, axes in zip(_DISTANCES, figure.subplots(1, 2), strict=True):
        for row in rows:
            sizes = np.array(row["sizes"])
            (line,) = axes.loglog(sizes, row[name], "o-", label=row["case"])
            rate = (sizes / np.log(sizes)) ** -row["theorem"]
            axes.loglog(sizes, row[name][0] * rate / rate[0], ":", color=line.get_color())
        axes.set(xlabel="n", ylabel=f"median {name.capitalize()} distance")
    figure.suptitle("Errors of the estimated level set; dotted, the theorems' rates")
    style.add_legend(axes, axes.get_legend_handles_labels()[0])
    return figure
