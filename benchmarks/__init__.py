"""Comparisons with peers. Run each module with `python -m benchmarks.NAME`."""
