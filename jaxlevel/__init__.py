"""Where does a noisy function cross a threshold, and how sure are we?"""

from jaxlevel.api import records as _records  # noqa: F401  (registers the saved format)
from jaxlevel.api.batch import batch
from jaxlevel.api.density import density
from jaxlevel.api.draws import from_draws
from jaxlevel.api.level_set import LevelSet
from jaxlevel.api.mask import mask
from jaxlevel.api.model import build_model
from jaxlevel.api.posterior import Posterior
from jaxlevel.api.regression import regression
from jaxlevel.api.runtime import cache_compilations, compute_on
from jaxlevel.api.samples import from_samples
from jaxlevel.api.sequence import sequence
from jaxlevel.api.signal import signal
from jaxlevel.api.stream import stream
from jaxlevel.api.surface import surface
from jaxlevel.bases import BSpline, Trigonometric, Wavelet
from jaxlevel.errors import ConvergenceError, InputError
from jaxlevel.inputs.splines import AutoSpline
from jaxlevel.io.archive import load
from jaxlevel.models.noise import InverseGamma
from jaxlevel.models.priors import DifferencePrior, NormalPrior
from jaxlevel.models.series import (
    MaternPrior,
    SequencePrior,
    SpikeSlabPrior,
    TrigonometricPrior,
    WaveletPrior,
)
from jaxlevel.version import VERSION as __version__

__all__ = [
    "AutoSpline",
    "BSpline",
    "ConvergenceError",
    "DifferencePrior",
    "InputError",
    "InverseGamma",
    "LevelSet",
    "MaternPrior",
    "NormalPrior",
    "Posterior",
    "SequencePrior",
    "SpikeSlabPrior",
    "Trigonometric",
    "TrigonometricPrior",
    "Wavelet",
    "WaveletPrior",
    "__version__",
    "batch",
    "build_model",
    "cache_compilations",
    "compute_on",
    "density",
    "from_draws",
    "from_samples",
    "load",
    "mask",
    "regression",
    "sequence",
    "signal",
    "stream",
    "surface",
]
