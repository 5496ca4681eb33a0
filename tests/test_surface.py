"""A surface inside NumPyro programs."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracles
import pytest
import xarray as xr
from conftest import simulate_data
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, HMCGibbs, Predictive, Trace_ELBO, autoguide
from scipy import stats

import jaxlevel as jl
from jaxlevel.studies import surfaces

BASIS, FIXED = jl.BSpline(10), jl.MaternPrior(2.5, 1.0, 0.3)
SMOOTHED = jl.DifferencePrior(ridge=1.0, smoothing=np.pad([-0.1, -0.3, -0.6], (0, 65)))
X, Y = simulate_data(surfaces.sine, 80, 1, noise=0.3)
DESIGN = oracles.build_design([BASIS], X)


def gaussian_model(x, y=None, prior=FIXED):
    f = jl.surface("f", BASIS, prior)
    numpyro.sample("y", dist.Normal(f(x), 0.3), obs=y)


def compute_prior_covariance(prior):
    def coefficients(white):
        with handlers.substitute(data={"f_white": white}):
            return jl.surface("f", BASIS, prior, information=0).coefficients

    root = np.asarray(jax.jacfwd(coefficients)(jnp.zeros(10)), float)
    return root @ root.T


def compute_exact_posterior(prior=FIXED):
    mean, covariance, marginal = oracles.condition_dense(
        DESIGN, Y, np.zeros(10), compute_prior_covariance(prior) / 0.09
    )
    return mean, 0.09 * covariance, stats.multivariate_normal(cov=0.09 * marginal).logpdf(Y)


def test_the_prior_is_a_matern_field_up_to_the_edges():
    def model():
        numpyro.deterministic(
            "values",
            jl.surface("f", jl.BSpline(40), jl.MaternPrior(1.5, 2.0, 0.4))(np.array([0.0, 0.4])),
        )

    draws = np.asarray(
        Predictive(model, num_samples=4000, parallel=True)(jax.random.key(0))["values"]
    )
    correlation = (1 + np.sqrt(3)) * np.exp(-np.sqrt(3))
    oracles.assert_same_gaussian(draws, 0, 4 * np.array([[1, correlation], [correlation, 1]]), 1500)


def test_nuts_matches_the_conjugate_posterior():
    mcmc = MCMC(NUTS(gaussian_model), num_warmup=300, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0), X, Y)
    mean, covariance, _ = compute_exact_posterior()
    posterior = jl.from_samples(gaussian_model, mcmc, "f", X, Y)
    effective = posterior.diagnostics.sampler.effective_size
    oracles.assert_same_gaussian(np.asarray(mcmc.get_samples()["f"]), mean, covariance, effective)
    exact = np.sqrt(np.diag(DESIGN @ covariance @ DESIGN.T))
    np.testing.assert_allclose(posterior.sd(X), exact, rtol=5 / np.sqrt(2 * effective))
    assert len(posterior.level_set(0.0).crossings) >= 2


@pytest.mark.parametrize("prior", [FIXED, jl.NormalPrior(0.0, 2.0), SMOOTHED])
def test_the_gibbs_block_and_the_marginal_likelihood_are_exact(prior):
    mean, covariance, evidence = compute_exact_posterior(prior)

    def gibbs_draw(key):
        f = handlers.seed(jl.surface, 0)("f", BASIS, prior)
        return handlers.substitute(jl.surface, f.gibbs(key, X, Y, 0.3))(
            "f", BASIS, prior
        ).coefficients

    def marginal_draw(key):
        sites = handlers.trace(handlers.seed(jl.surface, key)).get_trace(
            "f", BASIS, prior, given=(X, Y, 0.3)
        )
        return sites["f"]["value"], sites["f_evidence"]["fn"].log_factor

    keys = jax.random.split(jax.random.key(0), 4000)
    draws, factors = jax.jit(jax.vmap(marginal_draw))(keys)
    for each in (draws, jax.jit(jax.vmap(gibbs_draw))(keys)):
        oracles.assert_same_gaussian(np.asarray(each), mean, covariance)
    assert float(factors[0]) == pytest.approx(evidence, abs=2e-3)


def test_simulation_based_calibration_of_a_poisson_surface():
    x, prior, runs, kept = X[:40], jl.MaternPrior(2.5, 0.8), 160, 19

    def model(y=None):
        f = jl.surface("f", BASIS, prior, information=30)
        numpyro.deterministic("middle", f(np.array([0.5]))[0])
        numpyro.sample("y", dist.Poisson(jnp.exp(f(x))), obs=y)

    def ranks(key):
        truth_key, chain_key = jax.random.split(key)
        truth = handlers.trace(handlers.seed(model, truth_key)).get_trace()
        mcmc = MCMC(
            NUTS(model), num_warmup=150, num_samples=10 * kept, thinning=10, progress_bar=False
        )
        mcmc.run(chain_key, truth["y"]["value"])
        return jnp.array(
            [
                jnp.sum(mcmc.get_samples()[site] < truth[site]["value"])
                for site in ("middle", "f_length")
            ]
        )

    for each in np.asarray(jax.lax.map(ranks, jax.random.split(jax.random.key(0), runs))).T:
        assert stats.chisquare(np.bincount(each // 4, minlength=5)).pvalue > 0.001


def test_svi_with_plates_scopes_and_two_components():
    rng = np.random.default_rng(0)
    x = 5e5 + 100 * rng.random((300, 2))
    box = {"east": (5e5, 5e5 + 100), "north": (5e5, 5e5 + 100)}
    truth = np.outer([1, -1], x[:, 0] - 5e5 - 50) / 50
    y = truth + 0.1 * rng.standard_normal((2, 300))

    def model():
        with numpyro.plate("groups", 2):
            f = jl.surface("f", jl.BSpline(5), jl.MaternPrior(2.5, length=1), domain=box)
        with handlers.scope(prefix="drift"):
            g = jl.surface("g", jl.Wavelet(8, 2), jl.WaveletPrior(1, 1, "laplace"))
        drift = 0.01 * g(np.linspace(0, 1, 300))
        numpyro.sample("y", dist.Normal(f(x) + drift, 0.1).to_event(), obs=y)

    guide = autoguide.AutoNormal(model, init_loc_fn=numpyro.infer.init_to_median)
    result = SVI(
        model, guide, numpyro.optim.Adam(lambda step: 0.2 * 0.997**step), Trace_ELBO()
    ).run(jax.random.key(0), 1500, progress_bar=False)
    samples = Predictive(guide, params=result.params, num_samples=200)(jax.random.key(1))
    second = jl.from_samples(model, samples, "f", member=1, offset=3.0)
    np.testing.assert_allclose(second.mean(x), 3 + truth[1], atol=0.25)
    assert second.domain.names == ("east", "north")
    with pytest.raises(jl.InputError, match="member="):
        jl.from_samples(model, samples, "f")
    with pytest.raises(jl.InputError, match="the model has f, drift/g"):
        jl.from_samples(model, samples, "h")


def test_points_outside_the_domain_are_never_clamped():
    f = handlers.seed(jl.surface, 0)("f", BASIS)
    with pytest.raises(jl.InputError, match="outside"):
        f(np.array([0.5, 1.2]))
    assert np.isnan(jax.jit(f)(jnp.array([0.5, 1.2]))).tolist() == [False, True]
    with pytest.raises(jl.InputError, match="needs a Trigonometric basis"):
        jl.surface("f", BASIS, jl.TrigonometricPrior())


@pytest.mark.parametrize("prior", [jl.MaternPrior(), jl.DifferencePrior()], ids=repr)
@pytest.mark.parametrize("dim", [-1, -2])
def test_a_plate_gives_each_group_its_own_surface(prior, dim):
    def model():
        with numpyro.plate("groups", 3, dim=dim):
            return jl.surface("f", BASIS, prior)(X)

    values = jax.jit(lambda key: handlers.seed(model, key)())(jax.random.key(0))
    assert values.shape == (3, len(X))
    assert len(np.unique(values[:, 0])) == 3


def test_groups_in_a_plate_left_of_the_rows_fit_their_own_levels():
    y = np.array([[-1.0], [0], [1]]) + 0.1 * np.random.default_rng(0).standard_normal((3, len(X)))

    def model():
        with numpyro.plate("groups", 3, dim=-2):
            f = jl.surface("f", BASIS, FIXED, information=8000)
            with numpyro.plate("rows", len(X)):
                numpyro.sample("y", dist.Normal(f(X), 0.1), obs=y)

    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=1500, progress_bar=False)
    mcmc.run(jax.random.key(0))
    levels = [jl.from_samples(model, mcmc, "f", member=group).mean(X).mean() for group in range(3)]
    np.testing.assert_allclose(levels, y.mean(axis=1), atol=0.01)


def test_the_marginal_likelihood_is_accurate_in_float32_for_precise_data_on_part_of_the_domain():
    rng, basis = np.random.default_rng(0), jl.BSpline(20)
    x = 0.6 * rng.random((2000, 1))
    y = np.sin(4 * x[:, 0]) + 1e-3 * rng.standard_normal(2000)

    @jax.jit
    def compute_evidence(noise_sd):
        model = handlers.seed(jl.surface, 0)
        sites = handlers.trace(model).get_trace(
            "f", basis, jl.NormalPrior(0, 2.0), given=(x, y, noise_sd)
        )
        return sites["f_evidence"]["fn"].log_factor

    design = oracles.build_design([basis], x)
    precision = design.T @ design / 1e-6 + np.eye(20) / 2
    mean = np.linalg.solve(precision, design.T @ y / 1e-6)
    expected = stats.norm(design @ mean, 1e-3).logpdf(y).sum() - mean @ mean / 4
    expected -= np.linalg.slogdet(2 * precision)[1] / 2
    for noise_sd in (1e-3, np.full(2000, 1e-3)):
        assert compute_evidence(noise_sd).dtype == np.float32
        assert compute_evidence(noise_sd) == pytest.approx(expected, abs=0.2)


def test_divergences_under_gibbs_are_counted_or_reported_as_not_collected():
    def model():
        scale = numpyro.sample("scale", dist.HalfNormal(1))
        numpyro.sample("y", dist.Normal(jl.surface("f", BASIS, FIXED)(X), scale), obs=Y)

    def update(rng_key, gibbs_sites, hmc_sites):
        f = handlers.substitute(jl.surface, gibbs_sites)("f", BASIS, FIXED)
        return f.gibbs(rng_key, X, Y, 0.3)

    unstable = NUTS(model, step_size=100.0, adapt_step_size=False)
    mcmc = MCMC(
        HMCGibbs(unstable, update, ["f_white"]), num_warmup=0, num_samples=600, progress_bar=False
    )
    mcmc.run(jax.random.key(0), extra_fields=["hmc_state.diverging"])
    count = int(mcmc.get_extra_fields()["hmc_state.diverging"].sum())
    with pytest.raises(jl.ConvergenceError, match=f" {count} divergences") as caught:
        jl.from_samples(model, mcmc, "f")
    assert caught.value.posterior.diagnostics.sampler.divergences == count > 6

    mcmc.get_extra_fields = dict
    assert "divergences not collected" in repr(jl.from_samples(model, mcmc, "f"))


def test_arviz_draws_are_read_by_dimension_and_checked():
    white = np.random.default_rng(0).standard_normal((10, 500, 2))
    dataset = xr.Dataset({"f_white": (("term", "draw", "chain"), white)})
    statistics = xr.Dataset({"diverging": (("chain", "draw"), np.eye(2, 500, dtype=bool))})
    tree = xr.DataTree.from_dict({"posterior": dataset, "sample_stats": statistics})
    from_tree = jl.from_samples(gaussian_model, tree, "f", X)
    from_mapping = jl.from_samples(gaussian_model, {"f_white": white.T.reshape(-1, 10)}, "f", X)
    np.testing.assert_array_equal(from_tree.sd(X), from_mapping.sd(X))
    assert from_tree.diagnostics.sampler.divergences == 2
    with pytest.raises(jl.ConvergenceError, match="R-hat"):
        jl.from_samples(gaussian_model, dataset + xr.DataArray([0, 5], dims="chain"), "f", X)


def test_learnt_parameters_and_hyperparameters_are_required():
    def model():
        jl.surface("f", BASIS, jl.MaternPrior(2.5, numpyro.param("scale", 1.0)), information=0)

    white = np.random.default_rng(0).standard_normal((100, 10))
    draws = {"f_white": white, "f_length": np.full((100, 1), 0.3)}
    small, large = (jl.from_samples(model, draws, "f", params={"scale": s}) for s in (1.0, 4.0))
    np.testing.assert_allclose(large.sd(X), 4 * small.sd(X), rtol=1e-5)
    with pytest.raises(jl.InputError, match=r"parameter 'scale'.*params="):
        jl.from_samples(model, draws, "f")
    with pytest.raises(jl.InputError, match="lack the site 'f_length'"):
        jl.from_samples(model, {"f_white": white}, "f", params={"scale": 1.0})


@pytest.mark.parametrize("kind", ["polygon", "mask"])
def test_an_outline_bounds_the_area_of_a_surface(kind):
    cells = np.array([(i + 0.5, j + 0.5) for i in range(4) for j in range(4) if min(i, j) < 2])
    corner = [(0, 0), (4, 0), (4, 2), (2, 2), (2, 4), (0, 4)]

    def model():
        domain = corner if kind == "polygon" else jl.mask(cells)
        jl.surface("f", jl.BSpline(5), jl.NormalPrior(3.0, 0.01), domain=domain, information=0)(
            cells
        )

    white = np.random.default_rng(0).standard_normal((200, 25))
    level_set = jl.from_samples(model, {"f_white": white}, "f").level_set(0.0)
    assert level_set.volume().estimate == pytest.approx(12)
    assert level_set.classify([[1, 1], [3, 3]]).tolist() == [1, 0]


def test_priors_of_different_kinds_are_not_equal():
    assert (
        jl.DifferencePrior(1.0, 100.0) != jl.NormalPrior(1.0, 100.0) != jl.InverseGamma(1.0, 100.0)
    )
    assert jl.DifferencePrior(1.0, 100.0) == jl.DifferencePrior(1.0, 100.0)
