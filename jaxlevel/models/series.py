"""Priors under which the terms of an orthonormal series are independent."""

import abc
import functools
from collections.abc import Sequence
from typing import ClassVar, Literal, Self

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import gammaln
from jax.typing import ArrayLike
from numpyro.distributions.transforms import AffineTransform, ComposeTransform, Transform

from jaxlevel.bases import BSpline, TensorBasis, multiresolution
from jaxlevel.linalg.tensor import apply_per_axis
from jaxlevel.models.base import Hyperparameter, Hyperpriors, build_log_normal, static_field
from jaxlevel.models.prior import Prior
from jaxlevel.models.spline_modes import compute_spline_modes
from jaxlevel.models.transforms import LaplaceTailsTransform

_MIN_VARIANCE = 1e-30  # keeps a transform invertible where a variance underflows
_MIN_CONSTANT_VARIANCE = 100.0  # of the constant term of a spectrum, which the data determine


class SeriesPrior(Prior):
    @abc.abstractmethod
    def compute_variances(self, basis: TensorBasis) -> Array:
        """Return the variance of each term, in the shape of the coefficients."""

    def build_transform(
        self, basis: TensorBasis, noise_sd: ArrayLike = 1.0, information: ArrayLike = 0.0
    ) -> Transform:
        variances = self.map_plates(
            lambda prior: prior.compute_variances(basis).ravel(), basis.ndim
        )
        variances = variances.clip(_MIN_VARIANCE)
        sd = jnp.sqrt(variances / (1 + information * variances))
        return AffineTransform(0.0, sd)

    def synthesize(self, basis: TensorBasis, terms: Array) -> Array:
        return multiresolution.synthesize(basis, terms)


class SpectralPrior(SeriesPrior):
    """A stationary prior on sinusoids, whose constant term is left to the data."""

    smoothness: Hyperparameter = None
    scale: Hyperparameter = None

    @abc.abstractmethod
    def compute_spectrum(self, harmonics: Sequence[ArrayLike]) -> Array:
        """Return the variances on the grid of these harmonics, given for each axis."""

    def compute_variances(self, basis: TensorBasis) -> Array:
        return widen_constant(self.compute_spectrum([axis.harmonics for axis in basis.sinusoids]))


def widen_constant(spectrum: Array) -> Array:
    return spectrum.at[(0,) * spectrum.ndim].max(_MIN_CONSTANT_VARIANCE)


class TrigonometricPrior(SpectralPrior):
    """Section 4.1 of Li and Ghosal, whose own prior has `scale=1` and `periodic=True`.

    The term with harmonics (j1, ..., jd) has the variance
    scale^2 prod max(j, 1)^-(1 + 2 smoothness / d).

    Args:
        smoothness: The regularity of the function. By default it is estimated.
        scale: The standard deviation of the first harmonic. By default it is estimated.
        periodic: Whether opposite edges join. Otherwise the series is of cosines.
    """

    periodic: bool = static_field(False)

    def build_hyperpriors(self, ndim: int) -> Hyperpriors:
        return {"smoothness": build_log_normal(ndim, 1.0), "scale": build_log_normal(1.0, 4.0)}

    def compute_spectrum(self, harmonics: Sequence[ArrayLike]) -> Array:
        decay = -1 - 2 * jnp.asarray(self.smoothness) / len(harmonics)
        factors = [jnp.maximum(j, 1.0) ** decay for j in harmonics]
        return jnp.square(self.scale) * functools.reduce(jnp.multiply, jnp.ix_(*factors))


