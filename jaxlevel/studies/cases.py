"""One case of a study: a known function, a design, a noise model, and the scoring of a map."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit

from jaxlevel import validation
from jaxlevel.api.posterior import Posterior
from jaxlevel.errors import InputError
from jaxlevel.linalg.tensor import build_host_grid_points
from jaxlevel.results.geometry import validate_function
from jaxlevel.studies import designs, noises
from jaxlevel.studies.fits import Model

# Nodes per axis of the evaluation grid, by dimension.
_EVALUATION_NODE_COUNTS = {1: 4001, 2: 401, 3: 71, 4: 23}
_LINK_SLOPE = 4.0  # binary outcomes and counts have the linear predictor 4 (f - level)
_OBSERVATION_TYPES = ("gaussian", "image", "points", "binomial", "poisson", "negative_binomial")
_INVERSE_LINKS = {"binomial": expit, "poisson": np.exp, "negative_binomial": np.exp}


@dataclasses.dataclass(frozen=True)
class Case:
    """The keys of a `[[case]]` table, with their defaults."""

    name: str
    truth: Callable[[np.ndarray], np.ndarray]
    level: float
    design: Callable[..., np.ndarray] = designs.uniform
    noise: Callable[..., np.ndarray] = noises.gaussian
    noise_sd: float = 0.1
    readings: str = "gaussian"  # the type of observation
    derivative: Sequence[int] = ()  # order along each axis, to map a derivative
    n: int = 2000
    domain: Sequence[Sequence[float]] = ((0.0, 1.0), (0.0, 1.0))
    runs: int = 100
    seed: int = 0
    credibility: float = 0.95
    methods: Sequence[str] = ("local",)
    rho: float | None = None
    model: Model = dataclasses.field(default_factory=Model)

    def __post_init__(self) -> None:
        for key, minimum in (("n", 1), ("runs", 1), ("seed", 0)):
            validation.read_integer(getattr(self, key), key, minimum, 10**8)
        validation.read_number(self.noise_sd, "noise_sd")
        validation.read_number(self.level, "level")
        validation.require_choice(self.readings, "readings", _OBSERVATION_TYPES)
        box = validation.as_floats(self.domain, "domain")
        if box.shape[1:] != (2,) or len(box) not in _EVALUATION_NODE_COUNTS:
            raise InputError("domain must be one to four [lower, upper] pairs, such as [[0, 1]].")
        if not isinstance(self.methods, list | tuple) or not self.methods:
            raise InputError('methods must be a list, such as ["local"].')

    @property
    def response_level(self) -> float:
        """The level on the scale of the observations."""
        inverse_link = _INVERSE_LINKS.get(self.readings)
        return float(inverse_link(0.0)) if inverse_link else self.level

    def evaluate_truth(self, points: np.ndarray) -> np.ndarray:
        """Evaluate the mapped function, with central differences for a derivative."""
        steps = 1e-4 * np.diag(np.ptp(self.domain, axis=1))
        function = self._evaluate_mean
        for step in np.repeat(steps, self.derivative or 0, axis=0):
            function = functools.partial(_compute_central_difference, function, step)
        return function(points)

    def compute_fingerprint(self) -> str:
        """Identify all that affects a run. Callables are identified by their outputs."""
        fields = dataclasses.asdict(self)
        settings = {k: v for k, v in fields.items() if k != "runs" and not callable(v)}
        outputs = self.evaluate_truth(self.build_evaluation_grid()), *self.simulate(0)
        digest = hashlib.sha256(b"".join(array.astype(np.float32).tobytes() for array in outputs))
        return f"{settings} {digest.hexdigest()}"

    def _evaluate_mean(self, points: np.ndarray) -> np.ndarray:
        """Evaluate the mean of an observation, or the density of the points."""
        values = validate_function(self.truth)(points)
        if self.readings == "points":
            return values / self._integral_and_maximum[0]
        inverse_link = _INVERSE_LINKS.get(self.readings)
        return inverse_link(_LINK_SLOPE * (values - self.level)) if inverse_link else values

    def simulate(self, run: int) -> tuple[np.ndarray, np.ndarray]:
        """Simulate x and y, deterministically in `seed`, `name` and `run`."""
        rng = np.random.default_rng([self.seed, run, *str(self.name).encode()])
        lower, upper = np.transpose(self.domain)
        if self.readings == "points":
            return self._sample_points(rng), np.ones(self.n)
        design = designs.pixels if self.readings == "image" else self.design
        unit_points = design(rng, self.n, len(self.domain))
        x = lower + (upper - lower) * unit_points
        mean = self._evaluate_mean(x)
        if self.readings == "binomial":
            return x, rng.binomial(1, mean).astype(float)
        if self.readings == "negative_binomial":
            mean = mean * rng.gamma(self.noise_sd**-2, self.noise_sd**2, len(mean))
        if self.readings in ("poisson", "negative_binomial"):
            return x, rng.poisson(mean).astype(float)
        return x, mean + self.noise_sd * self.noise(rng, unit_points)

    def fit(self, run: int) -> Posterior:
        posterior = self.model.fit(self.readings, *self.simulate(run), self.domain, seed=run)
        return posterior.derivative(self.derivative) if self.derivative else posterior

    def _sample_points(self, rng: np.random.Generator) -> np.ndarray:
        """Sample `n` points from the density by rejection."""
        lower, upper = np.transpose(self.domain)
        points = np.empty((0, len(lower)))
        while len(points) < self.n:
            proposals = rng.uniform(lower, upper, (4 * self.n, len(lower)))
            heights = rng.random(len(proposals)) * 1.05 * self._integral_and_maximum[1]
            points = np.concatenate([points, proposals[heights < self.truth(proposals)]])
        return points[: self.n]

    @functools.cached_property
    def _integral_and_maximum(self) -> tuple[float, float]:
        values = validate_function(self.truth)(self.build_evaluation_grid())
        return float(values.mean() * np.prod(np.diff(self.domain))), float(values.max())

    def build_evaluation_grid(self, node_count: int | None = None) -> np.ndarray:
        """Return the cell centres of a fine grid that is independent of the level set's grid."""
        count = node_count or _EVALUATION_NODE_COUNTS[len(self.domain)]
        axes = [low + (high - low) * (np.arange(count) + 0.5) / count for low, high in self.domain]
        return build_host_grid_points(axes)


def _compute_central_difference(
    function: Callable[[np.ndarray], np.ndarray], step: np.ndarray, points: np.ndarray
) -> np.ndarray:
    return (function(points + step) - function(points - step)) / (2 * step.sum())


def score_labels(
    labels: np.ndarray, truth: np.ndarray, level: float, tolerance: float = 0.0
) -> dict[str, float]:
    """Return whether at most `tolerance` of the labels are wrong, and the undecided fraction."""
    is_wrong = np.where(truth >= level, labels < 0, labels > 0)
    is_covered = is_wrong.sum() <= tolerance * np.count_nonzero(labels)
    return {"covered": float(is_covered), "area": float(np.mean(labels == 0))}


def summarize_scores(scores: Sequence[dict[str, float]]) -> dict[str, float]:
    """Average the results of `score_labels` over runs."""
    coverage, area = (float(np.mean([each[key] for each in scores])) for key in ("covered", "area"))
    standard_error = float(np.sqrt(coverage * (1 - coverage) / len(scores)))
    return {"coverage": coverage, "coverage_se": standard_error, "area": area}
