"""Tukey's h distribution: a normal whose tails are stretched by z exp(h z^2 / 2)."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array
from jax.scipy.special import ndtr, ndtri
from jax.scipy.stats import norm
from jax.typing import ArrayLike
from numpyro.distributions.util import promote_shapes, validate_sample

from jaxlevel.linalg.tensor import get_namespace

MAX_TAIL = 0.2  # towards 1/4 the kurtosis diverges, and a few residuals would set every threshold
_NEWTON_STEPS = 4


def stretch_scores(scores: ArrayLike, tail: ArrayLike) -> Array:
    """Map standard normal `scores` to Tukey's distribution with h = `tail` and unit variance."""
    return scores * jnp.exp(tail * jnp.square(scores) / 2) * (1 - 2 * tail) ** 0.75


def recover_scores[T: (Array, np.ndarray)](values: T, tail: ArrayLike) -> T:
    """Invert `stretch_scores`. With v the unscaled value, h z^2 is Lambert's W of h v^2."""
    xp = get_namespace(values)
    unscaled = xp.clip(values / (1 - 2 * tail) ** 0.75, -1e15, 1e15)
    argument = tail * unscaled**2
    lambert = xp.log1p(argument)
    lambert -= xp.log1p(lambert) * lambert / (2 + lambert)  # Winitzki's approximation
    for _ in range(_NEWTON_STEPS):
        lambert = (lambert**2 + argument * xp.exp(-lambert)) / (1 + lambert)
    return unscaled * xp.exp(-lambert / 2)


class TukeyH(dist.Distribution):
    """A symmetric distribution with the mean `loc`, the s.d. `scale` and the tail weight h."""

    arg_constraints = {  # noqa: RUF012
        "loc": dist.constraints.real,
        "scale": dist.constraints.positive,
        "tail": dist.constraints.interval(0.0, MAX_TAIL),
    }
    support = dist.constraints.real
    reparametrized_params = ["loc", "scale", "tail"]  # noqa: RUF012

    def __init__(
        self,
        loc: ArrayLike,
        scale: ArrayLike,
        tail: ArrayLike,
        *,
        validate_args: bool | None = None,
    ) -> None:
        self.loc, self.scale, self.tail = promote_shapes(loc, scale, tail)
        batch_shape = jnp.broadcast_shapes(*map(jnp.shape, (loc, scale, tail)))
        super().__init__(batch_shape, validate_args=validate_args)

    @property
    def mean(self) -> Array:
        return jnp.broadcast_to(self.loc, self.batch_shape)

    @property
    def variance(self) -> Array:
        return jnp.broadcast_to(self.scale**2, self.batch_shape)

    def sample(self, key: Array | None, sample_shape: tuple[int, ...] = ()) -> Array:
        assert key is not None
        return self._transform(jax.random.normal(key, sample_shape + self.batch_shape))

    @validate_sample
    def log_prob(self, value: ArrayLike) -> Array:
        scores = self._recover(value)
        exponent = self.tail * scores**2
        log_slope = exponent / 2 + jnp.log1p(exponent) + 0.75 * jnp.log1p(-2 * self.tail)
        return norm.logpdf(scores) - log_slope - jnp.log(self.scale)

    def cdf(self, value: ArrayLike) -> Array:
        return ndtr(self._recover(value))

    def icdf(self, q: ArrayLike) -> Array:
        return self._transform(ndtri(jnp.asarray(q, float)))

    def _transform(self, scores: Array) -> Array:
        return self.loc + self.scale * stretch_scores(scores, self.tail)

    def _recover(self, value: ArrayLike) -> Array:
        return recover_scores(jnp.asarray((value - self.loc) / self.scale), self.tail)
