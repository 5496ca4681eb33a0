"""Posteriors and maps in the caller's units, without figures or files."""
