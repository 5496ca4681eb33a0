"""Export of a level set to the formats that other tools read."""

import base64
import io
import json
import os
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from jaxlevel import validation
from jaxlevel.errors import InputError
from jaxlevel.io.files import write_atomically
from jaxlevel.results.region import Region
from jaxlevel.sets import grids
from jaxlevel.version import VERSION

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

FORMATS = (
    ".png",
    ".svg",
    ".pdf",
    ".geojson",
    ".tiers.geojson",
    ".json",
    ".csv",
    ".parquet",
    ".ply",
)

_DEFAULT_NODES = {1: 1001, 2: 201, 3: 41, 4: 17}  # along each axis, by dimension


def write_export(region: Region, path: str | os.PathLike) -> None:
    is_tiers = Path(path).name.lower().endswith(".tiers.geojson")
    suffix = ".tiers.geojson" if is_tiers else Path(path).suffix.lower()
    validation.require_choice(suffix, "The file's extension", FORMATS)
    with write_atomically(path) as file:
        match suffix:
            case ".geojson":
                file.write(json.dumps(build_geojson(region), allow_nan=False).encode())
            case ".tiers.geojson":
                file.write(json.dumps(build_geojson(region)["tiers"], allow_nan=False).encode())
            case ".json":
                file.write(json.dumps(build_summary(region) | build_geometry(region)).encode())
            case ".csv":
                write_csv(to_frame(region, None), file)
            case ".parquet":
                to_frame(region, None).to_parquet(file, index=False)
            case ".ply":
                _write_ply(region, file)
            case _:
                _write_figure(region, file, suffix[1:], dpi=150)


def render_thumbnail(region: Region) -> str:
    """Return the figure as a PNG in base 64."""
    _write_figure(region, buffer := io.BytesIO(), "png", dpi=80)
    return base64.b64encode(buffer.getvalue()).decode()


def build_summary(region: Region) -> dict[str, Any]:
    domain, diagnostics = region.domain, region.posterior.diagnostics
    is_geographic = domain.longitude_axis is not None
    settings = "level", "mass", "credibility", "method", "side", "rho", "tolerance", "guarantee"
    summary = {
        "version": VERSION,
        "inputs": domain.names,
        "response": region.posterior.response.name,
        "domain": np.c_[domain.lower, domain.upper].tolist(),
        "domain_size": domain.interior_volume,
        "size_units": "square degrees" if is_geographic else " x ".join(domain.names),
        "rows_used": diagnostics.rows,
        **{name: getattr(region, name) for name in settings},
        "critical_value": region.critical_value._asdict(),
        **region.geometry.settings._asdict(),
        "shares": region.shares,
        "tiers": {name: _summarize_tier(tier) for name, tier in region.tiers.items()},
        "diagnostics": diagnostics.to_dict(),
    }
    if domain.ndim == 1:
        summary["crossings"] = [crossing._asdict() for crossing in region.crossings]
    return summary


def compute_disjoint_shares(region: Region) -> dict[str, float]:
    """Return `region.shares`, with the part that lacks data moved from "undecided" to "no_data"."""
    no_data = region.geometry.unsupported_share
    undecided = max(region.shares["undecided"] - no_data, 0.0)
    return region.shares | {"undecided": undecided, "no_data": no_data}


def _summarize_tier(tier: Region) -> dict[str, object]:
    return {
        "tolerance": tier.tolerance,
        "guarantee": tier.guarantee,
        "critical_value": tier.critical_value._asdict(),
        "shares": compute_disjoint_shares(tier),
    }


def build_geometry(region: Region) -> dict[str, Any]:
    """Return the estimate as nested lists. In 1-D the summary already has it."""
    ndim = region.domain.ndim
    if ndim > 2:
        return {"mesh": {name: part.tolist() for name, part in region.mesh._asdict().items()}}
    return {"contours": [line.tolist() for line in region.contours]} if ndim == 2 else {}


def build_geojson(region: Region) -> dict[str, Any]:
    from jaxlevel.io import geojson  # slow to import

    region.require_dimension(2, "polygons")
    return geojson.build_feature_collection(region, _build_metadata(region))


