"""Covariates between the caller's units and the solvers'."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from jaxlevel import validation
from jaxlevel.errors import InputError
from jaxlevel.inference.covariates import Effects
from jaxlevel.inputs import arrays
from jaxlevel.results.diagnostics import Effect

MAX_COVARIATES = 200


class Covariates(NamedTuple):
    names: list[str]
    unit: np.ndarray  # (n, k): in standard deviations from the mean
    unit_reference: np.ndarray
    reference: np.ndarray
    sd: np.ndarray

    @classmethod
    def read(cls, table: ArrayLike, reference: ArrayLike | None, row_count: int) -> Self:
        values, names = arrays.read_columns(table, "covariates")
        limit = min(MAX_COVARIATES, row_count // 2)
        if len(values) != row_count or len(names) > limit:
            raise InputError(
                f"covariates must have {row_count} rows, and at most {limit} columns, "
                f"not the shape {values.shape}."
            )
        for name, column in zip(names, values.T, strict=True):
            if np.ptp(column) == 0:
                raise InputError(f"Covariate {name!r} is constant; leave it out.")
        if len(names) > 1 and arrays.is_collinear(values):
            raise InputError(f"The covariates {', '.join(names)} are collinear; leave one out.")
        mean, sd = values.mean(axis=0), values.std(axis=0)
        reference = (
            mean if reference is None else validation.as_floats(reference, "reference").ravel()
        )
        if len(reference) != len(names) or not np.isfinite(reference).all():
            raise InputError(f"reference must be one number for each of {', '.join(names)}.")
        return cls(names, (values - mean) / sd, (reference - mean) / sd, reference, sd)

    def convert_effects(self, effects: Effects, response_scale: float) -> dict[str, Effect]:
        columns = [part * response_scale / self.sd for part in (effects.mean, effects.sd)]
        rows = np.c_[*columns, self.reference].tolist()
        return dict(zip(self.names, map(Effect._make, rows), strict=True))
