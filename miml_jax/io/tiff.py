"""TIFF files, through tifffile: their slices, their bands and their pixel size."""

import contextlib
import functools
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile
from jaxtyping import Shaped

from miml_jax.errors import InputError

MAX_PIXELS, MAX_VALUES, MAX_BANDS, MAX_SLICES = 120_000_000, 480_000_000, 64, 100_000
_SLICE = re.compile(r"(.*)#(\d{1,6})(\.tiff?)", re.IGNORECASE | re.DOTALL)
_ORIENTATION, _PROFILE, _NO_DATA = 274, 34675, 42113  # tags
_UNITS = dict.fromkeys(("micron", "microns", "um", "\\u00B5m", "μm"), "µm")


class Layout(NamedTuple):
    """Of each slice of a file, upright."""

    size: tuple[int, int]
    bands: int
    dtype: np.dtype
    slices: int
    # Whether its values are not light as they stand: a palette, CMYK, a profile, or transparency.
    needs_converting: bool
    has_alpha: bool
    passed_over: int  # images of another size or type, such as thumbnails


class PixelSize(NamedTuple):
    height: float
    width: float
    unit: str


def is_tiff(path: str | Path) -> bool:
    return str(path).lower().endswith((".tif", ".tiff"))


def file_and_slice(path: str | Path) -> tuple[Path, int]:
    """Slice 3 of `stack.tif` is named `stack#003.tif`. The index counts from 0."""
    if (found := _SLICE.fullmatch(str(path))) and int(found[2]) and not Path(path).exists():
        return Path(found[1] + found[3]), int(found[2]) - 1
    return Path(path), 0


def slice_names(name: str, count: int) -> list[str]:
    stem, _, suffix = name.rpartition(".")
    digits = max(3, len(str(count)))
    return [name] if count == 1 else [f"{stem}#{n + 1:0{digits}}.{suffix}" for n in range(count)]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # its errors are raised too
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    except InputError:
        raise
    except Exception as error:  # each of its codecs has an error of its own
        cause = OSError(error)
        raise InputError(f"{path} cannot be read as an image: {error}.") from cause


def _axes(series: Any) -> str:
    """An array with a few bands last, saved with no word on its axes, has a page a row."""
    is_array = series.axes == "QYX" and series.shape[2] <= 16 < min(series.shape[:2])
    return "YXS" if is_array else series.axes


def _lengths(series: Any, wanted: str, but: bool = False) -> list[int]:
    pairs = zip(_axes(series), series.shape, strict=True)
    return [length for axis, length in pairs if (axis in wanted) != but]


def _alike(file: Any) -> list[Any]:
    def form(series: Any) -> tuple:
        return _lengths(series, "YX"), _lengths(series, "CS"), series.dtype

    return [series for series in file.series if form(series) == form(file.series[0])]


def _slices(series: Any) -> int:
    return math.prod(_lengths(series, "YXCS", but=True))


@functools.lru_cache(256)
def _layout(path: Path, *version: int) -> Layout:
    with _opened(path) as file:
        alike = _alike(file)
        first, page = alike[0], alike[0].keyframe
        (height, width), bands = _lengths(first, "YX"), math.prod(_lengths(first, "CS"))
        if first.dtype.kind not in "biuf" or not height * width * bands:
            raise ValueError(f"it holds {first.shape} values of the type {first.dtype}")
        slices, in_a_page = sum(map(_slices, alike)), max(page.size, math.prod(page.chunks))
        if height * width > MAX_PIXELS or max(height * width * bands, in_a_page) > MAX_VALUES:
            raise InputError(
                f"{path} is past the limit of 120 megapixels, of 4 bands; scale it down."
            )
        if bands > MAX_BANDS or slices > MAX_SLICES:
            raise InputError(
                f"{path} is past the limit of {MAX_BANDS} bands or {MAX_SLICES:,} slices."
            )
        is_8_bit = first.dtype.itemsize == 1
        is_light = page.photometric in (1, 2) or (page.photometric == 0 and not is_8_bit)
        has_alpha = is_8_bit and bands in (2, 4) and bool({1, 2} & set(page.extrasamples))
        turned = page.tags.valueof(_ORIENTATION) in (5, 6, 7, 8)
        return Layout(
            (width, height) if turned else (height, width),
            bands,
            first.dtype,
            slices,
            not is_light or (is_8_bit and bands == 3 and _PROFILE in page.tags),
            has_alpha,
            len(file.series) - len(alike),
        )


