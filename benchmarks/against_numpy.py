"""Workloads C, F and G, compared with the same computation in NumPy and SciPy."""

from collections.abc import Callable

import jax
import numpy as np
import scipy.fft
from scipy.linalg import blas

import jaxlevel as jl
from benchmarks.against_mgcv import DOMAIN, LEVEL
from benchmarks.timing import check_no_opposite_labels, exit_unless, print_workload, time_calls
from jaxlevel.studies import surfaces
from jaxlevel.studies.cases import Case


def build_numpy_radius(posterior: jl.Posterior, draws: int) -> Callable[[int], float]:
    """Build a grid search in float64: one axis at a time, in preallocated, cache-sized chunks."""
    with jax.enable_x64(True):
        function = posterior.function
        block_count, size = len(function.factor.inverse_diagonal), function.basis.size
        identity = jax.numpy.eye(size).reshape(block_count, -1, size)
        root = np.asarray(function.factor.solve_transposed(identity))
        axis = np.asarray(function.basis.build_matrices(function.basis.grid((128, 128)))[0])
    root = np.asfortranarray(root.reshape(size, size) * function.scale * posterior.response.scale)
    chunk_size = 8
    partial_values, grid_values = (
        np.empty((chunk_size, 128, block_count)),
        np.empty((chunk_size * 128, 128)),
    )

    def compute_radius(seed: int) -> float:
        white = np.random.default_rng(seed).standard_normal((draws, size))
        deviations = blas.dtrmm(1.0, root, white.T, overwrite_b=True).T
        suprema = np.empty(draws)
        for start in range(0, draws, chunk_size):
            np.matmul(
                axis,
                deviations[start : start + chunk_size].reshape(chunk_size, block_count, -1),
                out=partial_values,
            )
            values = np.matmul(
                partial_values.reshape(-1, block_count), axis.T, out=grid_values
            ).reshape(chunk_size, -1)
            suprema[start : start + chunk_size] = np.maximum(
                values.max(axis=1), -values.min(axis=1)
            )
        return float(np.quantile(suprema, 0.95))

    return compute_radius


def time_radius(name: str, draws: int, *, with_peer: bool) -> None:
    x, y = Case("ring", surfaces.ring, LEVEL).simulate(0)
    posterior = jl.regression(x, y, domain=DOMAIN, basis=jl.BSpline(24), noise="constant")
    ours = time_calls(lambda seed: posterior.radius(draws=draws, grid=128, seed=seed))
    if not with_peer:
        return print_workload(name, ours, "NumPy", None, f"R = {ours.result.value:.4f}")
    peer = time_calls(build_numpy_radius(posterior, draws))
    estimate = ours.result
    exit_unless(
        abs(estimate.value - peer.result) < 6 * estimate.error,
        f"{name}: R differs from the peer's.",
    )
    return print_workload(
        name, ours, "NumPy", peer.warm, f"R = {estimate.value:.4f} and {peer.result:.4f}"
    )


def time_given_draws(name: str) -> None:
    case, axis = Case("ring", surfaces.ring, LEVEL), np.linspace(0, 1, 128)
    nodes = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1).reshape(-1, 2)
    posterior = jl.regression(*case.simulate(0), domain=DOMAIN, basis=jl.BSpline(24))
    samples = [np.ascontiguousarray(posterior.sample(nodes, 2000, seed=seed)) for seed in range(2)]

    def run_jaxlevel(index: int) -> np.ndarray:
        given = jl.from_draws(samples[index % 2].reshape(-1, 128, 128), (axis, axis))
        return given.level_set(LEVEL).classify(nodes)

    def run_numpy(index: int) -> np.ndarray:
        """Search the nodes only, which is cheaper and misses suprema between them."""
        draws = samples[index % 2]
        z = (draws.mean(axis=0) - LEVEL) / draws.std(axis=0, ddof=1)
        suprema = (((draws >= LEVEL) != (z >= 0)) * np.abs(z)).max(axis=1)
        return np.sign(z) * (np.abs(z) > np.quantile(suprema, 0.95))

    ours, peer = time_calls(run_jaxlevel), time_calls(run_numpy)
    check_no_opposite_labels(name, ours.result, peer.result)
    check = f"{np.mean(ours.result == peer.result):.1%} of labels equal"
    print_workload(name, ours, "NumPy", peer.warm, check)


def time_image(name: str, side: int = 1024, draws: int = 200, smoothness: float = 3.0) -> None:
    case = Case("waves", surfaces.waves, 1.0, n=side**2, noise_sd=0.3, readings="image")
    images = [case.simulate(run)[1].reshape(side, side) for run in range(2)]
    prior = jl.TrigonometricPrior(smoothness, scale=1.0, periodic=True)

    def run_jaxlevel(index: int) -> tuple:
        posterior = jl.signal(images[index % 2], prior=prior, noise=0.3)
        return posterior, posterior.radius(draws=draws, grid=side, seed=index)

    def run_numpy(index: int) -> tuple[np.ndarray, float]:
        """In float32, with two draws from each complex transform."""
        harmonic = np.abs(np.fft.fftfreq(side, 1 / side))
        variances = np.outer(*[np.maximum(harmonic, 1) ** (-1 - smoothness)] * 2)
        gain = variances / (variances + 0.09 / side**2)
        spectrum = gain[:, : side // 2 + 1] * scipy.fft.rfft2(images[index % 2], workers=-1)
        posterior_sd = (0.3 * np.sqrt(gain) / side).astype(np.float32)
        rng, suprema = np.random.default_rng(index), []
        white = np.empty((side, side, 2), np.float32)
        for _ in range(draws // 2):
            terms = rng.standard_normal(out=white, dtype=np.float32).view(np.complex64)[..., 0]
            terms *= posterior_sd
            pair = scipy.fft.fft2(terms, workers=-1, overwrite_x=True)
            suprema += [np.abs(pair.real).max(), np.abs(pair.imag).max()]
        return scipy.fft.irfft2(spectrum, workers=-1), float(np.quantile(suprema, 0.95))

    ours, peer = time_calls(run_jaxlevel, 3), time_calls(run_numpy, 3)
    (posterior, estimate), (mean, value) = ours.result, peer.result
    diagonal = np.repeat(np.arange(side)[:, None], 2, axis=1)
    means_agree = np.allclose(posterior.mean(diagonal), np.diag(mean), atol=1e-5)
    exit_unless(means_agree, f"{name}: the means differ from the peer's.")
    exit_unless(
        abs(estimate.value - value) < 6 * estimate.error, f"{name}: R differs from the peer's."
    )
    check = f"equal means; R = {estimate.value:.4f} and {value:.4f}"
    print_workload(name, ours, "NumPy and SciPy", peer.warm, check)
