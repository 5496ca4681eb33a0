"""Credibility, measured on fresh draws at points independent of the search grid."""

import jax
import numpy as np
import pytest
from conftest import build_lattice, fit_spline, simulate_data
from scipy import stats

import jaxlevel as jl

DRAWS = 10_000


def build_test_points(level_set, lines=397):
    """A lattice, and the decided side of the region's boundary along many lines, where a draw is
    most likely to be wrong. Points on the estimate make sure that no thin segment is missed."""
    rng = np.random.default_rng(1)
    along = (np.arange(lines) + 0.37) / lines
    nodes = np.stack(np.meshgrid(along, along, indexing="ij"), -1)
    labels = level_set.classify(nodes.reshape(-1, 2)).reshape(lines, lines)
    points = [rng.random((300, 2))]
    for grid, label in ((nodes, labels), (nodes.swapaxes(0, 1), labels.T)):
        for step in (1, -1):
            inner, outer = grid[::step][:-1], grid[::step][1:]
            edge = (label[::step][:-1] != 0) & (label[::step][:-1] != label[::step][1:])
            inner, outer, expected = inner[edge], outer[edge], label[::step][:-1][edge]
            for _ in range(14):
                middle = (inner + outer) / 2
                same = (level_set.classify(middle) == expected)[:, None]
                inner, outer = np.where(same, middle, inner), np.where(same, outer, middle)
            points.append(inner)
    return np.concatenate(points)


def check_draws(posterior, level_set, seeds=range(100, 105)):
    points = build_test_points(level_set)
    labels = level_set.classify(points)
    samples = (posterior.sample(points, DRAWS // len(seeds), seed=seed) for seed in seeds)
    return np.concatenate([((f - level_set.level) * labels >= 0).all(axis=1) for f in samples])


def compute_tolerance(credibility):
    """Both the critical value and the measurement have a binomial error."""
    return 3.5 * np.sqrt(2 * credibility * (1 - credibility) / DRAWS)


@pytest.fixture(scope="module")
def million():
    """The basis resolves this surface, so no widening hides a band thinner than the grid."""

    def paraboloid(x):
        return 2.5 - 4 * np.sum((x - 0.5) ** 2, axis=1)

    return fit_spline(*simulate_data(paraboloid, n=1_000_000), size=24)


@pytest.mark.parametrize("data", ["ring", "million"])
def test_local_credibility_is_exact_off_the_grid(data, request):
    posterior = request.getfixturevalue(data)
    level_set = posterior.level_set(2.1, 0.9, rho=1, draws=DRAWS)
    if data == "million":
        width = level_set.shares["undecided"] / level_set.mesh.measure()
        assert width < 1 / 127
    assert check_draws(posterior, level_set).mean() == pytest.approx(
        0.9, abs=compute_tolerance(0.9)
    )


@pytest.mark.parametrize("data", ["ring", "million"])
@pytest.mark.parametrize("method", ["studentized", "supnorm"])
def test_band_regions_have_at_least_their_credibility(data, method, request):
    posterior = request.getfixturevalue(data)
    level_set = posterior.level_set(2.1, 0.9, method=method, rho=1, draws=DRAWS)
    assert check_draws(posterior, level_set, range(100, 105)).mean() > 0.9 - compute_tolerance(0.9)
    assert (
        level_set.shares["undecided"]
        > posterior.level_set(2.1, 0.9, rho=1, draws=DRAWS).shares["undecided"]
    )


@pytest.mark.parametrize("studentized", [True, False])
def test_a_band_holds_whole_draws_with_its_credibility(ring, studentized):
    _, points = ring.domain.build_lattice(150)
    lower, upper = ring.band(points, 0.9, studentized=studentized, rho=1, draws=DRAWS)
    samples = (ring.sample(points, 1000, seed=seed) for seed in range(1, 5))
    coverage = np.mean([((lower <= f) & (f <= upper)).all(axis=1) for f in samples])
    assert coverage == pytest.approx(0.9, abs=3.5 * np.sqrt(0.09 / DRAWS + 0.09 / 4000))


def test_several_levels_hold_jointly(ring):
    sets = ring.level_set([1.7, 2.1], 0.9, rho=1, draws=DRAWS)
    all_correct = np.all([check_draws(ring, each) for each in sets], axis=0)
    assert [each.level for each in sets] == [1.7, 2.1]
    assert all_correct.mean() == pytest.approx(0.9, abs=compute_tolerance(0.9))


def test_a_one_sided_region_labels_one_side_over_a_larger_area(ring):
    above = ring.level_set(2.1, 0.9, rho=1, draws=DRAWS, side="above")
    assert above.shares["below"] == 0
    assert above.shares["above"] > ring.level_set(2.1, 0.9, rho=1, draws=DRAWS).shares["above"]
    assert check_draws(ring, above).mean() == pytest.approx(0.9, abs=compute_tolerance(0.9))


def test_the_critical_value_has_a_pointwise_floor(ring):
    assert ring.level_set(50.0).critical_value.value == pytest.approx(stats.norm.ppf(0.975))


def test_the_reported_error_matches_the_sd_over_seeds(ring):
    values, errors = np.transpose(
        [ring.level_set(2.1, seed=seed).critical_value for seed in range(40)]
    )
    assert errors.mean() == pytest.approx(values.std(ddof=1), rel=3.5 / np.sqrt(2 * 39))


def test_the_excursion_function_orders_the_maps(ring):
    points = build_lattice(60)
    excursion = ring.level_set(2.1).excursion(points)
    for credibility in (0.6, 0.95):
        decided = ring.level_set(2.1, credibility).classify(points) != 0
        assert excursion[decided].min() >= credibility - 1e-3
        assert excursion[~decided].max() <= credibility + 1e-3


def test_pointwise_probability_matches_draws(ring):
    points = build_lattice(20)
    probability = ring.level_set(2.1).pointwise_probability(points)
    frequency = (ring.sample(points, 2000, seed=3) >= 2.1).mean(axis=0)
    assert stats.binom.cdf(frequency * 2000, 2000, probability).min() > 1e-5
    assert stats.binom.sf(frequency * 2000 - 1, 2000, probability).min() > 1e-5


def test_a_failed_factorisation_gives_no_label(ring):
    factor = jax.tree.map(lambda part: part * np.nan, ring.function.factor)
    broken = jl.Posterior(**vars(ring) | {"function": ring.function._replace(factor=factor)})
    for level_set in (broken.level_set(2.1), *broken.level_set([2.1, 1.5])):
        assert not level_set.classify(build_lattice(20)).any()
