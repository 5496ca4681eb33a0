"""Solvers: from a `Model` and data on the unit cube to a `Solution`."""
