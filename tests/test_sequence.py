"""The sequence model, against its NumPyro model and the discussion's numbers."""

import numpy as np
import oracles
import pytest
from scipy import optimize, stats

import jaxlevel as jl

INDEX = np.arange(1, 301)
KAPPA, TRUTH = 1 / ((INDEX - 0.5) * np.pi), INDEX**-1.5 * np.sin(INDEX)
VARIANCES = {
    "regularity": lambda alpha: INDEX ** (-1 - 2 * alpha),
    "scale": lambda tau: tau**2 * INDEX**-3.0,
    "heat": lambda t: np.exp(-t * INDEX**2),
}
HYPERPRIORS = {"regularity": (1, 1), "scale": (1, 3), "heat": (0.01, 2.5)}  # median, log s.d.


def simulate_terms(n):
    return KAPPA * TRUTH + np.random.default_rng(0).standard_normal(len(INDEX)) / np.sqrt(n)


@pytest.mark.parametrize(("n", "radius"), [(1e3, 0.42), (1e6, 0.098), (1e8, 0.037)])
def test_the_radius_is_the_discussions(n, radius):
    ours = jl.sequence(simulate_terms(n), n, prior=jl.SequencePrior(value=1)).ball().radius
    assert ours.value == pytest.approx(radius, abs=4 * ours.error + 5e-4)
    assert ours.error < 0.003 * radius


def test_the_posterior_is_that_of_its_model(x64):
    prior, y = jl.SequencePrior("scale", 2.0), simulate_terms(1e4)[:12]
    model = jl.build_model(jl.Trigonometric(12, "volterra"), prior, "sequence")
    draws = jl.sequence(y, 1e4, singular_values=KAPPA[:12], prior=prior).sample_coefficients(4000)
    oracles.assert_same_gaussian(
        draws[:, :12], *oracles.compute_model_posterior(model, 12, KAPPA[:12], y, size=1e4)
    )


@pytest.mark.parametrize("family", VARIANCES)
def test_empirical_and_full_bayes_match_scipy(family):
    y, prior = simulate_terms(1e6), jl.SequencePrior(family)

    def log_evidence(log_value):
        return stats.norm.logpdf(
            y, 0, np.sqrt(KAPPA**2 * VARIANCES[family](np.exp(log_value)) + 1e-6)
        ).sum()

    grid, (median, sd) = np.linspace(-9, 4, 4001), HYPERPRIORS[family]
    scores = np.array([*map(log_evidence, grid)])
    hyperprior = stats.norm(np.log(median), sd)
    weights = np.exp(scores - scores.max()) * hyperprior.pdf(grid)
    near = grid[weights.argmax()] + np.array([-0.01, 0.01])
    best = optimize.minimize_scalar(
        lambda v: -log_evidence(v) - hyperprior.logpdf(v), bounds=near
    ).x
    empirical, full = (jl.sequence(y, 1e6, prior=prior, bayes=how) for how in ("empirical", "full"))
    assert empirical.diagnostics.parameters[prior.symbol] == pytest.approx(np.exp(best), rel=1e-3)
    assert full.diagnostics.parameters[prior.symbol] == pytest.approx(
        np.average(np.exp(grid), weights=weights), rel=1e-3
    )
    assert full.ball(0.9).contains(full.sample_coefficients(4000)).mean() == pytest.approx(
        0.9, abs=0.02
    )


def test_balls_bands_and_maps_cover_functions_that_the_prior_draws():
    x, rng, outcomes = np.linspace(0, 1, 500), np.random.default_rng(0), []
    waves = np.sqrt(2) * np.cos(np.outer(x, INDEX - 0.5) * np.pi)
    for _ in range(30):
        theta, noise = rng.standard_normal((2, len(INDEX))) * [
            INDEX**-1.5,
            np.full(len(INDEX), 1e-4),
        ]
        posterior, truth = jl.sequence(KAPPA * theta + noise, 1e8, bayes="empirical"), waves @ theta
        lower, upper = posterior.band(x, draws=200)
        labels = posterior.level_set(np.median(truth), draws=200).classify(x)
        assert labels.any()
        holds = (
            np.all((lower <= truth) & (truth <= upper)),
            np.all(labels * (truth - np.median(truth)) >= 0),
        )
        outcomes.append([*holds, posterior.ball(inflation=1.2, draws=1000).contains(theta)])
    assert np.sum(outcomes, axis=0).min() >= stats.binom.ppf(0.005, 30, 0.95)
    np.testing.assert_allclose(posterior.curves(theta, x), truth, atol=1e-10)


def test_full_bayes_has_crossings_and_law_five_is_rougher_than_it():
    posterior = jl.sequence(simulate_terms(1e8), 1e8, bayes="full")
    (crossing,) = posterior.level_set(0.8, draws=400).crossings
    before, after = posterior.curves(TRUTH, [crossing.lower, crossing.upper])
    assert before > 0.8 > after > before - 0.5
    ball = posterior.ball()
    members, draws = ball.sample(50), posterior.sample_coefficients(50)
    assert ball.contains(members).all()
    assert np.abs(members[:, 200:]).mean() > 2 * np.abs(draws[:, 200:]).mean()
