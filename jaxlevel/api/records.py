"""Every record of the saved format: its tag, its keys, and the class that holds it today."""

from jaxlevel.api.batch import Failure
from jaxlevel.api.density import DensityPosterior
from jaxlevel.api.draws import PointPosterior
from jaxlevel.api.posterior import Posterior
from jaxlevel.api.sequence import SequencePosterior
from jaxlevel.api.stream import StreamedPosterior
from jaxlevel.bases import BSpline, LinearSpline, TensorBasis, Trigonometric, Wavelet
from jaxlevel.domains.cell_mask import CellMask
from jaxlevel.domains.domain import Domain
from jaxlevel.domains.support import Support
from jaxlevel.inference.chains import Convergence
from jaxlevel.inference.sequence import Mixture
from jaxlevel.inference.statistics import Moments
from jaxlevel.inference.streaming import Summary
from jaxlevel.io.archive import register_record
from jaxlevel.io.streams import Tally
from jaxlevel.linalg.banded import CholeskyFactor
from jaxlevel.models.priors import DifferencePrior
from jaxlevel.posterior import GaussianFunction, IndependentFunction, RoughFunction, SampledFunction
from jaxlevel.results.diagnostics import Diagnostics, Effect, RowSample
from jaxlevel.results.response import Response

register_record("BSpline", BSpline, "size order knots")
register_record("Hats", LinearSpline, "size order knots")
register_record("Trigonometric", Trigonometric, "size kind oversampling")
register_record("Wavelet", Wavelet, "size moments")
register_record("TensorBasis", TensorBasis, "axes derivatives")

register_record(
    "Factor", CholeskyFactor, "root below", root="inverse_diagonal", below="subdiagonal"
)
register_record(
    "GaussianFunction",
    GaussianFunction,
    "basis coefficients factor scale dof leverage extra",
    extra="low_rank",
)
register_record(
    "IndependentFunction",
    IndependentFunction,
    "basis coefficients centre spread inclusion",
    centre="term_mean",
    spread="term_sd",
)
register_record(
    "SampledFunction",
    SampledFunction,
    "basis coefficients spread covariance",
    spread="centered_draws",
)
register_record(
    "RoughFunction",
    RoughFunction,
    "mean_table sd_table side_scales octave_weights tail scale_error trend",
)

register_record("Domain", Domain, "lower upper names outline", optional="mask")
register_record("CellMask", CellMask, "inside edges")
register_record("Response", Response, "offset scale name link")
register_record("Support", Support, "cells")
register_record("Sample", RowSample, "x y residuals", optional="noise_sd")
register_record("Effect", Effect, "estimate sd reference")
register_record("Convergence", Convergence, "method draws r_hat effective_size divergences")
register_record(
    "Diagnostics",
    Diagnostics,
    "model basis_family basis_shape rows edf bias_share noise_sd noise_sd_range outliers "
    "converged basis_limited lacking_data parameters effects sampler",
    optional="fine_scale unresolved_sd loo_coverage loo_rmse",
)

register_record(
    "Mixture", Mixture, "values weights means variances beyond", beyond="tail_variances"
)
register_record("Moments", Moments, "rows design response squares")
register_record("Summary", Summary, "moments origin sample")
register_record("Tally", Tally, "summary occupied dropped")
register_record("DifferencePrior", DifferencePrior, "adaptivity ridge")

_POSTERIOR_KEYS = "function domain response support diagnostics data"
register_record("Posterior", Posterior, _POSTERIOR_KEYS)
register_record("DensityPosterior", DensityPosterior, _POSTERIOR_KEYS)
register_record("SequencePosterior", SequencePosterior, f"{_POSTERIOR_KEYS} mixture")
register_record("StreamedPosterior", StreamedPosterior, f"{_POSTERIOR_KEYS} tally prior noise")
register_record("PointPosterior", PointPosterior, "points draws")
register_record("Failure", Failure, "reason")
