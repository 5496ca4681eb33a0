"""Figures. Matplotlib is slow to import, so these modules are imported when first needed."""
