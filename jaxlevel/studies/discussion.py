"""The Volterra example in Castillo's discussion: the ball's radius, Figure 1 and Table 1."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import jaxlevel as jl
from jaxlevel.api.sequence import SequencePosterior
from jaxlevel.io.files import write_png
from jaxlevel.plots import style
from jaxlevel.studies.checkpoints import Result
from jaxlevel.studies.config import Config, build_dataclass
from jaxlevel.studies.markdown import format_table

_COLUMNS = {
    "n": "{n:.0e}",
    "Radius": "{radius:.4f} ± {radius_error:.4f}",
    "N": "{draws}",
    "Wrongly kept": "{kept:.1f} ({kept_share:.0%})",
    "Wrongly dropped": "{dropped:.1f} ({dropped_share:.0%})",
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """The keys of a config with `kind = "discussion"`."""

    sizes: Sequence[float] = (1e3, 1e6, 1e8)  # n
    alpha: float = 1.0
    terms: int = 1024
    curves: int = 50  # in each panel of the figure
    draws: Sequence[int] = (500, 2000)  # N in the table
    repetitions: int = 10
    seed: int = 0

    @property
    def truth(self) -> np.ndarray:
        """The true coefficients. The discussion does not state its own, so these are our choice."""
        i = np.arange(1, self.terms + 1)
        return i**-1.5 * np.sin(i)

    def fit(self, n: float, alpha: float | None) -> SequencePosterior:
        noise = np.random.default_rng([self.seed, int(n)]).standard_normal(self.terms)
        y = self.truth / ((np.arange(self.terms) + 0.5) * np.pi) + noise / np.sqrt(n)
        return jl.sequence(y, n, prior=jl.SequencePrior(value=alpha), bayes="empirical")


def run_study(config: Config, output_directory: Path) -> tuple[Result, str]:
    """Write Figure 1, and return the rows of Table 1 and their Markdown table."""
    settings = build_dataclass(Settings, config)
    output_directory.mkdir(parents=True, exist_ok=True)
    write_png(_plot_draws(settings), output_directory / "figure-1.png")
    rows = [row for n in settings.sizes for row in _count_misclassified_draws(settings, n)]
    cells = [[template.format(**row) for template in _COLUMNS.values()] for row in rows]
    return {"results": rows}, format_table(list(_COLUMNS), cells)


def _count_misclassified_draws(settings: Settings, n: float) -> list[Result]:
    """Compare keeping the nearest 95% of N draws with keeping those within the precise radius.

    For each kind of error, a row has its frequency over the repetitions, and the mean number of
    misclassified draws when it occurs.
    """
    posterior = settings.fit(n, settings.alpha)
    ball, rows = posterior.ball(draws=10**6), []
    radius, seeds = ball.radius, range(1, settings.repetitions + 1)
    for count in settings.draws:
        inside = [ball.contains(posterior.sample_coefficients(count, seed=s)).sum() for s in seeds]
        excess = int(0.95 * count) - np.array(inside)
        row = {"n": n, "radius": radius.value, "radius_error": radius.error, "draws": count}
        for name, errors in (("kept", excess[excess > 0]), ("dropped", -excess[excess < 0])):
            row[name] = errors.sum() / max(len(errors), 1)
            row[f"{name}_share"] = len(errors) / len(seeds)
        rows.append(row)
    return rows


def _plot_draws(settings: Settings) -> Figure:
    figure, x = style.prepare_figure(Figure(), 10, 6), np.linspace(0, 1, 600)
    panel_rows = figure.subplots(2, 2, sharex=True, sharey="row")
    for n, panels in zip(settings.sizes, panel_rows, strict=False):
        posterior = settings.fit(n, None)
        laws = {
            "law (5)": posterior.ball().sample(settings.curves),
            "the posterior": posterior.sample_coefficients(settings.curves),
        }
        for axes, (law, coefficients) in zip(panels, laws.items(), strict=True):
            axes.plot(x, posterior.curves(coefficients, x).T, color="#aaaaaa", linewidth=0.4)
            axes.plot(x, posterior.mean(x), color="#2166ac", label="posterior mean")
            axes.plot(x, posterior.curves(settings.truth, x), color=style.FOREGROUND, label="truth")
            axes.set_title(f"n = {n:,.0f}: {settings.curves} draws from {law}")
    figure.axes[0].legend(frameon=False)
    return figure
