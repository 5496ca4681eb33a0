"""New observations, and leave-one-out diagnostics."""

import numpy as np
import pytest
from scipy import special, stats

import jaxlevel as jl

BASIS = jl.BSpline(16)
X = np.linspace(0, 1, 1500)


def simulate_observations(likelihood, rng):
    eta = np.sin(5 * X)
    return {
        "gaussian": (eta + (0.05 + 0.3 * X) * rng.standard_normal(len(X)), {}),
        "lognormal": (np.exp(eta + 0.3 * rng.standard_normal(len(X))), {}),
        "student_t": (eta + 0.2 * rng.standard_t(8, len(X)), {}),
        "poisson": (rng.poisson(5 * np.exp(eta) * rng.gamma(4, 1 / 4, len(X))), {"exposure": 5}),
        "binomial": (rng.binomial(20, special.expit(eta)), {"trials": 20}),
    }[likelihood]


@pytest.mark.parametrize(
    "likelihood", ["gaussian", "lognormal", "student_t", "poisson", "binomial"]
)
def test_new_observations_have_the_predicted_mean_and_variance(likelihood):
    rng = np.random.default_rng(0)
    y, options = simulate_observations(likelihood, rng)
    posterior = jl.regression(X, y, basis=BASIS, likelihood=likelihood, **options)
    predictive = posterior.predict_observations(X, **options)
    fresh, _ = simulate_observations(likelihood, rng)
    scores = np.asarray((fresh - predictive.mean) / np.sqrt(predictive.variance))
    for part in np.split(scores, 3):  # the fit's own error doubles the variance of these means
        assert abs(part.mean()) < 5 * stats.sem(part)
        assert abs(np.mean(part**2) - 1) < 5 * stats.sem(part**2)


def test_leave_one_out_scores_equal_those_of_refits():
    x, prior = X[::50], jl.NormalPrior(0.0, 50.0)
    y = np.sin(5 * x) + 0.1 * np.random.default_rng(0).standard_normal(len(x))
    options = {"basis": jl.BSpline(6), "prior": prior, "noise": 0.1, "domain": [(0, 1)]}
    posterior, errors, scores = jl.regression(x, y, **options), [], []
    for row in range(len(x)):
        refit = jl.regression(np.delete(x, row), np.delete(y, row), **options)
        predictive = refit.predict_observations(x[row : row + 1])
        errors.append(y[row] - predictive.mean[0])
        scores.append(errors[-1] / np.sqrt(predictive.variance[0]))
    np.testing.assert_allclose(posterior.data.residuals, scores, atol=1e-4)
    assert posterior.diagnostics.loo_rmse == pytest.approx(
        np.sqrt(np.mean(np.square(errors))), 1e-4
    )
    assert posterior.diagnostics.loo_coverage == np.mean(np.abs(scores) < 1.96)


def test_predictions_without_a_meaning_are_refused():
    y, _ = simulate_observations("gaussian", np.random.default_rng(0))
    posterior = jl.regression(X, y, basis=BASIS)
    with pytest.raises(jl.InputError, match="inside the domain"):
        posterior.predict_observations([2.0])
    with pytest.raises(jl.InputError, match="trials applies"):
        posterior.predict_observations([0.5], trials=3)
    with pytest.raises(jl.InputError, match="observations to predict"):
        posterior.derivative(1).predict_observations([0.5])
