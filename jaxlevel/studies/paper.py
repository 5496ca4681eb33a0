"""The experiment in section 5.2 of Li and Ghosal."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import jaxlevel as jl
from jaxlevel.bases import TensorBasis
from jaxlevel.inference.size_selection import Conjugate
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import Gaussian
from jaxlevel.models.model import Model
from jaxlevel.models.noise import PlugIn
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.studies import paper_figures, surfaces
from jaxlevel.studies.cases import Case
from jaxlevel.studies.checkpoints import Result, compute_runs
from jaxlevel.studies.config import Config, build_dataclass
from jaxlevel.studies.markdown import format_table


@dataclasses.dataclass(frozen=True)
class Experiment:
    """The keys of a config with `kind = "paper"`. Defaults are the paper's, where stated."""

    runs: int = 100
    seed: int = 0
    n: int = 2000
    noise_sd: float = 0.1
    level: float = 2.1
    order: int = 5
    size: int = 9
    max_size: int = 15
    prior_covariance: float = 100.0
    credibility: float = 0.9
    rho: float = 1.2
    radius_draws: int = 200
    credibility_draws: int = 2000
    constants: Sequence[float] = (0.21, 0.22, 0.23, 0.24, 0.25)

    @property
    def case(self) -> Case:
        shared = {key: getattr(self, key) for key in ("level", "noise_sd", "n", "runs", "seed")}
        return Case("paper", surfaces.paper, domain=((-1, 1), (-1, 1)), **shared)

    @property
    def prior(self) -> jl.NormalPrior:
        return jl.NormalPrior(covariance=float(self.prior_covariance))

    def fit(self, run: int, size: int) -> jl.Posterior:
        x, y = self.case.simulate(run)
        basis = jl.BSpline(size, self.order)
        return jl.regression(x, y, domain=self.case.domain, basis=basis, prior=self.prior)

    @run_in_float64
    def find_size_modes(self, run: int) -> tuple[int, tuple[int, ...]]:
        """Return the posterior modes of J under the constraint J1 = J2, and of (J1, J2)."""
        x, y = self.case.simulate(run)
        candidates = [jl.BSpline(size, self.order) for size in range(self.order, self.max_size + 1)]
        model = Model(TensorBasis.of(*candidates[-1:] * 2), self.prior, Gaussian(PlugIn()))
        data = Data.from_unweighted((x + 1) / 2, y)
        common, best = Conjugate([candidates] * 2).select_bases(model, data)
        return common.shape[0], best.shape

    def compute_level_set(self, run: int, size: int) -> jl.LevelSet:
        options = {"method": "supnorm", "rho": self.rho, "draws": self.radius_draws}
        return self.fit(run, size).level_set(self.level, self.credibility, seed=2 * run, **options)


def run_study(config: Config, output_directory: Path) -> tuple[Result, str]:
    """Write the three figures, and return the experiment's results and their Markdown table."""
    experiment = build_dataclass(Experiment, config)
    fingerprint = str(dataclasses.replace(experiment, runs=0, constants=()))
    compute_run = functools.partial(_compute_run, experiment)
    runs = compute_runs(compute_run, experiment.runs, output_directory, "paper", fingerprint)
    results = summarize_runs(experiment, runs)

    size, smaller_size = experiment.size, max(experiment.size - 2, experiment.order)
    level_sets = {j: experiment.compute_level_set(0, j) for j in (smaller_size, size)}
    larger_fits = {j: experiment.fit(0, j) for j in (size + 2, size + 6)}
    paper_figures.write_figures(level_sets, larger_fits, size, output_directory)
    return results, _format_report(results)


def _compute_run(experiment: Experiment, run: int) -> Result:
    common_mode, mode = experiment.find_size_modes(run)
    level_set = experiment.compute_level_set(run, experiment.size)
    sets = level_set.credible_sets()
    return {
        "common_mode": common_mode,
        "mode": mode,
        "radius": sets.radius,
        "c1": sets.c1,
        "credibility": sets.holds_draws(experiment.credibility_draws, seed=2 * run + 1).mean(),
        "hausdorff": level_set.hausdorff_distance(surfaces.paper),
    }


def summarize_runs(experiment: Experiment, runs: Sequence[Result]) -> Result:
    radius, c1, credibility, distance = (
        np.array([run[key] for run in runs]) for key in ("radius", "c1", "credibility", "hausdorff")
    )
    min_constant = distance / radius
    return {
        "runs": len(runs),
        "common_modes": dict(Counter(run["common_mode"] for run in runs).most_common()),
        "modes": dict(Counter("{} x {}".format(*run["mode"]) for run in runs).most_common()),
        "credibility": credibility.mean(),
        "credibility_se": credibility.std() / np.sqrt(len(runs)),
        "mean_radius": radius.mean(),
        "mean_hausdorff": distance.mean(),
        "coverage": {str(c): np.mean(min_constant <= c) for c in experiment.constants},
        "constant_for_coverage": {
            f"{p:.0%}": np.quantile(min_constant, p) for p in (0.88, 0.94, 0.98)
        },
        "mean_c1": c1.mean(),
        "coverage_at_c1": np.mean(min_constant <= c1),
    }


def _format_report(results: Result) -> str:
    def format_counts(key: str) -> str:
        return ", ".join(f"{size} in {runs}" for size, runs in results[key].items())

    rows = {
        "Posterior mode of J1 = J2": format_counts("common_modes"),
        "Posterior mode of (J1, J2)": format_counts("modes"),
        "Credibility": "{credibility:.2%} ± {credibility_se:.2%}".format(**results),
        "Mean rho R": f"{results['mean_radius']:.3f}",
        "Mean Hausdorff distance": f"{results['mean_hausdorff']:.4f}",
        **{f"Coverage at C = {c}": f"{rate:.0%}" for c, rate in results["coverage"].items()},
        **{f"C that covers {p}": f"{c:.3f}" for p, c in results["constant_for_coverage"].items()},
        "Coverage at C1 = 6 A1": "{coverage_at_c1:.0%} (mean C1 {mean_c1:.1f})".format(**results),
    }
    return format_table(["Quantity", f"Over {results['runs']} runs"], rows.items())
