"""Dense NumPy and SciPy versions of what the package computes through structure."""

import functools
import math

import jax
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy.interpolate import BSpline


def build_axis_matrix(spline, x, derivative=0):
    interior = (
        np.linspace(0, 1, spline.size - spline.order + 2)[1:-1]
        if spline.knots is None
        else spline.knots
    )
    knots = np.r_[np.zeros(spline.order), interior, np.ones(spline.order)]
    return BSpline(knots, np.eye(spline.size), spline.order - 1)(x, nu=derivative)


def build_design(splines, points, derivatives=None):
    derivatives = derivatives or [0] * len(splines)
    factors = map(build_axis_matrix, splines, points.T, derivatives)
    return functools.reduce(
        lambda a, b: (a[:, :, None] * b[:, None, :]).reshape(len(a), -1), factors
    )


def condition_dense(matrix, y, mean, covariance, weights=1.0):
    """Posterior mean, covariance over sigma^2, and the marginal covariance of y over sigma^2."""
    marginal = matrix @ covariance @ matrix.T + np.diag(np.broadcast_to(1 / weights, len(y)))
    gain = np.linalg.solve(marginal, matrix @ covariance).T
    return mean + gain @ (y - matrix @ mean), covariance - gain @ matrix @ covariance, marginal


def build_penalty(splines, smoothing, ridge=0.01):
    """The default prior's precision in 2-D, from SciPy's derivatives of splines and its stated
    weights: a sum over derivatives of the squares of their own spline coefficients."""
    smoothing = np.asarray(smoothing)
    orders, stretch, white = smoothing[:3], smoothing[3:5], smoothing[5:].reshape(16, 16, 3)
    modes = np.arange(16)
    power = (1 + (0.1 * np.pi) ** 2 * (modes[:, None] ** 2 + modes**2)) ** -3.0
    power[0, 0] = 0

    def differentiate(spline, order):
        """The map to a derivative's coefficients, scaled by their uniform widths; and the cosines
        at their uniform centers."""
        uniform, span = np.linspace(0, 1, spline.size - spline.order + 2), spline.order - order
        knots = [np.pad(breaks, spline.order - 1, "edge") for breaks in (spline.breaks, uniform)]
        derivative = BSpline(knots[0], np.eye(spline.size), spline.order - 1).derivative(order)
        own, even = (sliding_window_view(t[order : len(t) - order], span + 1) for t in knots)
        width, even_width = np.ptp(own, axis=1) / span, np.ptp(even, axis=1) / span
        scale = np.sqrt(even_width) * (width / even_width) ** order
        cosines = np.where(modes, np.sqrt(2), 1) * np.cos(np.pi * even.mean(1)[:, None] * modes)
        return scale[:, None] * derivative.c[: len(own)], cosines

    precision = 0
    for a, b in np.ndindex(*(spline.order for spline in splines)):
        (first, along_x), (second, along_y) = map(differentiate, splines, (a, b))
        fields = np.einsum(
            "im,jn,mn,mnk->kij", along_x, along_y, np.sqrt(power / power.sum()), white
        )
        anisotropy = 0.7 * (stretch[0] - stretch[1]) + fields[1] - fields[2]
        if a + b <= 3:
            log_weights = (
                20 * orders[a + b - 1] + 3.5 * fields[0] + (a - b) * anisotropy / np.sqrt(2)
            )
            weights = math.comb(a + b, a) * np.exp(log_weights).ravel() if a + b else ridge
            rows = np.kron(first, second)
            precision += (rows.T * weights) @ rows
    return precision


def sample_covariance(rng, size):
    root = rng.standard_normal((size, size))
    return root @ root.T / size + np.eye(size)


def to_dense(band):
    blocks, depth, block, _ = band.shape
    tiles = np.zeros((blocks + depth, block, blocks, block))
    for column, offset in np.ndindex(blocks, depth):
        tiles[column + offset, :, column] = np.asarray(band)[column, offset]
    lower = np.tril(tiles[:blocks].reshape(blocks * block, -1))
    return lower + np.tril(lower, -1).T


def assert_same_gaussian(draws, mean, covariance, effective=None):
    """Draws (S, p) have this mean and covariance, to five Monte Carlo standard errors."""
    count, sd = effective or len(draws), np.sqrt(np.diag(covariance))
    assert np.abs((draws.mean(axis=0) - mean) / sd).max() < 5 / np.sqrt(count)
    error = (np.cov(draws.T) - covariance) / np.sqrt(np.outer(sd, sd) ** 2 + covariance**2)
    assert np.abs(error).max() < 5 / np.sqrt(count)


def compute_model_posterior(model, site_size, *args, **kwargs):
    """The coefficients' mean and covariance in a linear Gaussian NumPyro model, by autodiff."""

    def compute_log_joint(white):
        return log_density(model, args, kwargs, {"f_white": white})[0]

    def compute_coefficients(white):
        return handlers.substitute(model, {"f_white": white})(*args, **kwargs).coefficients.ravel()

    @jax.jit
    def expand(zero):
        gradient, hessian = jax.grad(compute_log_joint), jax.hessian(compute_log_joint)
        return gradient(zero), hessian(zero), jax.jacfwd(compute_coefficients)(zero)

    gradient, hessian, jacobian = map(np.asarray, expand(np.zeros(site_size)))
    gain = jacobian @ np.linalg.inv(-hessian)
    return gain @ gradient, gain @ jacobian.T
