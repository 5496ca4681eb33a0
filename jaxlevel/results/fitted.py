"""The posterior of a function in the caller's units, and its values at points."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.domains.domain import Domain
from jaxlevel.domains.support import Support
from jaxlevel.errors import InputError
from jaxlevel.parallel.chunks import get_chunk_size, map_rows
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.posterior import RandomFunction, RoughFunction
from jaxlevel.results import pytrees
from jaxlevel.results.diagnostics import Diagnostics, RowSample
from jaxlevel.results.response import Response
from jaxlevel.sets import grids

type GridSpec = int | Sequence[int] | None
type Kernel = Callable[[RandomFunction, Array], Array]  # evaluated at points of the unit cube


class Estimate(NamedTuple):
    """A Monte Carlo estimate and its standard error."""

    value: float
    error: float


class DrawSettings(NamedTuple):
    """The number and seed of the posterior draws, and the grid on which they are searched."""

    draws: int
    grid: grids.Shape
    seed: int

    @property
    def key(self) -> Array:
        return validation.create_key(self.seed)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FittedFunction:
    """The state and the pointwise summaries of a `Posterior`. Every subclass is a pytree."""

    function: RandomFunction  # on the unit cube and the unit scale
    domain: Domain
    response: Response
    support: Support
    diagnostics: Diagnostics
    data: RowSample | None  # None where there are no observations, as for a derivative

    def __init_subclass__(cls) -> None:
        pytrees.register_result(cls, device_fields=("function",))

    def mean(self, points: ArrayLike) -> np.ndarray:
        """Evaluate the posterior mean. Works under `jit`, `vmap` and `grad`.

        Args:
            points: An array or data frame of shape (m, d); one point, (d,); or, in 1-D, (m,).

        Returns:
            The values (m,), NaN outside the domain: float64 NumPy, or inside a JAX transformation
            a JAX array in the caller's precision.

        Raises:
            InputError: If `points` is not numeric or has another shape.
        """
        if self.response.link == "identity":
            return self.estimate(points)
        kernel = functools.partial(_compute_linked_mean, self.response.without_name())
        return self._evaluate_in_domain(kernel, points)

    def sd(self, points: ArrayLike) -> np.ndarray:
        """Evaluate the function's posterior standard deviation. Works under JAX transformations.

        Args:
            points: As for `mean`.

        Returns:
            The values (m,), NaN outside the domain, of the type that `mean` returns.

        Raises:
            InputError: If `points` is not numeric or has the wrong shape.
        """
        if self.response.link == "identity":
            scale = self.response.scale
            return self._evaluate_in_domain(_compute_unit_sd, points, lambda sd: scale * sd)
        kernel = functools.partial(_compute_linked_sd, self.response.without_name())
        return self._evaluate_in_domain(kernel, points)

    def estimate(self, points: ArrayLike) -> np.ndarray:
        """Evaluate the function whose contours are drawn. Works under JAX transformations.

        It is the inverse link of the mean on the link scale, so `mean` for the identity link.

        Args:
            points: As for `mean`.

        Returns:
            The values (m,), NaN outside the domain, of the type that `mean` returns.

        Raises:
            InputError: If `points` is not numeric or has the wrong shape.
        """
        return self._evaluate_in_domain(_compute_unit_mean, points, self.response.from_unit)

    def lacks_data(self, points: ArrayLike) -> np.ndarray:
        """Test which points get no label because they are far from the data or outside the domain.

        Args:
            points: As for `mean`.

        Returns:
            Booleans (m,), true in large holes of the design and outside the domain.

        Raises:
            InputError: If `points` is not numeric or has the wrong shape.
        """
        unit, in_box = self.domain.locate_points(points)
        inside = in_box if self.domain.is_box else self.domain.contains(points)
        return ~(inside & self.support.contains(unit))

    @property
    def rho(self) -> float:
        """The default inflation: larger for rough fits and for few rows. See docs/coverage.md."""
        diagnostics, ndim = self.diagnostics, self.domain.ndim
        is_calibrated = isinstance(self.function, RoughFunction)  # by its own residuals
        if is_calibrated or diagnostics.bias_share is None or diagnostics.rows is None:
            return 1.0
        # A fit smooth to order m has a bias share of (d + 2 r) / 2 m in its r-th derivative.
        order = sum(self.function.basis.derivatives)
        roughness = 2 * diagnostics.bias_share / ndim * (1 + 2 * order / ndim)
        # With counts, sparse data in one region raise the share without making the fit rougher.
        is_count_model = self.response.link != "identity" and diagnostics.noise_sd is None
        inflation = min(max(0.5 + 2 * roughness, 1.05), 1.25 if is_count_model else 1.5)
        return inflation * (1 + 6 / diagnostics.rows)

    # The remaining methods serve the package's other modules, and are not public API.

    @property
    def trend(self) -> Self:
        # The smooth part, which has derivatives.
        if isinstance(self.function, RoughFunction):
            response = dataclasses.replace(self.response, name=f"the trend of {self.response.name}")
            return dataclasses.replace(self, function=self.function.get_trend(), response=response)
        return self

    @run_in_float64
    def evaluate(self, kernel: Kernel, points: ArrayLike) -> np.ndarray:
        # Runs in chunks on the host. NaN outside the box; an outline or mask is ignored.
        unit, in_box = self.domain.locate_points(points)
        function = jax.device_put(self.function)
        size = max(get_chunk_size(function.elements_per_point, max_size=2**14), 256)
        values = map_rows(lambda chunk: kernel(function, chunk), size, unit)
        return np.where(in_box, values.T, np.nan).T

    def evaluate_unit_mean(self, points: ArrayLike) -> np.ndarray:
        return self.evaluate(_compute_unit_mean, points)

    def evaluate_unit_sd(self, points: ArrayLike) -> np.ndarray:
        return self.evaluate(_compute_unit_sd, points)

    def evaluate_box_estimate(self, points: ArrayLike) -> np.ndarray:
        # `estimate`, continued beyond the outline or mask to the whole box.
        return self.response.from_unit(self.evaluate_unit_mean(points))

    def read_draw_settings(self, draws: int, grid: GridSpec, seed: int) -> DrawSettings:
        basis = self.function.basis
        counts = np.asarray(grids.get_default_shape(basis) if grid is None else grid)
        counts = counts if counts.ndim else counts.repeat(basis.ndim)
        if len(counts) != basis.ndim:
            raise InputError(f"grid must be one count of nodes, or {basis.ndim}, not {grid!r}.")
        shape = tuple(
            validation.read_integer(
                count, f"For {axis.cells} cells, grid", axis.min_node_count, grids.MAX_NODES
            )
            for count, axis in zip(counts.tolist(), basis.axes, strict=True)
        )
        if math.prod(shape) > grids.MAX_NODES:
            raise InputError(f"The grid has over {grids.MAX_NODES:,} nodes; pass a smaller grid.")
        draws = validation.read_integer(draws, "draws", 1, validation.MAX_DRAWS)
        draws = min(draws, self.function.stored_draw_count or draws)
        return DrawSettings(draws, shape, validation.read_seed(seed))

    @run_in_float64
    def draw_coefficients(self, settings: DrawSettings, indices: range) -> np.ndarray:
        indices_array = np.array(indices, np.int32)
        return np.asarray(sample_coefficients(settings.key, self.function, indices_array))

    def _evaluate_in_domain(
        self, kernel: Kernel, points: ArrayLike, to_units: Callable = lambda values: values
    ) -> np.ndarray:
        """Return `to_units(kernel(...))`, staged into the caller's trace if there is one."""
        if not pytrees.is_tracing(self.function, self.response, self.domain, points):
            return self.domain.mask_outside(to_units(self.evaluate(kernel, points)), points)
        unit, inside = self.domain.locate_traced_points(points)
        values = to_units(kernel(self.function, unit))
        return jnp.where(inside, values, jnp.nan)  # type: ignore[return-value]


@jax.jit
def sample_coefficients(key: Array, function: RandomFunction, indices: Array) -> Array:
    return function.coefficients[..., None] + function.deviations(key, indices, jnp.float64)


@jax.jit
def _compute_unit_mean(function: RandomFunction, points: Array) -> Array:
    return function.mean(points)


@jax.jit
def _compute_unit_sd(function: RandomFunction, points: Array) -> Array:
    return function.sd(points)


@jax.jit
def _compute_linked_mean(response: Response, function: RandomFunction, points: Array) -> Array:
    return function.compute_expectation(response.from_unit, points)


@jax.jit
def _compute_linked_sd(response: Response, function: RandomFunction, points: Array) -> Array:
    mean = _compute_linked_mean(response, function, points)[:, None]
    variance = function.compute_expectation(lambda f: (response.from_unit(f) - mean) ** 2, points)
    # The variance underflows where the link saturates, and sqrt has no derivative at zero.
    return jnp.sqrt(jnp.maximum(variance, jnp.finfo(variance.dtype).tiny))