def layout(path: str | Path) -> Layout:
    """From the header alone, so a file past a limit takes no memory."""
    file = file_and_slice(path)[0]
    try:
        status = file.stat()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    return _layout(file, status.st_mtime_ns, status.st_size)


def _slice_values(series: Any, index: int) -> tuple[Shaped[np.ndarray, "..."], str]:
    if _slices(series) == 1:
        return series.asarray(), _axes(series)
    count = len(series.axes) - series.keyframe.ndim
    outer, inner = series.axes[:count], series.axes[count:]
    pages = np.arange(len(series.pages)).reshape(series.shape[:count])
    if "C" in outer:
        pages = np.moveaxis(pages, outer.index("C"), -1)
    within = math.prod(
        n for a, n in zip(inner, series.shape[count:], strict=True) if a not in "YXCS"
    )
    own = pages.reshape(_slices(series) // within, -1)[index // within].tolist()
    values = np.stack([series.pages[page].asarray() for page in own])
    if within > 1:  # a volume in one page
        return values[:, index % within], "C" + inner[1:]
    return values, "C" + inner


def read_bands(path: str | Path) -> Shaped[np.ndarray, "height width band"]:
    """One slice, upright, in the file's own type. What GDAL marks as no data is NaN."""
    (name, index), found = file_and_slice(path), layout(path)
    with _opened(name) as file:
        for series in _alike(file):
            if index < _slices(series):
                break
            index -= _slices(series)
        else:
            raise ValueError(f"it has only {found.slices} slices")
        values, axes = _slice_values(series, index)
        values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
        values, page = values.reshape(*values.shape[:2], found.bands), series.keyframe
        if page.photometric == 0 and values.dtype.kind == "u":
            values = 2**page.bitspersample - 1 - values
        if _NO_DATA in page.tags and values.dtype.itemsize > 1:
            values = np.where(values == page.nodata, np.float32("nan"), values)
        return upright(values, page.tags.valueof(_ORIENTATION))


def upright(
    values: Shaped[np.ndarray, "_ _ ..."], orientation: Any
) -> Shaped[np.ndarray, "_ _ ..."]:
    """By the orientation that EXIF and TIFF share."""
    turned = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    down, across = (-1 if orientation in own else 1 for own in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return turned[::down, ::across]


def _stated_size(file: Any) -> tuple[float, float, str] | None:
    page = file.pages.first
    if file.is_ome:
        pixels = next(iter(ElementTree.fromstring(file.ome_metadata).iterfind(".//{*}Pixels")))
        height, width = (float(pixels.attrib[f"PhysicalSize{axis}"]) for axis in "YX")
        return height, width, pixels.get("PhysicalSizeXUnit", "µm")
    if page.is_geotiff:
        keys = page.geotiff_tags
        unit = {9001: "m", 9002: "ft", 9003: "ft"}[keys.get("ProjLinearUnitsGeoKey", 9001)]
        width, height, _ = keys["ModelPixelScale"]
        return (height, width, unit) if keys["GTModelTypeGeoKey"] == 1 else None  # not in degrees
    across, down = page.resolution
    if file.is_imagej and (unit := file.imagej_metadata.get("unit", "pixel")) != "pixel":
        return 1 / down, 1 / across, unit
    # A resolution in inches is nearly always a printer's setting, and not the scene's.
    side = {3: 10.0, 4: 1.0, 5: 1e-3}.get(page.resolutionunit)
    return (side / down, side / across, "mm") if side else None


def pixel_size(path: str | Path) -> PixelSize | None:
    """As OME, GeoTIFF or ImageJ state it, or a resolution in metric units."""
    if not is_tiff(path):
        return None
    with contextlib.suppress(InputError), _opened(file_and_slice(path)[0]) as file:
        if (found := _stated_size(file)) and all(0 < side < math.inf for side in found[:2]):
            turned = file.pages.first.tags.valueof(_ORIENTATION) in (5, 6, 7, 8)
            height, width = found[1::-1] if turned else found[:2]
            return PixelSize(height, width, _UNITS.get(found[2], str(found[2])))
    return None
