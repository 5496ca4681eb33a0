"""The built-in models as NumPyro models."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
from numpyro import handlers
from numpyro.infer import MCMC, NUTS
from scipy import stats
from scipy.special import expit

import jaxlevel as jl

BASIS = jl.BSpline(10)
X = np.random.default_rng(0).uniform(2, 6, 200)
DESIGN = oracles.build_design([BASIS], (X[:, None] - 2) / 4)
NODES = np.linspace(2.1, 5.9, 40)


def trace_model(model, *args, **kwargs):
    """Return the value and the log probability of each site, with latent ones drawn."""

    @jax.jit
    def run(key):
        sites = handlers.trace(handlers.seed(model, key)).get_trace(*args, **kwargs)
        values = {name: site["value"] for name, site in sites.items() if site["type"] != "plate"}
        observed = [site for site in sites.values() if site.get("is_observed")]
        return values, observed[0]["fn"].log_prob(observed[0]["value"])

    return jax.device_get(run(jax.random.key(1)))


@pytest.mark.parametrize(
    "family", ["gaussian", "lognormal", "student_t", "binomial", "negative_binomial"]
)
def test_each_regression_model_observes_its_distribution(family, x64):
    y, size = np.random.default_rng(1).integers(1, 5, len(X)), 1 if family == "student_t" else 6
    model = jl.build_model(BASIS, jl.MaternPrior(scale=0.5), family, domain=[(2, 6)])
    sites, log_prob = trace_model(model, X, y, size=size, offset=0.2)
    eta = 0.2 + DESIGN @ sites["f"]
    if family == "binomial":
        total = 1 / sites["correlation"] - 1
        expected = stats.betabinom(6, total * expit(eta), total * expit(-eta)).logpmf(y)
    elif family == "negative_binomial":
        mean = 6 * np.exp(eta)
        variance = (1 + sites["clumping"]) * (mean + sites["dispersion"] * mean**2)
        expected = stats.nbinom(mean**2 / (variance - mean), mean / variance).logpmf(y)
    elif family == "student_t":
        expected = stats.t(sites["dof"], eta, sites["scale"]).logpdf(y)
    else:
        noise = stats.norm(eta, sites["sigma"] / np.sqrt(6))
        expected = noise.logpdf(y) if family == "gaussian" else noise.logpdf(np.log(y)) - np.log(y)
    np.testing.assert_allclose(log_prob, expected, rtol=1e-5)


def test_the_density_model_is_normalized_in_the_callers_units(x64):
    model = jl.build_model(BASIS, jl.MaternPrior(), "density", domain=[(2, 6)])
    sites, log_prob = trace_model(model, X)
    centers = (np.arange(10_000)[:, None] + 0.5) / 10_000
    assert 4 * np.exp(oracles.build_design([BASIS], centers) @ sites["f"]).mean() == pytest.approx(
        1
    )
    np.testing.assert_allclose(log_prob, DESIGN @ sites["f"])


def test_the_default_model_extends_to_group_effects_and_agrees_with_regression():
    rng = np.random.default_rng(2)
    group, effects = rng.integers(4, size=len(X)), np.array([0.6, -0.6, 0.3, -0.3])
    y = np.sin(1.5 * X) + 0.2 * rng.standard_normal(len(X))
    base = jl.build_model(BASIS, domain=[(2, 6)])

    def model():
        offsets = numpyro.sample("effects", dist.ZeroSumNormal(1.0, event_shape=(4,)))
        base(X, y + effects[group], offset=offsets[group])

    kernel = NUTS(model, dense_mass=True, init_strategy=numpyro.infer.init_to_median)
    mcmc = MCMC(kernel, num_warmup=400, num_samples=600, progress_bar=False)
    mcmc.run(jax.random.key(0))
    sampled = jl.from_samples(model, mcmc.get_samples(), "f")
    fitted = jl.regression(X, y, domain=[(2, 6)], basis=BASIS)
    np.testing.assert_allclose(mcmc.get_samples()["effects"].mean(axis=0), effects, atol=0.1)
    assert np.all(np.abs(sampled.mean(NODES) - fitted.mean(NODES)) < 0.6 * fitted.sd(NODES))
    # NUTS carries the uncertainty of the smoothing, which the solver fixes at its mode.
    assert 0.9 < np.mean(sampled.sd(NODES) / fitted.sd(NODES)) < 1.3


@pytest.mark.parametrize(
    ("arguments", "options", "cause"),
    [
        ((jl.AutoSpline(),), {}, "BSpline"),
        ((BASIS, None, "gamma"), {}, "one of"),
        ((BASIS, None, "poisson"), {"noise": 0.1}, "noise applies"),
        ((BASIS, jl.WaveletPrior()), {}, "needs a Wavelet"),
        ((BASIS, "matern"), {}, "one of jaxlevel's"),
    ],
)
def test_unusable_models_are_refused_by_cause(arguments, options, cause):
    with pytest.raises(jl.InputError, match=cause):
        jl.build_model(*arguments, **options)