def to_frame(region: Region, nodes: int | None) -> "pd.DataFrame":
    import pandas as pd  # slow to import

    _, points = _build_grid(region, nodes)
    points = points[region.domain.contains(points)]
    frame = pd.DataFrame(points, columns=list(region.domain.names))
    return frame.assign(**_evaluate_fields(region, points))


def to_xarray(region: Region, nodes: int | None) -> "xr.Dataset":
    import xarray as xr  # slow to import

    axes, points = _build_grid(region, nodes)
    names, shape = region.domain.names, list(map(len, axes))
    fields = _evaluate_fields(region, points)
    variables = {field: (names, values.reshape(shape)) for field, values in fields.items()}
    attributes = _build_metadata(region)
    attributes["tolerant_label_tolerance"] = region.tiers["tolerant"].tolerance
    return xr.Dataset(variables, dict(zip(names, axes, strict=True)), attributes)


def write_csv(frame: "pd.DataFrame", file: IO[bytes]) -> None:
    """Write `frame`, with an apostrophe before text that a spreadsheet would run as a formula."""
    text_columns = frame.select_dtypes(exclude="number").map(_escape_formula)
    escaped = frame.assign(**text_columns).rename(columns=_escape_formula)
    escaped.to_csv(file, index=False, encoding="utf-8-sig")


def _escape_formula(value: object) -> object:
    is_formula = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
    return f"'{value}" if is_formula else value


def _build_metadata(region: Region) -> dict[str, object]:
    settings = {name: getattr(region, name) for name in ("level", "credibility", "tolerance")}
    return {"response": region.posterior.response.name, **settings}


def _build_grid(region: Region, nodes: int | None) -> tuple[list[np.ndarray], np.ndarray]:
    ndim = region.domain.ndim
    nodes = _DEFAULT_NODES[ndim] if nodes is None else nodes
    max_nodes = round(grids.MAX_NODES ** (1 / ndim))
    return region.domain.build_lattice(validation.read_integer(nodes, "nodes", 2, max_nodes))


def _evaluate_fields(region: Region, points: np.ndarray) -> dict[str, np.ndarray]:
    fields = {
        "label": region.classify(points),
        "estimate": region.posterior.estimate(points),
        "mean": region.posterior.mean(points),
        "sd": region.posterior.sd(points),
        "probability": region.pointwise_probability(points),
    }
    tier_fields = {
        f"{name}_label": fields["label"] if tier is region else tier.classify(points)
        for name, tier in region.tiers.items()
    }
    tier_fields["no_data"] = region.posterior.lacks_data(points).astype(int)
    inputs = set(region.domain.names)
    prefix = "map_" if inputs & set(fields) else ""  # an input may be "mean"
    # An input named like a tier field leaves the names of the other fields unchanged.
    tier_prefix = "map_" if inputs & set(tier_fields) else prefix
    prefixed = {prefix + name: values for name, values in fields.items()}
    return prefixed | {tier_prefix + name: values for name, values in tier_fields.items()}


def _write_figure(region: Region, file: IO[bytes], file_format: str, dpi: int) -> None:
    from matplotlib.figure import Figure  # slow to import

    from jaxlevel.plots.level_sets import draw_region

    draw_region(region, figure := Figure())
    figure.savefig(file, format=file_format, dpi=dpi, bbox_inches="tight")


def _write_ply(region: Region, file: IO[bytes]) -> None:
    if region.domain.ndim != 3:
        raise InputError("Only a 3-D level set is a mesh of triangles; in 2-D, write .geojson.")
    vertices, faces = region.geometry.supported_mesh
    header = [
        *("ply", "format ascii 1.0", f"element vertex {len(vertices)}"),
        *(f"property double {axis}" for axis in "xyz"),
        *(f"element face {len(faces)}", "property list uchar int vertex_indices", "end_header"),
    ]
    np.savetxt(file, vertices, "%.17g", header="\n".join(header), comments="")
    np.savetxt(file, np.insert(faces, 0, 3, axis=1), "%d")
