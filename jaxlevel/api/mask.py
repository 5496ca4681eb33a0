"""`jaxlevel.mask`: a domain made of grid cells."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.errors import InputError

if TYPE_CHECKING:
    import shapely


def mask(cells: ArrayLike, axes: Sequence[ArrayLike] | None = None) -> "shapely.Geometry":
    """Build a domain from cells of an even 2-D grid.

    Args:
        cells: The centers of the cells, (m, 2); or a boolean array whose entry [i, j] selects the
            cell at (axes[0][i], axes[1][j]). NaN counts as false.
        axes: The two axes of a boolean array. By default, a DataArray's own coordinates.

    Returns:
        The union of the cells as a Shapely geometry, for any `domain` argument.

    Raises:
        InputError: If `axes` does not match `cells`, or the centers are not on an even grid.
    """
    from jaxlevel.domains import outlines  # slow to import

    if axes is None and hasattr(cells, "dims"):
        axes = [cells[dim] for dim in cells.dims]  # type: ignore[index]
    if axes is None:
        return outlines.build_from_centers(cells)
    if np.shape(cells) != tuple(map(np.size, axes)) or len(axes) != 2:
        raise InputError(f"A mask of shape {np.shape(cells)} needs two axes of those lengths.")
    indices = np.nonzero(np.nan_to_num(validation.as_floats(cells, "The mask")))
    centers = [np.asarray(x)[index] for x, index in zip(axes, indices, strict=True)]
    return outlines.build_from_centers(np.column_stack(centers))
