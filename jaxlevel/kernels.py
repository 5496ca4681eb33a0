"""The pure functions behind the public API, for use under `jit`, `vmap` and `grad`.

They work on the unit cube, follow their inputs' dtype and validate only shapes. A failed
factorisation gives NaN, and `classify` turns NaN into "undecided". See docs/kernels.md.
"""

from jaxlevel.bases import TensorBasis
from jaxlevel.inference.conjugate import log_evidence, posterior
from jaxlevel.inference.smoothing import fit_smoothing
from jaxlevel.inference.statistics import moments, statistics
from jaxlevel.models.noise import Known, PlugIn
from jaxlevel.posterior import SampledFunction
from jaxlevel.sets.regions import classify, critical_value
from jaxlevel.sets.supnorm import radius
from jaxlevel.sets.tracing import fixed_point, project, slice_sample

__all__ = [
    "Known",
    "PlugIn",
    "SampledFunction",
    "TensorBasis",
    "classify",
    "critical_value",
    "fit_smoothing",
    "fixed_point",
    "log_evidence",
    "moments",
    "posterior",
    "project",
    "radius",
    "slice_sample",
    "statistics",
]