class MaternPrior(SpectralPrior):
    """The spectrum of a Matérn field, on cosines or on the principal components of splines.

    Args:
        smoothness: The Matérn parameter nu. By default it is estimated.
        scale: The field's standard deviation. By default it is estimated.
        length: The correlation length as a fraction of the domain's side: one number, or one for
            each axis. By default it is estimated for each axis.
    """

    length: Hyperparameter = None

    def build_hyperpriors(self, ndim: int) -> Hyperpriors:
        return {
            "smoothness": build_log_normal(2.0, 0.6),
            "scale": build_log_normal(1.0, 1.5),
            "length": build_log_normal(0.3, 1.0, (ndim,)),
        }

    def compute_spectrum(self, harmonics: Sequence[ArrayLike]) -> Array:
        """Harmonic j makes j half waves across the domain."""
        nu, ndim = jnp.asarray(self.smoothness), len(harmonics)
        ranges = jnp.broadcast_to(jnp.asarray(self.length), ndim) / jnp.sqrt(2 * nu)
        squares = [
            (jnp.pi * r * jnp.asarray(j)) ** 2 for r, j in zip(ranges, harmonics, strict=True)
        ]
        power = nu + ndim / 2
        log_shape = gammaln(power) - gammaln(nu) - power * jnp.log1p(sum(jnp.ix_(*squares)))
        return jnp.square(self.scale) * jnp.prod(2 * jnp.sqrt(jnp.pi) * ranges) * jnp.exp(log_shape)

    def compute_variances(self, basis: TensorBasis) -> Array:
        if not isinstance(basis.axes[0], BSpline):
            return super().compute_variances(basis)
        # A few modes do not sum like a whole spectrum, so they are scaled to the average variance.
        harmonics = [compute_spline_modes(axis).harmonics for axis in basis.splines]
        spectrum = self.replace(scale=1.0).compute_spectrum(harmonics)
        return jnp.square(self.scale) * spectrum / spectrum.sum()

    def synthesize(self, basis: TensorBasis, terms: Array) -> Array:
        if not isinstance(basis.axes[0], BSpline):
            return terms
        return apply_per_axis([compute_spline_modes(axis).vectors for axis in basis.splines], terms)


class WaveletPrior(SeriesPrior):
    """Section 3.3 of Li and Ghosal: level j has the s.d. scale 2^-j(smoothness + d/2).

    Args:
        smoothness: The regularity of the function. By default it is estimated.
        scale: The standard deviation of the coarsest terms. By default it is estimated.
        tails: "gaussian", or the log-Lipschitz "laplace".
    """

    smoothness: Hyperparameter = None
    scale: Hyperparameter = None
    tails: Literal["gaussian", "laplace"] = static_field("gaussian")

    @property
    def is_gaussian(self) -> bool:
        return self.tails == "gaussian"

    def build_hyperpriors(self, ndim: int) -> Hyperpriors:
        return {"smoothness": build_log_normal(1.5, 0.7), "scale": build_log_normal(0.3, 2.0)}

    def compute_variances(self, basis: TensorBasis) -> Array:
        decay = 2 * jnp.asarray(self.smoothness) + basis.ndim
        return jnp.square(self.scale) * jnp.exp2(-multiresolution.get_levels(basis) * decay)

    def build_transform(
        self, basis: TensorBasis, noise_sd: ArrayLike = 1.0, information: ArrayLike = 0.0
    ) -> Transform:
        scale = super().build_transform(basis, noise_sd, information)
        return scale if self.is_gaussian else ComposeTransform([LaplaceTailsTransform(), scale])


