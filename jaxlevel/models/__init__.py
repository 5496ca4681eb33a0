"""Priors and likelihoods as NumPyro distributions, and the `Model` that joins them."""
