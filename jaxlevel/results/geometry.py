"""The geometry of one function's level sets, in the caller's units."""

import dataclasses
import functools
import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from jaxlevel import validation
from jaxlevel.bases import TensorBasis
from jaxlevel.errors import InputError
from jaxlevel.parallel.chunks import get_chunk_size, map_rows
from jaxlevel.parallel.precision import run_in_float64
from jaxlevel.posterior import RandomFunction
from jaxlevel.results import bands, lattice
from jaxlevel.results.fitted import DrawSettings, FittedFunction
from jaxlevel.results.lattice import Function
from jaxlevel.results.unlinked import remove_link
from jaxlevel.sets import distances, isosurfaces, tracing
from jaxlevel.sets.isosurfaces import Mesh

_PROJECTION_CHUNK_SIZE = 1024


@dataclasses.dataclass(frozen=True, eq=False)
class Geometry:
    """Level sets at one level: of the estimate, of posterior draws, and of the caller's functions.

    A "gap" is a function minus the level, on the unit scale and on the search grid.
    """

    posterior: FittedFunction
    level: float
    settings: DrawSettings

    @property
    def unit_level(self) -> float:
        return self.posterior.response.to_unit(self.level)

    @functools.cached_property
    def grid(self) -> list[np.ndarray]:
        return self.posterior.function.basis.grid(self.settings.grid)

    @property
    def supported_nodes(self) -> np.ndarray:
        return bands.mark_supported_nodes(self.posterior, self.settings)

    @functools.cached_property
    def supported_cells(self) -> np.ndarray:
        return ~lattice.evaluate_cells(self.posterior.domain, self.posterior.lacks_data)

    @functools.cached_property
    def unsupported_share(self) -> float:
        """The fraction of the domain that lacks data, on the lattice of `LabelMap.shares`."""
        if not self.posterior.support.missing_fraction:
            return 0.0
        inside = lattice.evaluate_cells(self.posterior.domain, self.posterior.domain.contains)
        return float(np.mean(~self.supported_cells[inside]))

    @functools.cached_property
    def mesh(self) -> Mesh:
        """The level set of the estimate, with every vertex projected onto the level."""
        return self.extract_projected_mesh(self.posterior.function.coefficients)

    @property
    def supported_mesh(self) -> Mesh:
        """`mesh` without the faces that have a vertex where data are lacking."""
        vertices, faces = self.mesh
        return Mesh(vertices, faces[~self.posterior.lacks_data(vertices)[faces].any(axis=1)])

    def remove_link(self) -> "Geometry":
        posterior = remove_link(self.posterior)
        if posterior is self.posterior:
            return self
        draws, _, seed = self.settings
        return Geometry(posterior, self.level, posterior.read_draw_settings(draws, None, seed))

    def select_supported(self, points: np.ndarray) -> np.ndarray:
        return points[~self.posterior.lacks_data(points)]

    def compute_gradients(self, points: np.ndarray) -> np.ndarray:
        """Return the gradient (m, d) of the posterior mean on the link scale."""
        gradients = self.posterior.evaluate(_compute_gradient, points).reshape(points.shape)
        return gradients * self.posterior.response.scale / self.posterior.domain.widths

    def iterate_draw_gaps(self, draws: int) -> Iterator[np.ndarray]:
        draws = min(draws, self.posterior.function.stored_draw_count or draws)
        size = max(get_chunk_size(math.prod(self.settings.grid), max_size=64), 4)
        for start in range(0, draws, size):
            batch = self.posterior.draw_coefficients(self.settings, range(start, start + size))
            yield from np.moveaxis(self._compute_gaps(batch), -1, 0)[: draws - start]

    # Meshes

    def extract_projected_mesh(self, coefficients: np.ndarray | Array) -> Mesh:
        gap = self._compute_gaps(coefficients[..., None])[..., 0]
        vertices, faces = isosurfaces.extract_mesh(gap)
        return self._build_mesh(self._project_vertices(coefficients, vertices), faces)

    def extract_linear_mesh(self, gap: np.ndarray) -> Mesh:
        """Return the zero set of `gap` by linear interpolation, without projection."""
        vertices, faces = isosurfaces.extract_mesh(gap)
        return self._build_mesh(self._grid_to_unit(vertices), faces)

    def extract_function_mesh(self, function: Function) -> Mesh:
        domain = self.posterior.domain
        count = lattice.CELLS_PER_AXIS[domain.ndim] * 3 // 2
        _, points = domain.build_lattice(count)
        values = validate_function(function)(points).reshape((count,) * domain.ndim)
        vertices, faces = isosurfaces.extract_mesh(values - self.level)
        return self._build_mesh(vertices / (count - 1), faces)

    # Measures

    def compute_hausdorff(self, first: Mesh, second: Mesh) -> float:
        """Return the Hausdorff distance, measured only from vertices where there are data."""
        return max(
            distances.compute_directed_hausdorff(self.select_supported(source.vertices), target)
            for source, target in ((first, second), (second, first))
        )

    @run_in_float64
    def compute_fractions_above(self, function: Function, level: float) -> np.ndarray:
        """Return the fraction of each lattice cell in which `function` is at least `level`."""
        values = lattice.evaluate_cells(self.posterior.domain, validate_function(function))
        return np.asarray(_compute_cell_fractions(values - level, values.ndim))

    def compute_volume(self, fractions: np.ndarray | float) -> float:
        """Return the volume of these fractions of the lattice cells that have data."""
        return float(np.mean(fractions * self.supported_cells) * self.posterior.domain.volume)

    @run_in_float64
    def _compute_gaps(self, coefficients: np.ndarray | Array) -> np.ndarray:
        values = _evaluate_nodes(self.posterior.function.basis, coefficients, self.settings.grid)
        return np.asarray(values) - self.unit_level

    def _build_mesh(self, unit_vertices: np.ndarray, faces: np.ndarray) -> Mesh:
        domain = self.posterior.domain
        return domain.clip(Mesh(domain.from_unit(unit_vertices), faces))

    def _grid_to_unit(self, vertices: np.ndarray) -> np.ndarray:
        columns = zip(vertices.T, self.grid, strict=True)
        return np.column_stack([np.interp(x, np.arange(len(axis)), axis) for x, axis in columns])

    @run_in_float64
    def _project_vertices(
        self, coefficients: np.ndarray | Array, vertices: np.ndarray
    ) -> np.ndarray:
        """Each vertex stays within one grid step, and on any face of the box that it starts on."""
        free = (vertices > 0) & (vertices < np.array(self.settings.grid) - 1)
        start, lower, upper = (self._grid_to_unit(vertices + shift * free) for shift in (0, -1, 1))
        basis = self.posterior.function.basis
        function = Partial(_evaluate_point, basis, jnp.asarray(coefficients))

        def project(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> Array:
            return tracing.project(function, x, self.unit_level, low, high).points

        projected = map_rows(project, _PROJECTION_CHUNK_SIZE, start, lower, upper)
        return projected.reshape(vertices.shape)


def validate_function(function: Function) -> Function:
    """Wrap the caller's function with a check of its results."""

    def evaluate(points: np.ndarray) -> np.ndarray:
        values = validation.as_floats(function(points), "The function's result")
        if values.shape != (len(points),) or not np.isfinite(values).all():
            raise InputError(
                "The function must map (m, d) points in the domain to m finite values."
            )
        return values

    return evaluate


def _evaluate_point(basis: TensorBasis, coefficients: Array, point: Array) -> Array:
    return basis.evaluate(coefficients, point[None])[0]


@jax.jit
def _compute_gradient(function: RandomFunction, points: Array) -> Array:
    return jax.grad(lambda x: function.mean(x).sum())(points)


_evaluate_nodes = jax.jit(TensorBasis.evaluate_nodes, static_argnums=2)
_compute_cell_fractions = jax.jit(distances.compute_cell_fractions, static_argnums=1)
