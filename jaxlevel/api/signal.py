"""`jaxlevel.signal`: from a noisy image or volume to a posterior."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.api.assembly import convert_solution, describe_noise
from jaxlevel.api.posterior import Posterior
from jaxlevel.api.regression import regression
from jaxlevel.bases import BSpline, TensorBasis
from jaxlevel.domains.support import Support
from jaxlevel.errors import InputError
from jaxlevel.inference import spectral
from jaxlevel.inference.solver import Solution
from jaxlevel.inference.spike_slab import WaveletShrinkage
from jaxlevel.inputs import priors, wavelets
from jaxlevel.inputs.arrays import Grid
from jaxlevel.inputs.images import NoisyGrid
from jaxlevel.inputs.likelihoods import NoiseSpec
from jaxlevel.inputs.splines import BasisSpec
from jaxlevel.models.data import Image
from jaxlevel.models.model import Model
from jaxlevel.models.noise import LogNormalNoise, PlugIn
from jaxlevel.models.prior import Prior
from jaxlevel.models.series import MaternPrior, SpectralPrior, SpikeSlabPrior
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.posterior import RandomFunction, resampling
from jaxlevel.sets import grids

MAX_CELLS = 2**25
_IRREGULAR_DRAW_COUNT = 500


@run_in_float64
def signal(
    values: ArrayLike,
    axes: Sequence[ArrayLike] | Mapping[str, ArrayLike] | ArrayLike | None = None,
    *,
    prior: Prior | None = None,
    basis: BasisSpec | None = None,
    noise: NoiseSpec = None,
    seed: int = 0,
) -> Posterior:
    """Fit f, from values[i, j] = f(axes[0][i], axes[1][j]) + noise.

    Args:
        values: An array of one to three dimensions, or an xarray. NaN and masked cells are missing.
        axes: The coordinates along each axis, as a sequence or by name; by default, the indices.
        prior: By default, the model of `regression`. Otherwise `MaternPrior`, `TrigonometricPrior`,
            `SpikeSlabPrior` or a prior on splines.
        basis: A `Wavelet` for `SpikeSlabPrior`, or splines as in `regression`.
        noise: The noise's standard deviation, if it is known. Splines take one for each cell too.
        seed: PRNG seed for imputing missing cells and for Gibbs sampling.

    Returns:
        The posterior of f, from the first cell's center to the last's.

    Raises:
        InputError: If the grid or an option cannot be used; the message names the cause.
        ConvergenceError: If Gibbs sampling fails its checks in its longest run.
    """
    if np.size(values) > MAX_CELLS:
        raise InputError(f"The grid has {np.size(values):,} cells, but the limit is {MAX_CELLS:,}.")
    image, key = NoisyGrid.read(Grid.read(values, axes), noise), validation.create_key(seed)
    if isinstance(prior, SpectralPrior):
        if basis is not None:
            raise InputError(
                f"{type(prior).__name__} takes its basis from the grid; leave basis out."
            )
        return _fit_series(key, image, prior)
    if isinstance(prior, SpikeSlabPrior) and image.is_regular:
        prior, wavelet_basis = (
            priors.read_series_prior(prior, image.observed.ndim),
            wavelets.choose_for_pixels(basis, image.filled.shape),
        )
        model = Model(wavelet_basis, prior, image.build_likelihood(PlugIn()))
        return _convert(
            "spike and slab", image, WaveletShrinkage().solve(model, Image(image.filled))
        )
    return _fit_rows(image, basis=basis, prior=prior, seed=seed)


def _fit_rows(image: NoisyGrid, **options: Any) -> Posterior:
    noise, domain = image.noise, image.grid.domain
    if np.shape(noise) == image.observed.shape:
        noise = validation.as_floats(noise, "noise")[image.observed]
    x, y = image.grid.get_points(image.observed), image.grid.values[image.observed]
    posterior = regression(x, y, domain=np.c_[domain.lower, domain.upper], noise=noise, **options)
    response = dataclasses.replace(posterior.response, name=image.response.name)
    return dataclasses.replace(posterior, domain=domain, response=response)


def _fit_series(key: Array, image: NoisyGrid, prior: SpectralPrior) -> Posterior:
    values = image.filled
    prior = priors.read_series_prior(prior, values.ndim)
    if prior.scale is not None:
        prior = prior.replace(scale=prior.scale / image.response.scale)
    model = Model(
        spectral.build_basis(values.shape, prior), prior, image.build_likelihood(LogNormalNoise())
    )
    solution = spectral.Spectral(key).solve(model, Image(values, image.mask))
    function: RandomFunction
    if image.is_regular:
        function = spectral.set_oversampling(solution.function, grids.MAX_NODES)
    else:
        function = _interpolate_draws(key, image, solution)
    prior = solution.model.prior
    parameters = {
        "smoothness": float(prior.smoothness),
        "scale": float(prior.scale) * image.response.scale,
    }
    description = "Matérn prior" if isinstance(prior, MaternPrior) else "trigonometric prior"
    return _convert(description, image, solution.replace(function=function), parameters=parameters)


def _interpolate_draws(key: Array, image: NoisyGrid, solution: Solution) -> RandomFunction:
    """Convert draws of the series, in cell indices, to splines in the axes' coordinates."""
    axes = image.grid.unit_axes
    positions = [np.linspace(0, 1, len(x)) for x in axes]

    def sample_grid(indices: Array, grid: list[np.ndarray]) -> Array:
        deviations = spectral.sample_deviations(key, solution, image.observed, indices)
        return _evaluate_draws(
            solution.function, deviations, list(map(np.interp, grid, axes, positions))
        )

    basis = TensorBasis.of(*(BSpline(knots=x[1:-1]) for x in axes))
    return resampling.interpolate(basis, sample_grid, _IRREGULAR_DRAW_COUNT)


def _convert(description: str, image: NoisyGrid, solution: Solution, **fields: Any) -> Posterior:
    domain, support = image.grid.domain, Support.create_full(image.observed.ndim)
    if not image.is_regular:
        support = Support.of(domain.to_unit(image.grid.get_points(image.observed)))
    fields |= describe_noise(float(solution.model.likelihood.noise_sd) * image.response.scale)
    return convert_solution(
        description,
        solution,
        domain,
        image.response,
        support=support,
        rows=int(image.observed.sum()),
        **fields,
    )


@jax.jit
def _evaluate_draws(function: RandomFunction, deviations: Array, grid: list[Array]) -> Array:
    return function.basis.evaluate_grid(function.coefficients[..., None] + deviations, grid)
