"""Bases of functions on the unit cube."""

from jaxlevel.bases.axis import Axis
from jaxlevel.bases.bspline import BSpline, LinearSpline
from jaxlevel.bases.tensor import TensorBasis
from jaxlevel.bases.trigonometric import Trigonometric
from jaxlevel.bases.wavelet import Wavelet

__all__ = ["Axis", "BSpline", "LinearSpline", "TensorBasis", "Trigonometric", "Wavelet"]
