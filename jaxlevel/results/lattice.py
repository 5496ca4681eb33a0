"""The even lattice of cells on which shares and volumes are measured."""

from collections.abc import Callable

import numpy as np

from jaxlevel.domains.domain import Domain

type Function = Callable[[np.ndarray], np.ndarray]  # from (m, d) points to (m,) values

CELLS_PER_AXIS = {1: 4096, 2: 256, 3: 56, 4: 22}  # by dimension


def evaluate_cells(domain: Domain, function: Function) -> np.ndarray:
    """Evaluate `function` at the cell centers, in the shape of the lattice."""
    count = CELLS_PER_AXIS[domain.ndim]
    _, centers = domain.build_lattice(count, centers=True)
    return function(centers).reshape((count,) * domain.ndim)
