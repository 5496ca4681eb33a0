"""A 2-D map as GeoJSON. Shapely is slow to import, so import this module lazily."""

import json
from typing import Any

import contourpy
import numpy as np
import shapely

from jaxlevel.domains import outlines
from jaxlevel.results.region import Region

_MIN_NODES = 513


type _Feature = tuple[dict[str, object], shapely.Geometry]  # its own properties, and its geometry


def build_feature_collection(region: Region, properties: dict[str, object]) -> dict[str, Any]:
    """Return the three classes, which tile the domain, and the contour where there are data.

    The collection that separates the tiers is a foreign member (RFC 7946, section 6.1), so that
    `features` has one feature for each label and no overlap.
    """
    domain, supported = region.domain.polygon, _build_supported_polygon(region)
    labeled = _trace_tiers(region, supported)
    covered = {name: parts["above"].union(parts["below"]) for name, parts in labeled.items()}
    contour = shapely.MultiLineString(outlines.clip(supported, region.mesh).to_polylines())
    own_tier = "tolerant" if region.tolerance else "strict"
    geometries = labeled[own_tier] | {
        "undecided": _select_polygons(domain.difference(covered[own_tier])),
        "contour": contour,
    }
    features: list[_Feature] = [({"label": label}, part) for label, part in geometries.items()]

    tier_features: list[_Feature] = []
    for name, tier in region.tiers.items():
        fields = {"tier": name, "tolerance": tier.tolerance, "guarantee": tier.guarantee}
        for label, part in labeled[name].items():
            if name == "tolerant":
                part = _select_polygons(part.difference(labeled["strict"][label]))
            tier_features.append(({"class": f"{name} {label}", "label": label} | fields, part))
    unlabeled = {
        "undecided": _select_polygons(supported.difference(covered["tolerant"])),
        "no_data": _select_polygons(domain.difference(supported)),
        "contour": contour,
    }
    fields = dict.fromkeys(fields)
    tier_features += [({"class": k, "label": k} | fields, part) for k, part in unlabeled.items()]
    tiers = _encode_features(region, tier_features, properties)
    return _encode_features(region, features, properties) | {"tiers": tiers}


def _encode_features(
    region: Region, features: list[_Feature], shared_properties: dict[str, object]
) -> dict[str, Any]:
    encoded_features = []
    for own_properties, geometry in features:
        if geometry.is_empty:
            continue
        if region.domain.longitude_axis == 1:  # GeoJSON puts the longitude first
            geometry = shapely.transform(geometry, np.fliplr)
        encoded = json.loads(shapely.to_geojson(shapely.orient_polygons(geometry)))
        # The feature's own properties come first, and take precedence.
        properties = own_properties | shared_properties | own_properties
        encoded_features.append({"type": "Feature", "properties": properties, "geometry": encoded})
    return {"type": "FeatureCollection", "features": encoded_features}


def _build_supported_polygon(region: Region) -> shapely.Geometry:
    domain, support = region.domain, region.posterior.support
    supported = domain.polygon
    if support.missing_fraction:
        edges = domain.scale_axes([np.linspace(0, 1, len(support.cells) + 1)] * 2)
        cells = outlines.unite_cells(np.argwhere(support.cells), edges)
        supported = _select_polygons(supported.intersection(cells))
    return supported


def _trace_tiers(
    region: Region, supported: shapely.Geometry
) -> dict[str, dict[str, shapely.Geometry]]:
    """Return the polygons of each tier, by tier and label."""
    shape = np.maximum(region.geometry.settings.grid, _MIN_NODES).tolist()
    x, y = np.meshgrid(*region.domain.scale_axes(region.posterior.function.basis.grid(shape)))
    own_margin = region.margin(np.c_[x.ravel(), y.ravel()]).reshape(x.shape)
    polygons = {}
    for name, tier in region.tiers.items():
        margin = own_margin * (region.threshold / tier.threshold)
        polygons[name] = {
            "above": _trace_labeled(x, y, margin * (region.side != "below"), supported),
            "below": _trace_labeled(x, y, -margin * (region.side != "above"), supported),
        }
    return polygons


def _trace_labeled(
    x: np.ndarray, y: np.ndarray, margin: np.ndarray, supported: shapely.Geometry
) -> shapely.MultiPolygon:
    """Return the part of `supported` where `margin` exceeds 1."""
    generator = contourpy.contour_generator(x, y, margin, fill_type="OuterOffset")
    parts = []
    for points, offsets in zip(*generator.filled(1, np.inf), strict=True):
        exterior, *holes = np.split(points, offsets[1:-1])
        parts.append(_select_polygons(shapely.make_valid(shapely.Polygon(exterior, holes))))
    return _select_polygons(supported.intersection(shapely.union_all(parts)))


def _select_polygons(geometry: shapely.Geometry) -> shapely.MultiPolygon:
    """Drop the degenerate lines and points that overlay operations leave."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return shapely.MultiPolygon([part for part in parts if part.area])
