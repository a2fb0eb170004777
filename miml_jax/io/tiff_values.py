"""The values of one part of a TIFF file, and where it has data."""

import math
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool, Shaped

from miml_jax.io import maps, tiff

Values = Shaped[np.ndarray, "height width band"]
Valid = Bool[np.ndarray, "height width"]  # where an image has data
_HUGE = 1e30  # programs round the extreme float that stands for no data in several ways


def _pages(file: Any, series: Any, numbers: list[int]) -> Shaped[np.ndarray, "page ..."]:
    if series.is_truncated:  # the values follow each other, with no header between them
        stored, page = series.dtype.newbyteorder(file.byteorder), series.keyframe
        starts = (series.dataoffset + number * page.nbytes for number in numbers)
        read = (np.fromfile(file.filehandle.path, stored, page.size, offset=at) for at in starts)
        return np.stack([own.reshape(page.shape) for own in read], dtype=series.dtype)
    pages = [series[number] for number in numbers]
    if any(page is None for page in pages):
        raise ValueError("that slice is in another file of its set, which is missing")
    for page in pages:
        page.parent.filehandle.open()  # tifffile closes the other files of a set
    return np.stack([page.asarray() for page in pages])


def _of_series(file: Any, series: Any, index: int) -> tuple[Shaped[np.ndarray, "..."], str]:
    """One slice, and its axes."""
    count, axes = len(series.axes) - series.keyframe.ndim, tiff.axes_of(series)
    if tiff.slices_of(series) == 1 and (not count or "C" not in axes[:count]):
        return series.asarray(), axes
    outer, inner = axes[:count], axes[count:]
    pages = np.arange(math.prod(series.shape[:count])).reshape(series.shape[:count])
    if "C" in outer:
        pages = np.moveaxis(pages, outer.index("C"), -1)
    within = math.prod(
        n for a, n in zip(inner, series.shape[count:], strict=True) if a not in "YXCS"
    )
    own = pages.reshape(tiff.slices_of(series) // within, -1)[index // within].tolist()
    values = _pages(file, series, own)
    if within > 1:  # a volume in one page
        return values[:, index % within], "C" + inner[1:]
    return values, "C" + inner


def _slice(file: Any, layout: tiff.Layout, index: int) -> Values:
    for series, count in layout.series:
        if index < count:
            values, axes = _of_series(file, file.series[series], index)
            break
        index -= count
    values = np.moveaxis(values, (axes.index("Y"), axes.index("X")), (0, 1))
    return values.reshape(*values.shape[:2], layout.bands)


def stored_values(path: str | Path) -> Values:
    """Upright, and otherwise as they stand in the file."""
    part = tiff.part(path)
    if part.window:
        return maps.read_window(part.file, part.window)
    with tiff.opened(part.file) as file:
        slices = [_slice(file, part.layout, index) for index in part.slices]
    return upright(np.dstack(slices) if len(slices) > 1 else slices[0], part.layout.orientation)


def read_bands(path: str | Path) -> Values:
    """As light, in the file's own type. With over 8 bits, what is marked as no data is NaN."""
    values, part = stored_values(path), tiff.part(path)
    if part.window and (palette := maps.palette_of(part.file)) is not None:
        return palette[values[..., 0]]
    if part.layout.is_inverted and not part.window:
        with tiff.opened(part.file) as file:
            values = 2 ** file.series[0].keyframe.bitspersample - 1 - values
    if part.layout.no_data is not None and values.dtype.itemsize > 1:
        values = np.where(gaps_in(values, part.layout.no_data), np.float32("nan"), values)
    return values


def gaps_in(
    values: Shaped[np.ndarray, "*shape"], no_data: float | None = None
) -> Bool[np.ndarray, "*shape"]:
    gaps = np.zeros(values.shape, bool)
    with np.errstate(over="ignore"):
        if values.dtype.kind == "f":
            gaps |= ~(np.abs(values) < _HUGE)
        return gaps if no_data is None else gaps | (values == no_data)


def _has_clear_area(layout: tiff.Layout) -> bool:
    """A mosaic is transparent where it was not flown."""
    return layout.ends_in_alpha and (layout.is_map or layout.is_large)


def may_lack_data(path: str | Path) -> bool:
    if not tiff.is_tiff(path):
        return False
    found = tiff.layout(path)
    is_marked = found.no_data is not None or found.has_mask_band or _has_clear_area(found)
    return is_marked or found.dtype.kind == "f"


def read_valid(path: str | Path, shown: Collection[int] | None = None) -> Valid | None:
    """Where some band has data. None if that is everywhere.

    Alpha is data if it is among the bands that are `shown`, from 0: infrared is often marked so.
    """
    if not may_lack_data(path):
        return None
    values, (file, layout, *_, window) = stored_values(path), tiff.part(path)
    valid = np.ones(values.shape[:2], bool)
    if _has_clear_area(layout) and values.shape[2] - 1 not in (shown or ()):
        values, valid = values[..., :-1], values[..., -1] > 0
    valid &= ~gaps_in(values, layout.no_data).all(axis=2)
    if layout.has_mask_band and layout.slices() == 1 and maps.is_installed():
        valid &= upright(maps.read_mask_band(file, window), layout.orientation)
    return None if valid.all() else valid


def upright(
    values: Shaped[np.ndarray, "_ _ ..."], orientation: Any
) -> Shaped[np.ndarray, "_ _ ..."]:
    """By the orientation that EXIF and TIFF share."""
    turned = values.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else values
    down, across = (-1 if orientation in own else 1 for own in ((3, 4, 7, 8), (2, 3, 6, 7)))
    return turned[::down, ::across]
