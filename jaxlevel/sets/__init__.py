"""Bands, regions and geometry. They access a posterior only through its interface."""
