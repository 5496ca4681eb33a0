"""Simulation studies, described by TOML files."""
