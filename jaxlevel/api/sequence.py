"""`jaxlevel.sequence`: an inverse problem in the basis that diagonalizes its operator."""

import dataclasses
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.api.assembly import convert_solution
from jaxlevel.api.posterior import Posterior
from jaxlevel.bases import TensorBasis, Trigonometric
from jaxlevel.domains.domain import Domain
from jaxlevel.errors import InputError
from jaxlevel.inference.sequence import GridIntegration, Mixture, sample_distances, sample_terms
from jaxlevel.inputs import arrays, priors
from jaxlevel.models.data import Data
from jaxlevel.models.likelihoods import Diagonal
from jaxlevel.models.model import Model
from jaxlevel.models.series import SequencePrior
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.results.fitted import Estimate
from jaxlevel.results.response import Response
from jaxlevel.sets.monte_carlo import estimate_quantile

MAX_TERMS = 4096
_MIN_TERMS = 1024  # unobserved terms up to here keep their prior
_PROPOSALS_PER_BATCH, _MAX_PROPOSALS = 1000, 10**6


@dataclasses.dataclass(frozen=True, eq=False)
class CredibleBall:
    """The coefficients within `inflation` * `radius` of the posterior mean, in L2.

    Attributes:
        center: The posterior mean of the coefficients.
        radius: Before inflation, with its Monte Carlo error.
        inflation: The factor on the radius.
    """

    center: np.ndarray = dataclasses.field(repr=False)
    radius: Estimate
    inflation: float

    def distance(self, coefficients: ArrayLike) -> np.ndarray:
        """Compute the L2 distance from the center.

        Args:
            coefficients: Of shape (..., terms). Terms left out are zero.

        Returns:
            The distances, of shape (...).
        """
        given = np.atleast_1d(validation.as_floats(coefficients, "coefficients"))
        length = max(given.shape[-1], len(self.center))
        padded = np.pad(given, [(0, 0)] * (given.ndim - 1) + [(0, length - given.shape[-1])])
        return np.linalg.norm(padded - np.pad(self.center, (0, length - len(self.center))), axis=-1)

    def contains(self, coefficients: ArrayLike) -> np.ndarray:
        """Test coefficients for membership.

        Args:
            coefficients: Of shape (..., terms). Terms left out are zero.

        Returns:
            Booleans of shape (...).
        """
        return self.distance(coefficients) <= self.inflation * self.radius.value

    def sample(self, draws: int, *, seed: int = 0) -> np.ndarray:
        """Draw from Castillo's law (5), which lies in the ball yet is unlike the posterior.

        Term k of the center, from k = 2 to its last, moves by radius N(0, 1) / sqrt(k log^2 k).
        Proposals that leave the ball are rejected.

        Args:
            draws: The number of members, at most 10,000.
            seed: PRNG seed for the proposals.

        Returns:
            Coefficients of shape (draws, terms).

        Raises:
            InputError: If a million proposals give too few members.
        """
        rng, k = np.random.default_rng(seed), np.arange(2, len(self.center) + 1)
        sd = np.r_[0, self.radius.value / (np.sqrt(k) * np.log(k))]
        draws, members = validation.read_integer(draws, "draws", 1, 10**4), np.empty((0, len(sd)))
        for _ in range(_MAX_PROPOSALS // _PROPOSALS_PER_BATCH):
            proposals = self.center + sd * rng.standard_normal((_PROPOSALS_PER_BATCH, len(sd)))
            if len(members := np.r_[members, proposals[self.contains(proposals)]]) >= draws:
                return members[:draws]
        raise InputError("Too few proposals fall in so small a ball; raise its inflation.")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class SequencePosterior(Posterior):
    """The posterior of the recovered function on [0, 1], and of its coefficients."""

    mixture: Mixture

    @run_in_float64
    def ball(
        self,
        credibility: float = 0.95,
        *,
        inflation: float = 1.0,
        draws: int = 100_000,
        seed: int = 0,
    ) -> CredibleBall:
        """Compute the L2 credible ball.

        Args:
            credibility: The posterior probability of the ball, before inflation.
            inflation: The factor on its radius.
            draws: The number of draws of the distance, which are cheap.
            seed: PRNG seed for those draws.

        Returns:
            The ball about the posterior mean.

        Raises:
            InputError: If `draws` is too small for the credibility, or a number is out of range.
        """
        credibility = validation.read_credibility(credibility, draws)
        inflation = validation.read_number(inflation, "inflation", positive=True)
        distances = sample_distances(validation.create_key(seed), self.mixture, draws)
        radius = Estimate(*map(float, estimate_quantile(distances, credibility)))
        return CredibleBall(np.asarray(self.mixture.mean), radius, inflation)

    @run_in_float64
    def sample_coefficients(self, draws: int, *, seed: int = 0) -> np.ndarray:
        """Draw theta from the posterior.

        Args:
            draws: The number of draws, at most 100,000.
            seed: PRNG seed for the draws.

        Returns:
            Coefficients of shape (draws, terms).
        """
        draws = validation.read_integer(draws, "draws", 1, 10**5)
        return np.asarray(sample_terms(validation.create_key(seed), self.mixture, draws))

    def curves(self, coefficients: ArrayLike, points: ArrayLike) -> np.ndarray:
        """Evaluate the functions that have these coefficients.

        Args:
            coefficients: Of shape (..., terms).
            points: m points in [0, 1].

        Returns:
            Values of shape (..., m).
        """
        given = validation.as_floats(coefficients, "coefficients")
        design = self.evaluate(lambda function, x: function.basis.build_design(x), points)
        return given[..., : design.shape[1]] @ design.T[: given.shape[-1]]


@run_in_float64
def sequence(
    y: ArrayLike,
    n: float,
    *,
    singular_values: ArrayLike | None = None,
    basis: Literal["volterra", "sine"] = "volterra",
    prior: SequencePrior | None = None,
    bayes: Literal["full", "empirical"] = "full",
    seed: int = 0,
) -> SequencePosterior:
    """Fit f = sum theta_i e_i, from y_i = kappa_i theta_i + N(0, 1 / n).

    Args:
        y: The observed terms, from i = 1; at most 4,096.
        n: The precision of the noise.
        singular_values: kappa. By default the Volterra operator's, 1 / ((i - 1/2) pi).
        basis: e_i: "volterra", sqrt(2) cos((i - 1/2) pi x), or "sine", sqrt(2) sin(i pi x).
        prior: A `SequencePrior`; by default that of free regularity.
        bayes: A free hyperparameter is integrated out if "full", and at its mode if "empirical".
        seed: PRNG seed for the draws that represent a "full" posterior.

    Returns:
        The posterior of f on [0, 1], and of theta.

    Raises:
        InputError: If the terms or an option cannot be used; the message names the cause.
    """
    validation.require_choice(basis, "basis", ["volterra", "sine"])
    validation.require_choice(bayes, "bayes", ["empirical", "full"])
    y, kappa = _read_terms(y, singular_values)
    prior, n = _read_prior(prior, len(y)), validation.read_number(n, "n", positive=True)
    padding = 0, max(_MIN_TERMS - len(y), 0)
    data = Data(np.pad(kappa, padding), np.pad(y, padding), n)
    model = Model(TensorBasis.of(Trigonometric(len(data.y), basis)), prior, Diagonal())
    solution = GridIntegration(validation.create_key(seed), bayes == "empirical").solve(model, data)

    description = "sequence model" + (f", {bayes} Bayes" if prior.value is None else "")
    domain, response = Domain.from_spec({"x": (0, 1)}), Response(0.0, 1.0, "f")
    parameters = {prior.symbol: float(solution.mixture.weights @ solution.mixture.values)}
    posterior = convert_solution(
        description, solution, domain, response, rows=len(y), parameters=parameters
    )
    return SequencePosterior(**vars(posterior), mixture=solution.mixture)


def _read_terms(y: ArrayLike, singular_values: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    y = validation.as_floats(y, "y")
    if y.ndim != 1 or not 1 <= len(y) <= MAX_TERMS:
        raise InputError(f"y must be a vector of 1 to {MAX_TERMS:,} terms, not of shape {y.shape}.")
    validation.require_finite(y, "y")
    if singular_values is None:
        return y, 1 / ((np.arange(len(y)) + 0.5) * np.pi)
    kappa = arrays.read_column(singular_values, "singular_values", len(y))
    if not kappa.any():
        raise InputError("The singular values are all zero, so y says nothing of the function.")
    return y, kappa


def _read_prior(prior: object, term_count: int) -> SequencePrior:
    if not isinstance(prior := prior or SequencePrior(), SequencePrior):
        raise InputError(f"prior must be a SequencePrior, not {prior!r}.")
    prior = priors.read_series_prior(prior, 1)
    if prior.eigenvalues is not None and np.size(prior.eigenvalues) != term_count:
        raise InputError(f"The prior needs one eigenvalue for each of the {term_count} terms.")
    return prior
