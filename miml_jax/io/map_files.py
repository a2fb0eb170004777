"""Writes what lies on a map: tiled GeoTIFFs, a window at a time, and objects as GeoJSON."""

import contextlib
import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Shaped, UInt8

from miml_jax.io import maps
from miml_jax.io.files import replacing, replacing_path
from miml_jax.io.maps import Ground
from miml_jax.io.names import xml_text

Planes = Iterable[Shaped[np.ndarray, "height width"]]
Patch = tuple[int, int, Bool[np.ndarray, "height width"]]  # a top, a left, and pixels
_TILED = {"tiled": True, "blockxsize": 256, "blockysize": 256, "compress": "deflate"}
_AT_ONCE = 1000  # objects that are projected


def _box(top: int, left: int, shape: tuple[int, ...]) -> Any:
    return (top, top + shape[0]), (left, left + shape[1])


@contextlib.contextmanager
def writing_map(
    path: Path,
    ground: Ground | None,
    size: tuple[int, ...],
    bands: Sequence[str],
    blank: Any,
    palette: UInt8[np.ndarray, "entry 3"] | None = None,
) -> Iterator[Callable[[tuple[int, int], Planes], None]]:
    """Gives a function that takes each window's corner and bands.

    `blank` is a NumPy number of the file's type, and stands for no data.
    """
    profile = {"height": size[0], "width": size[1], "count": len(bands), "dtype": blank.dtype.name}
    profile |= _TILED | {"nodata": blank.item(), "interleave": "band", "bigtiff": "if_safer"}
    if ground:
        placing = {"gcps": ground.control} if ground.control else {"transform": ground.transform}
        profile |= placing | {"crs": ground.crs or None}

    def write(corner: tuple[int, int], planes: Planes) -> None:
        for band, plane in enumerate(planes, 1):
            dataset.write(plane, band, window=_box(*corner, plane.shape))

    with replacing_path(path) as partial, maps.opened(partial, "w", **profile) as dataset:
        dataset.descriptions = [xml_text(name) for name in bands]
        if palette is not None:
            dataset.write_colormap(1, dict(enumerate(map(tuple, palette.tolist()))))
        yield write


def _polygons(patches: Sequence[Callable[[], Patch]], box: Sequence[int], ground: Ground) -> list:
    """An object of several patches is put together in a compressed file, as it may be vast."""
    import rasterio
    from rasterio.features import shapes

    transform = ground.moved(*box[:2]).transform
    if len(patches) == 1:
        pixels = np.ascontiguousarray(patches[0]()[2])
        return list(shapes(pixels.view(np.uint8), pixels, transform=transform))
    profile = {"height": box[2], "width": box[3], "count": 1, "dtype": "uint8", **_TILED}
    with (
        rasterio.MemoryFile(filename=f"{uuid.uuid4().hex}.tif") as file,
        maps.opened(file.name, "w+", transform=transform, **profile) as dataset,
    ):
        for top, left, pixels in (patch() for patch in patches):
            window = _box(top - box[0], left - box[1], pixels.shape)
            dataset.write(dataset.read(1, window=window) | pixels, 1, window=window)
        return list(shapes(band := rasterio.band(dataset, 1), band, transform=transform))


def outline(patches: Sequence[Callable[[], Patch]], box: Sequence[int], ground: Ground) -> Any:
    """Along the pixels' edges, in the map's coordinates. `box` is a top, left, height and width."""
    rings = [polygon["coordinates"] for polygon, _ in _polygons(patches, box, ground)]
    if len(rings) == 1:
        return {"type": "Polygon", "coordinates": rings[0]}
    return {"type": "MultiPolygon", "coordinates": rings}


def _right_handed(geometry: Any) -> Any:
    """Outlines run against the clock and holes with it, as RFC 7946 asks."""

    def turned(ring: Any, is_hole: bool) -> Any:
        x, y = np.subtract(ring, ring[0]).T
        return ring if (x[:-1] @ y[1:] > x[1:] @ y[:-1]) != is_hole else ring[::-1]

    is_single = geometry["type"] == "Polygon"
    polygons = [geometry["coordinates"]] if is_single else geometry["coordinates"]
    own = [[turned(ring, at > 0) for at, ring in enumerate(rings)] for rings in polygons]
    return {"type": geometry["type"], "coordinates": own[0] if is_single else own}


@contextlib.contextmanager
def writing_geojson(path: Path) -> Iterator[Callable[[Ground, Any, dict[str, Any]], None]]:
    """Gives a function that takes each object's ground, `outline` and properties."""
    from rasterio.warp import transform_geom

    waiting, crs, separator = list[tuple[Any, dict]](), "", b"\n"

    def flush() -> None:
        nonlocal separator
        found = transform_geom(crs, "EPSG:4326", [own for own, _ in waiting]) if waiting else []
        for own, (_, properties) in zip(found, waiting, strict=True):
            feature = {"type": "Feature", "properties": properties, "geometry": _right_handed(own)}
            file.write(separator + json.dumps(feature).encode())
            separator = b",\n"
        waiting.clear()

    def write(ground: Ground, geometry: Any, properties: dict[str, Any]) -> None:
        nonlocal crs
        if ground.crs != crs or len(waiting) == _AT_ONCE:
            flush()
        crs = ground.crs
        waiting.append((geometry, properties))

    with replacing(path) as file:
        file.write(b'{"type": "FeatureCollection", "name": "miml-jax objects", "features": [')
        yield write
        flush()
        file.write(b"\n]}\n")
