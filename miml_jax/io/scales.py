"""The size of a pixel, and the steps between slices, as a file states them."""

import contextlib
import math
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

from miml_jax.errors import InputError
from miml_jax.io import tiff, units

_SCREEN_DPI = 1, 72, 96  # what programs write where nothing was calibrated


class PixelSize(NamedTuple):
    height: float
    width: float
    unit: str
    source: str = ""  # in words
    depth: float | None = None  # between slices, in the same unit


class Stated(NamedTuple):
    size: PixelSize | None = None
    interval: float | None = None  # seconds between frames


Length = tuple[Any, str]  # a number or None, and its unit


def _size(height: Length, width: Length, depth: Length, source: str) -> PixelSize | None:
    """In the unit of the width."""
    if (unit := units.symbol(str(width[1]))) is None:
        return None

    def converted(value: Any, own: str) -> float | None:
        factor = units.factor(str(own), unit)
        return float(value) * factor if value and factor and 0 < float(value) < math.inf else None

    down, across = converted(*height), converted(*width)
    return PixelSize(down, across, unit, source, converted(*depth)) if down and across else None


def _by_ome(file: Any, series: int) -> Stated:
    images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image")
    if len(images) != len(file.series):  # tifffile passes over those without pages
        [images[series]] = [x for x in images if x.get("Name") == file.series[series].name]
    pixels = images[series].find("{*}Pixels")
    assert pixels is not None
    height, width, depth = (
        (pixels.get(f"PhysicalSize{axis}"), pixels.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "YXZ"
    )
    step = float(pixels.get("TimeIncrement", 0)), pixels.get("TimeIncrementUnit", "s")
    return Stated(_size(height, width, depth, "OME metadata"), units.in_seconds(*step) or None)


def _is_a_screens(per_inch: float) -> bool:
    return any(math.isclose(per_inch, usual, rel_tol=0.01) for usual in _SCREEN_DPI)


def _by_imagej(file: Any) -> Stated:
    own, (across, down) = file.imagej_metadata, file.pages.first.resolution
    unit = str(own.get("unit", ""))
    interval = units.in_seconds(float(own.get("finterval", 0)), str(own.get("tunit", "s"))) or None
    if not (across and down) or (units.symbol(unit) == "in" and _is_a_screens(across)):
        return Stated(None, interval)
    height, depth = (1 / down, own.get("yunit", unit)), (own.get("spacing"), own.get("zunit", unit))
    return Stated(_size(height, (1 / across, unit), depth, "ImageJ's calibration"), interval)


def _by_resolution(page: Any) -> PixelSize | None:
    """One in inches is nearly always a printer's setting, and not the scene's."""
    across, down = page.resolution
    side = {3: 10.0, 4: 1.0, 5: 1e-3}.get(page.resolutionunit)
    if not (side and across and down) or (side == 10 and across == 1):
        return None
    if _is_a_screens(across * 25.4 / side):
        return None
    return _size((side / down, "mm"), (side / across, "mm"), (None, ""), "the TIFF's resolution")


def stated(path: str | Path) -> Stated:
    """By OME, ImageJ or a resolution in metric units. A map's scale is its `maps.Ground`."""
    if not tiff.is_tiff(path):
        return Stated()
    with contextlib.suppress(InputError), tiff.opened((part := tiff.part(path)).file) as file:
        if file.is_ome:
            size, interval = _by_ome(file, part.layout.scenes[part.scene].series)
        else:
            size, interval = _by_imagej(file) if file.is_imagej else Stated()
            size = size or _by_resolution(file.pages.first)
        if size and part.layout.orientation in (5, 6, 7, 8):
            size = size._replace(height=size.width, width=size.height)
        return Stated(size, interval)
    return Stated()
