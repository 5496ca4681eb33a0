"""Boxes, polygons and masks, and the regions of a domain that have data."""
