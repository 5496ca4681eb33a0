"""Workload H: a logistic surface in a NumPyro model, compared with NumPyro's HSGP.

Both have a Matérn 5/2 prior with the same hyperpriors, and the same NUTS settings. Each takes the
smallest of its sizes whose error is within 5% of the best that either reaches.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.contrib.hsgp.laplacian import eigenfunctions
from numpyro.contrib.hsgp.spectral_densities import diag_spectral_density_matern
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS

import jaxlevel as jl
from benchmarks.timing import Timing, print_workload
from jaxlevel.studies import surfaces
from jaxlevel.studies.cases import Case

CASE = Case("franke", surfaces.franke, 0.5, n=5000, readings="binomial")
PROBES = CASE.build_evaluation_grid(12)
PRIOR = jl.MaternPrior(smoothness=2.5)
SIZES = (8, 12, 16)
HALF_WIDTH = 0.75  # of HSGP's box, which must extend beyond the data


class Run(NamedTuple):
    size: int
    first_seconds: float
    seconds_per_thousand: float  # effective draws of f, at the median probe
    rmse: float


def build_surface_model(size: int, x: np.ndarray, y: np.ndarray) -> Callable[[], None]:
    def model() -> None:
        f = jl.surface("surface", jl.BSpline(size), PRIOR, domain=CASE.domain)
        numpyro.deterministic("f", f(PROBES))
        numpyro.sample("y", dist.Bernoulli(logits=f(x)), obs=y)

    return model


def build_hsgp_model(size: int, x: np.ndarray, y: np.ndarray) -> Callable[[], None]:
    """Build the HSGP model, with its basis precomputed outside it."""
    row_basis, probe_basis = (
        eigenfunctions(points - 0.5, HALF_WIDTH, size) for points in (x, PROBES)
    )

    def model() -> None:
        prior = PRIOR.sample_hyperparameters("gp_", 2)
        spectrum = diag_spectral_density_matern(
            2.5, prior.scale**2, prior.length, HALF_WIDTH, size, 2
        )
        terms = spectrum**0.5 * numpyro.sample("white", dist.Normal().expand([size**2]).to_event())
        numpyro.deterministic("f", probe_basis @ terms)
        numpyro.sample("y", dist.Bernoulli(logits=row_basis @ terms), obs=y)

    return model


def benchmark_model(build: Callable, size: int) -> Run:
    model = build(size, *CASE.simulate(0))

    @jax.jit
    def sample_posterior(key: jax.Array) -> jax.Array:
        mcmc = MCMC(NUTS(model), num_warmup=400, num_samples=800, progress_bar=False)
        mcmc.run(key)
        return mcmc.get_samples()["f"]

    start = time.perf_counter()
    compiled = sample_posterior.lower(jax.random.key(0)).compile()
    compile_end = time.perf_counter()
    draws = np.asarray(compiled(jax.random.key(0)))
    end = time.perf_counter()
    errors = draws.mean(axis=0) - 4 * (surfaces.franke(PROBES) - CASE.level)
    effective_size = np.median(effective_sample_size(draws[None]))
    rmse = float(np.sqrt(np.mean(errors**2)))
    return Run(size, end - start, 1000 * (end - compile_end) / effective_size, rmse)


def time_logistic_surface(name: str) -> None:
    runs = [benchmark_model(build_surface_model, size) for size in SIZES]
    peer_runs = [benchmark_model(build_hsgp_model, size) for size in SIZES]
    max_rmse = 1.05 * min(run.rmse for run in runs + peer_runs)

    def select_run(candidates: list[Run]) -> Run:
        return min(candidates, key=lambda run: (max(run.rmse, max_rmse), run.size))

    best, peer = select_run(runs), select_run(peer_runs)
    check = f"RMSE {best.rmse:.3f} with {best.size}^2 splines, "
    check += f"{peer.rmse:.3f} with {peer.size}^2 sines"
    timing = Timing(best.first_seconds, best.seconds_per_thousand, None)
    print_workload(name, timing, "HSGP", peer.seconds_per_thousand, check)
