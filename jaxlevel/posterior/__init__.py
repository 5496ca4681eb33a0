"""Posteriors of functions on the unit cube, behind one interface."""

from jaxlevel.posterior.gaussian import GaussianFunction
from jaxlevel.posterior.independent import IndependentFunction
from jaxlevel.posterior.interface import RandomFunction
from jaxlevel.posterior.rough import RoughFunction
from jaxlevel.posterior.sampled import SampledFunction

__all__ = [
    "GaussianFunction",
    "IndependentFunction",
    "RandomFunction",
    "RoughFunction",
    "SampledFunction",
]
