"""Chunking, threads and device placement."""
