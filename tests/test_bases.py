import jax
import jax.numpy as jnp
import numpy as np
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxlevel as jl
from jaxlevel.bases import TensorBasis
from jaxlevel.linalg.tensor import build_grid_points

pytestmark = pytest.mark.usefixtures("x64")

UNEVEN = jl.BSpline(order=5, knots=[0.1, 0.15, 0.6])
BASES = [(jl.BSpline(7),), (UNEVEN, jl.BSpline(6, 3)), (jl.BSpline(5), jl.BSpline(4, 3), UNEVEN)]
splines = st.builds(
    lambda order, knots: jl.BSpline(order=order, knots=np.sort(list(knots)) / 50),
    st.integers(2, 8),
    st.sets(st.integers(1, 49), max_size=8),
)


@given(splines)
def test_polynomials_and_their_derivatives_match_scipy(spline):
    x = spline.breaks[:-1] + 0.8 * np.diff(spline.breaks)
    for derivative in range(spline.order):
        values = np.polynomial.polynomial.polyval(
            0.6, spline.get_polynomials(derivative).swapaxes(0, 1)
        )
        expected = oracles.build_axis_matrix(spline, x, derivative)
        expected = [row[cell : cell + spline.order] for cell, row in enumerate(expected)]
        assert_allclose(values, expected, atol=1e-10 * np.abs(expected).max())


@given(splines)
def test_differences_give_the_integral_of_each_derivative(spline):
    coefficients = np.random.default_rng(0).standard_normal(spline.size)
    for order in range(1, min(spline.order, 4)):
        matrix, _, integrals = spline.build_differences(order)
        ends = oracles.build_axis_matrix(spline, np.array([0.0, 1.0]), order - 1) @ coefficients
        assert integrals @ matrix @ coefficients == pytest.approx(ends[1] - ends[0], rel=1e-7)


@pytest.mark.parametrize("axes", BASES, ids=len)
@pytest.mark.parametrize("derivative", [0, 1])
def test_tensor_products_match_scipy(axes, derivative):
    rng, orders = np.random.default_rng(0), [derivative] * len(axes)
    basis = TensorBasis.of(*axes).derivative(orders)
    grid = [np.r_[0, rng.random(3 + axis), 1] for axis in range(len(axes))]
    points, coefficients = (
        np.asarray(build_grid_points(grid)),
        rng.standard_normal((*basis.shape, 3)),
    )
    weights = rng.random([len(axis) for axis in grid])
    expected = oracles.build_design(axes, points, orders) @ coefficients.reshape(-1, 3)

    def call_jitted(method, *args):
        return jax.jit(method)(basis, *args)

    assert_allclose(call_jitted(TensorBasis.evaluate, coefficients, points), expected, atol=1e-9)
    assert_allclose(
        call_jitted(TensorBasis.evaluate, coefficients[..., 0], points), expected[:, 0], atol=1e-9
    )
    assert_allclose(
        call_jitted(TensorBasis.evaluate_grid, coefficients, grid).reshape(-1, 3),
        expected,
        atol=1e-9,
    )
    expected_maxima = np.abs(expected * weights.reshape(-1, 1)).max(axis=0)
    slabs = call_jitted(TensorBasis.build_slabs, coefficients, grid)
    compute_max_abs = jax.jit(
        lambda slabs, w: slabs.compute_maxima(lambda value, weight: abs(value) * weight, w)
    )
    assert_allclose(compute_max_abs(slabs, weights), expected_maxima)
    nodes = np.arange(len(expected), dtype=np.int32)[::-1]
    assert_allclose(jax.jit(type(slabs).evaluate_nodes)(slabs, nodes), expected[::-1], atol=1e-9)


def test_autodiff_gives_exact_derivatives_on_the_boundary_too():
    basis = TensorBasis.of(*BASES[1])
    coefficients = jnp.asarray(np.random.default_rng(0).standard_normal(basis.shape))
    points = jnp.array([[0.0, 0.3], [0.15, 1.0], [1.0, 0.0]])
    gradient = jax.jit(jax.grad(lambda x: basis.evaluate(coefficients, x).sum()))(points)
    expected = oracles.build_design(basis.axes, np.asarray(points), [1, 0]) @ coefficients.ravel()
    assert_allclose(gradient[:, 0], expected)


def test_one_spline_with_knots_serves_both_precisions():
    spline, build_matrix = jl.BSpline(knots=[0.1, 0.3]), jax.jit(jl.BSpline.build_matrix)
    closures = {x64: jax.jit(lambda x: build_matrix(spline, x)) for x64 in (False, True)}
    for x64, closure in closures.items():
        with jax.enable_x64(x64):
            assert_allclose(closure(np.array([0.2])).sum(), 1, rtol=1e-14 if x64 else 1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": 3}, "at least 4"),
        ({"size": 9, "order": 1}, "order"),
        ({"knots": [2, 1]}, "increasing"),
        ({"size": 9, "knots": [0.5]}, "make 5"),
    ],
)
def test_invalid_splines_are_rejected(arguments, message):
    with pytest.raises(jl.InputError, match=message):
        jl.BSpline(**arguments)