class SpikeSlabPrior(SeriesPrior):
    """Sections 3.1 and 3.2 of Li and Ghosal: each wavelet is absent, or has a normal coefficient.

    Args:
        weights: With "data", each level's inclusion probability and slab variance are estimated.
            With "theory", the probability is 2^-jd(1 + tau) for tau = 0.6, and the slab is as wide
            as the response.
        slab_rate: With "data", a slab variance is InverseGamma(1, slab_rate); by default 1 / n.
        variances: In a NumPyro model, the sampled variance of each term: zero where it is absent.
    """

    weights: Literal["data", "theory"] = static_field("data")
    slab_rate: Hyperparameter = None
    variances: Hyperparameter = None

    SLAB_VARIANCE: ClassVar = 1.0  # of the theory's slab, and of the scaling functions

    @staticmethod
    def compute_theory_probabilities(levels: np.ndarray) -> np.ndarray:
        """Return one for each level. 2^jd is the number of coefficients at the coarser levels."""
        coarser = np.cumsum(np.bincount(levels.ravel()))[:-1]
        return np.r_[1, np.minimum(coarser**-1.6, 0.5)]

    @property
    def is_gaussian(self) -> bool:
        return False

    def bind_rows(self, row_count: ArrayLike) -> Self:
        return self if self.slab_rate is not None else self.replace(slab_rate=1 / row_count)

    def compute_variances(self, basis: TensorBasis) -> Array:
        return jnp.asarray(self.variances)

    def sample_function_hyperparameters(self, name: str, basis: TensorBasis) -> Self:
        """The site `name_included` is discrete, so NUTS needs `DiscreteHMCGibbs` around it."""
        levels, depth = multiresolution.get_levels(basis), multiresolution.get_depth(basis)
        probabilities = jnp.asarray(self.compute_theory_probabilities(levels)[1:])
        slabs = jnp.full(depth, self.SLAB_VARIANCE)
        if self.weights == "data":
            with numpyro.plate(f"{name}_levels", depth):
                probabilities = numpyro.sample(f"{name}_probabilities", dist.Uniform())
                slabs = numpyro.sample(f"{name}_slabs", dist.InverseGamma(1, self.slab_rate))
        details = levels[levels > 0] - 1
        with numpyro.plate(f"{name}_details", len(details)):
            included = numpyro.sample(f"{name}_included", dist.Bernoulli(probabilities[details]))
        variances = jnp.full(basis.shape, self.SLAB_VARIANCE)
        return self.replace(variances=variances.at[levels > 0].set(included * slabs[details]))


class SequencePrior(SeriesPrior):
    """The priors in Castillo's discussion, on the terms i = 1, 2, ... of a sequence model.

    Args:
        family: The variance of term i is i^(-1 - 2 value) for "regularity",
            value^2 i^(-1 - 2 alpha) for "scale", and exp(-value eigenvalues[i]) for "heat".
        value: The family's hyperparameter. By default it is free.
        alpha: The regularity of the family "scale".
        eigenvalues: Those of the family "heat"; by default i^2.
    """

    family: Literal["regularity", "scale", "heat"] = static_field("regularity")
    value: Hyperparameter = None
    alpha: ArrayLike = 1.0
    eigenvalues: ArrayLike | None = None

    @property
    def symbol(self) -> str:
        return {"regularity": "alpha", "scale": "tau", "heat": "t"}[self.family]

    def build_hyperpriors(self, ndim: int) -> Hyperpriors:
        parameters = {"regularity": (1.0, 1.0), "scale": (1.0, 3.0), "heat": (0.01, 2.5)}
        return {"value": build_log_normal(*parameters[self.family])}

    def compute_variances(self, basis: TensorBasis) -> Array:
        index = jnp.arange(1.0, basis.size + 1)
        if self.family != "heat":
            variance, decay = self._power_law
            return variance * index**-decay
        eigenvalues = index**2 if self.eigenvalues is None else jnp.asarray(self.eigenvalues)
        variances = jnp.exp(-jnp.asarray(self.value) * eigenvalues)
        return jnp.pad(variances, (0, basis.size - len(eigenvalues)))

    def compute_tail_variance(self, basis: TensorBasis) -> Array:
        """Return the total variance of all terms after those of the basis."""
        if self.family == "heat":
            return jnp.zeros(())
        variance, decay = self._power_law
        return variance * (basis.size + 0.5) ** (1 - decay) / (decay - 1)

    @property
    def _power_law(self) -> tuple[Array, Array]:
        scale, alpha = (self.value, self.alpha) if self.family == "scale" else (1.0, self.value)
        return jnp.square(scale), 1 + 2 * jnp.asarray(alpha)
