"""`jaxlevel.surface`: a random function inside the caller's NumPyro model."""

import dataclasses

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax import Array
from jax.typing import ArrayLike

from jaxlevel.bases import TensorBasis
from jaxlevel.domains.domain import Domain, DomainSpec
from jaxlevel.errors import InputError
from jaxlevel.inference.conditioning import Conditional
from jaxlevel.inputs import components
from jaxlevel.inputs.splines import BasisSpec
from jaxlevel.linalg.tensor import contract_rows, matmul
from jaxlevel.models.prior import Prior, SurfaceSite
from jaxlevel.models.series import MaternPrior

_MAX_DENSE_SIZE = 1024  # coefficients: up to here, dense products by axis are faster than gathering


@dataclasses.dataclass(frozen=True, eq=False)
class Surface:
    """A function drawn inside a NumPyro model. Call it on points.

    Attributes:
        coefficients: Of shape (*plates, *basis shape).
    """

    name: str
    basis: TensorBasis
    domain: Domain
    coefficients: Array
    site: SurfaceSite | None = None

    def __call__(self, x: ArrayLike) -> Array:
        """Evaluate the function.

        Args:
            x: Points of shape (n, d), or (n,) in 1-D.

        Returns:
            Values of shape (*plates, n). A traced point outside the domain's box gives NaN.

        Raises:
            InputError: If a concrete point lies outside the domain's box.
        """
        plates = self.coefficients.shape[: -self.basis.ndim]
        columns = jnp.moveaxis(self.coefficients.reshape(-1, *self.basis.shape), 0, -1)
        is_dense = self.basis.size <= _MAX_DENSE_SIZE
        with jax.ensure_compile_time_eval():
            unit = components.convert_points(self.domain, x)
            factors = self.basis.build_matrices(list(unit.T)) if is_dense else []
            outside = jnp.where(jnp.isnan(unit).any(axis=1), jnp.nan, 0)
        values = contract_rows(factors, columns) if is_dense else self.basis.evaluate(columns, unit)
        return (values + outside[:, None].astype(values.dtype)).T.reshape(*plates, -1)

    def gibbs(
        self, key: Array, x: ArrayLike, y: ArrayLike, noise_sd: ArrayLike
    ) -> dict[str, Array]:
        """Draw the site `name_white` exactly, for `HMCGibbs`, given y = f(x) + Gaussian noise.

        Args:
            key: A PRNG key.
            x: Points of shape (n, d), or (n,) in 1-D.
            y: Responses of shape (n,), less any other terms of the model.
            noise_sd: One standard deviation, or one for each row.

        Returns:
            The new value of the site, by its name.

        Raises:
            InputError: If the prior is not Gaussian, or the surface is in a plate.
        """
        if self.site is None:
            raise InputError("Only a function from jaxlevel.surface has a Gibbs update.")
        conditional, _ = _condition(self.site, self.domain, x, y, noise_sd)
        white = conditional.transform(
            jax.random.normal(key, [self.basis.size], self.coefficients.dtype)
        )
        terms = self.site.prior.build_transform(self.basis)(white)
        return {f"{self.name}_white": self.site.to_terms.inv(terms)}


def surface(
    name: str,
    basis: BasisSpec,
    prior: Prior | None = None,
    *,
    domain: DomainSpec | None = None,
    information: ArrayLike = 100.0,
    given: tuple[ArrayLike, ArrayLike, ArrayLike] | None = None,
) -> Surface:
    """Draw a function, inside a NumPyro model.

    The coefficients are the deterministic site `name`. They come from the site `name_white`, and
    free hyperparameters from sites such as `name_scale`.

    Args:
        name: The prefix of the sites.
        basis: A `BSpline` for all axes, or one for each; a `Wavelet` or a `Trigonometric` for the
            priors on those.
        prior: Any of jaxlevel's priors; by default `MaternPrior()`.
        domain: A (lower, upper) pair for each input, or a mapping from names to them; in 2-D, also
            a polygon or a `mask`. By default (0, 1) for each basis.
        information: About the sum over rows of 1 / variance. It changes only how well the site is
            scaled for NUTS: terms that the data will determine are centered, and the rest are not.
        given: Observations (x, y, noise_sd) with Gaussian noise. Their marginal likelihood is added
            as a factor, and the function is drawn exactly given them; do not observe them again.

    Returns:
        The function, to call on points.

    Raises:
        InputError: If the basis does not suit the prior or the domain, or if `given` is used with
            a prior that is not Gaussian or inside a plate.
    """
    prior = MaternPrior() if prior is None else prior
    box, tensor_basis = components.read_basis(basis, prior, domain)
    infer = components.tag_site(tensor_basis, box)
    with numpyro.handlers.trace() as sites:
        site = prior.bind_rows(information).sample_surface(
            name, tensor_basis, 1.0, None if given else information, infer
        )
    coefficients = site.coefficients
    if given is not None:
        conditional, log_evidence = _condition(site, box, *given)
        numpyro.factor(f"{name}_evidence", log_evidence)
        coefficients = site._replace(value=conditional.transform(site.value)).coefficients
    # Plates to the left of dim -1 leave that axis free for the points.
    plate_dims = [frame.dim for frame in [*sites.values()][-1]["cond_indep_stack"]]
    if plate_dims and -1 not in plate_dims and site.value.shape[-2] == 1:
        coefficients = coefficients.squeeze(-1 - box.ndim)
    return Surface(name, tensor_basis, box, numpyro.deterministic(name, coefficients), site)


def _condition(
    site: SurfaceSite, domain: Domain, x: ArrayLike, y: ArrayLike, noise_sd: ArrayLike
) -> tuple[Conditional, Array]:
    """Return the posterior of the prior's standard normal vector, and the log evidence."""
    basis, prior, _, value = site
    if not prior.is_gaussian or value.ndim > 1:
        raise InputError("Only a surface with Gaussian tails, outside any plate, is conjugate.")
    to_terms = prior.build_transform(basis)

    def compute_coefficients(white: Array) -> Array:
        return SurfaceSite(basis, prior, to_terms, white).coefficients.ravel()

    zero = jnp.zeros_like(value)
    mean, root = compute_coefficients(zero), jax.jacfwd(compute_coefficients)(zero)
    # Unless the points or the relative weights are unknowns, n rows reduce to p before tracing.
    with jax.ensure_compile_time_eval():
        design = basis.build_design(components.convert_points(domain, x))
        row_sd, common_sd = (
            (jnp.asarray(noise_sd)[:, None], 1.0) if jnp.ndim(noise_sd) else (1.0, noise_sd)
        )
        weighted = design / row_sd
        q, r = (
            (None, weighted) if isinstance(weighted, jax.core.Tracer) else jnp.linalg.qr(weighted)
        )
    white_y = (y - matmul(design, mean)) / noise_sd
    conditional = Conditional.from_design(
        matmul(r, root) / common_sd, white_y if q is None else matmul(white_y, q)
    )
    white = conditional.mean
    log_likelihood = (
        dist.Normal(matmul(design, mean + matmul(root, white)), noise_sd).log_prob(y).sum()
    )
    return conditional, log_likelihood - (jnp.vdot(white, white) + conditional.factor.log_det) / 2
