"""Writes a small fit of every kind in the current format, with the answers that each must give.

Run it once when the format's version increases. Never rewrite the files of an earlier version.
"""

import json
from pathlib import Path

import numpy as np

import jaxlevel as jl
from jaxlevel.io import archive


def create_fits():
    rng = np.random.default_rng(0)
    x, plane = np.linspace(0, 1, 64), rng.random((80, 2))
    y, small = np.sin(4 * x) + 0.1 * rng.standard_normal(64), jl.BSpline(6)
    return {
        "covariates": jl.regression(
            x, np.exp(y), basis=small, likelihood="lognormal", covariates=rng.random(64)
        ),
        "outline": jl.regression(
            plane, plane.sum(axis=1) + 0.1 * rng.random(80), basis=jl.BSpline(4), domain="hull"
        ),
        "counts": jl.regression(
            x, rng.poisson(5 * np.exp(y)), basis=small, likelihood="poisson", exposure=5
        ),
        "sinusoids": jl.signal(y, x, prior=jl.TrigonometricPrior()),
        "wavelets": jl.signal(y, x, prior=jl.SpikeSlabPrior()),
        "density": jl.density(rng.beta(2, 2, 200), domain=[(0, 1)], basis=jl.BSpline(4)),
        "sequence": jl.sequence([0.5, 0.05, 0.01], 1e4, bayes="empirical"),
        "draws": jl.from_draws(
            y[::8] + 0.1 * rng.standard_normal((100, 8)), np.linspace(0, 1, 8) ** 2
        ),
        "points": jl.from_draws(y[::8] + 0.1 * rng.standard_normal((100, 8)), points=x[::8]),
        "stream": jl.stream([(x, y)], domain=[(0, 1)], basis=small),
        "rough": jl.regression(x, np.cumsum(rng.standard_normal(64)), basis=small),
    }


def compute_answers(posterior):
    if not isinstance(posterior, jl.Posterior):
        return {"text": "", "numbers": posterior.level_set(0.5).probability.tolist()}
    points = np.repeat([[0.35], [0.6]], posterior.domain.ndim, axis=1)
    numbers = [*posterior.mean(points), *posterior.sd(points), posterior.rho]
    return {"text": f"{type(posterior).__name__} {posterior.diagnostics.model}", "numbers": numbers}


if __name__ == "__main__":
    directory = Path(__file__).with_name(f"version-{archive.VERSION}")
    directory.mkdir()
    posteriors = create_fits()
    for name, posterior in posteriors.items():
        posterior.save(directory / f"{name}.jxl")
    expected = {name: compute_answers(posterior) for name, posterior in posteriors.items()}
    (directory / "answers.json").write_text(json.dumps(expected, indent=1) + "\n")
