"""Conversion of the caller's arrays and options to unit-cube data, bases and priors."""
