"""CDV wavelets and sinusoids, against their defining properties and published rows."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.fft

import jaxlevel as jl
from jaxlevel.bases import TensorBasis, Trigonometric, Wavelet, filters, multiresolution
from jaxlevel.linalg.tensor import contract_rows

pytestmark = pytest.mark.usefixtures("x64")


def build_dense_step(moments, size, inverse=False):
    columns, values = filters.build_step_matrix(moments, size, inverse=inverse)
    dense = np.zeros((size, size))
    np.add.at(dense, (np.arange(size)[:, None], columns), values)
    return dense


def evaluate_axis(axis, x, derivative=0):
    return np.asarray(jax.jit(axis.build_matrix, static_argnums=1)(x, derivative))


@pytest.mark.parametrize(
    ("moments", "right", "row", "published"),
    [
        (2, False, 0, [0.6033325119, 0.6908955318, -0.3983129977]),
        (2, False, 1, [0.0375174605, 0.4573276599, 0.8500881025, 0.2238203570, -0.1292227434]),
        (2, True, 0, [0.8705087533, 0.4348969980, 0.2303890438]),
        (2, True, 1, [-0.1942334074, 0.1901514184, 0.3749553316, 0.7675566693, 0.4431490496]),
        (4, False, 0, [0.9097539258, 0.4041658894, 0.0890403187, -0.0119841920, -0.0304290841]),
    ],
)
def test_edge_filters_match_the_published_rows(moments, right, row, published):
    actual = filters.get_edge_filters(moments, right=right).low[row]
    expected = np.pad(published, (0, len(actual) - len(published)))
    np.testing.assert_allclose(actual * np.sign(actual @ expected), expected, atol=2e-9)


@pytest.mark.parametrize("moments", range(2, 9))
def test_one_step_is_orthogonal(moments):
    for size in (4 * moments, 4 * moments + 2, 80):
        step = build_dense_step(moments, size)
        np.testing.assert_allclose(step @ step.T, np.eye(size), atol=1e-12)
        np.testing.assert_array_equal(build_dense_step(moments, size, inverse=True), step.T)


@pytest.mark.parametrize(("moments", "size"), [(2, 4), (4, 8), (4, 24), (8, 40)])
def test_scaling_functions_are_orthonormal_refinable_and_reproduce_polynomials(moments, size):
    x = np.linspace(0, 1, size * 2048 + 1)
    coarse, fine = (evaluate_axis(Wavelet(k * size, moments), x) for k in (1, 2))
    gram = coarse.T @ (coarse * np.r_[0.5, np.ones(len(x) - 2), 0.5][:, None]) / (len(x) - 1)
    np.testing.assert_allclose(gram, np.eye(size), atol=5e-4 if moments == 2 else 2e-5)
    np.testing.assert_allclose(
        fine @ build_dense_step(moments, 2 * size)[:size].T, coarse, atol=1e-8
    )
    powers = x[:, None] ** np.arange(moments)
    np.testing.assert_allclose(coarse @ np.linalg.lstsq(coarse, powers)[0], powers, atol=1e-7)
    np.testing.assert_allclose(coarse @ Wavelet(size, moments).constant, 1, atol=1e-9)


def test_derivatives_of_a_cubic_are_exact_by_table_and_by_autodiff():
    axis, x = Wavelet(28, 7), np.linspace(0, 1, 301)
    coefficients = np.linalg.lstsq(evaluate_axis(axis, x), x**3)[0]
    np.testing.assert_allclose(evaluate_axis(axis, x, 1) @ coefficients, 3 * x**2, atol=1e-6)
    np.testing.assert_allclose(evaluate_axis(axis, x, 2) @ coefficients, 6 * x, atol=1e-4)
    value = lambda t: axis.build_matrix(t[None])[0] @ coefficients  # noqa: E731
    np.testing.assert_allclose(jax.jit(jax.vmap(jax.grad(jax.grad(value))))(x), 6 * x, atol=1e-4)
    with pytest.raises(jl.InputError, match="moments=7"):
        TensorBasis.of(Wavelet(16)).derivative([2])


def test_the_transform_is_orthogonal_and_gives_the_variance_of_a_series():
    basis, rng = TensorBasis.of(Wavelet(16, 2), Wavelet(20, 2)), np.random.default_rng(0)
    points, variances = rng.random((30, 2)), rng.random(basis.shape)

    @jax.jit
    def run_transforms():
        series = multiresolution.synthesize(basis, jnp.eye(basis.size).reshape(*basis.shape, -1))
        factors = basis.build_matrices(list(points.T))
        variance = multiresolution.compute_variance(basis, variances, factors, contract_rows)
        constant_terms = multiresolution.analyze(basis, jnp.asarray(basis.constant))
        round_trip = multiresolution.analyze(basis, series)
        return basis.evaluate(series, jnp.asarray(points)), variance, round_trip, constant_terms

    values, variance, round_trip, constant_terms = jax.device_get(run_transforms())
    np.testing.assert_allclose(round_trip.reshape(basis.size, -1), np.eye(basis.size), atol=1e-12)
    np.testing.assert_allclose(variance, values**2 @ variances.ravel())
    level = multiresolution.get_levels(basis)
    assert np.bincount(level.ravel()).tolist() == [20, 60, 240]
    np.testing.assert_allclose(constant_terms[level > 0], 0, atol=1e-12)


@pytest.mark.parametrize("length", [64, 1024], ids=["dense", "sparse"])
def test_a_single_vector_is_transformed_level_by_level(length):
    basis, vector = TensorBasis.of(Wavelet(length)), np.random.default_rng(0).random(length)
    expected = vector.copy()
    for size in 2 ** np.arange(length.bit_length() - 1, 3, -1):
        expected[:size] = build_dense_step(4, size) @ expected[:size]
    np.testing.assert_allclose(jax.jit(multiresolution.analyze)(basis, vector), expected)
    np.testing.assert_allclose(jax.jit(multiresolution.synthesize)(basis, expected), vector)


@pytest.mark.parametrize("kind", ["periodic", "mirrored", "volterra", "sine"])
@pytest.mark.parametrize("size", [8, 258, 259])
def test_the_fft_sums_the_same_series(kind, size):
    axis, counts = Trigonometric(size, kind), (size, 2 * size - 1, 12)
    sums = jax.jit(lambda c: [axis.apply_on_nodes(c, count, 1) for count in counts])(np.eye(size))
    for count, actual in zip(counts, sums, strict=True):
        x, h = np.linspace(0, 1, count), 1e-7
        slope = (evaluate_sinusoids(axis, x + h) - evaluate_sinusoids(axis, x - h)) / (2 * h)
        np.testing.assert_allclose(actual, slope, atol=1e-4)


def evaluate_sinusoids(axis, x):
    j, n, x = np.arange(axis.size), axis.size, x[:, None]
    if axis.kind == "mirrored":
        return np.where(j, np.sqrt(2), 1) * np.cos(np.pi * j * (x * (n - 1) + 0.5) / n)
    if axis.kind == "periodic":
        angle = 2 * np.pi * ((j + 1) // 2) * x * (n - 1) / n
        waves = np.where(j % 2 | (j == 0), np.cos(angle), np.sin(angle))
        return waves * np.where((j == 0) | (j + 1 == n) & (n % 2 == 0), 1, np.sqrt(2))
    return np.sqrt(2) * (
        np.sin((j + 1) * np.pi * x) if axis.kind == "sine" else np.cos((j + 0.5) * np.pi * x)
    )


def test_pixels_transform_like_the_dct():
    values = np.random.default_rng(0).standard_normal((300, 3))
    actual = jax.jit(Trigonometric(300, "mirrored").transform_pixels)(values)
    np.testing.assert_allclose(actual, scipy.fft.dct(values, axis=0, norm="ortho") / np.sqrt(300))
