"""Linear algebra on tensor-product lattices."""
