"""What a TIFF file holds, through tifffile, and how its parts are named.

Each part is an image of its own to the learner: a slice of a stack, or a window of a large image.
Part 3 of `stack.tif` is named `stack#003.tif`. A file of unnamed pages, under its own name, is one
image whose bands are those pages.
"""

import contextlib
import functools
import itertools
import logging
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile

from miml_jax.errors import InputError
from miml_jax.io import maps

MAX_PIXELS, MAX_VALUES = 120_000_000, 480_000_000  # of an image that is read whole
MAX_BANDS, MAX_SLICES, MAX_IN_WINDOWS = 64, 100_000, 10**10
WINDOW = 1024  # pixels: by the default scale, the largest side that is painted at full detail
UNNAMED = "Q"  # the axis of pages that the file says nothing of
_SLICE = re.compile(r"(.*)#(\d{1,6})(\.tiff?)", re.IGNORECASE | re.DOTALL)
_NO_SCENE = re.compile(r"thumbnail|label|macro|overview", re.IGNORECASE)
_ORIENTATION, _PROFILE, _NO_DATA = 274, 34675, 42113  # tags
_PLACING = 33922, 34264  # the tags of a GeoTIFF's tie points, and of its matrix

Box = tuple[slice, slice]


class Scene(NamedTuple):
    size: tuple[int, int]  # upright
    axes: str  # of its slices, the slowest first: Z and T, or UNNAMED
    lengths: tuple[int, ...]
    series: int  # tifffile's, of its first slice

    def slices(self) -> int:
        return math.prod(self.lengths)


class Layout(NamedTuple):
    scenes: tuple[Scene, ...]
    series: tuple[tuple[int, int], ...]  # tifffile's that hold the slices, and how many each does
    bands: int
    dtype: np.dtype
    # Whether its values are not light as they stand: a palette, CMYK, or a profile.
    needs_converting: bool
    ends_in_alpha: bool
    is_inverted: bool  # whether 0 is shown as white
    orientation: int
    passed_over: int  # images of another size or type, such as thumbnails
    is_map: bool
    is_large: bool  # and so read by windows
    no_data: float | None
    has_mask_band: bool
    siblings: tuple[str, ...]  # other files that hold some of its slices

    def slices(self) -> int:
        return sum(scene.slices() for scene in self.scenes)

    def parts(self) -> int:
        return (
            math.prod(len(_stretches(x)) for x in self.scenes[0].size)
            if self.is_large
            else self.slices()
        )

    @property
    def has_alpha(self) -> bool:
        """With over 8 bits or 4 bands, it is shown and learned from as any other band is."""
        return self.ends_in_alpha and self.dtype.itemsize == 1 and self.bands in (2, 4)

    def is_unnamed(self) -> bool:
        return self.scenes[0].axes == UNNAMED and len(self.scenes) == 1


class Part(NamedTuple):
    file: Path
    layout: Layout
    slices: range  # one, or those that are its bands
    scene: int
    within: int  # its place among the slices of that scene
    window: Box | None

    @property
    def bands(self) -> int:
        return self.layout.bands * len(self.slices)

    @property
    def size(self) -> tuple[int, int]:
        if self.window is None:
            return self.layout.scenes[self.scene].size
        rows, columns = self.window
        return rows.stop - rows.start, columns.stop - columns.start

    @property
    def needs_converting(self) -> bool:
        return self.layout.needs_converting and len(self.slices) == 1


def is_tiff(path: str | Path) -> bool:
    return str(path).lower().endswith((".tif", ".tiff"))


def file_and_slice(path: str | Path) -> tuple[Path, int]:
    """The index counts from 0."""
    if (found := _SLICE.fullmatch(str(path))) and int(found[2]) and not Path(path).exists():
        return Path(found[1] + found[3]), int(found[2]) - 1
    return Path(path), 0


def _slice_name(name: str, index: int, count: int) -> str:
    stem, _, suffix = name.rpartition(".")
    return name if count == 1 else f"{stem}#{index + 1:0{max(3, len(str(count)))}}.{suffix}"


def slice_names(name: str, count: int) -> list[str]:
    return [_slice_name(name, index, count) for index in range(count)]


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # its errors are raised too
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    except InputError:
        raise
    except Exception as error:  # each of its codecs has an error of its own
        cause = OSError(error)
        raise InputError(f"{path} cannot be read as an image: {error}.") from cause


def axes_of(series: Any) -> str:
    """An array with a few bands last, saved with no word on its axes, has a page a row."""
    is_array = series.axes == "QYX" and series.shape[2] <= 16 < min(series.shape[:2])
    return "YXS" if is_array else series.axes


def _lengths(series: Any, wanted: str, but: bool = False) -> list[int]:
    pairs = zip(axes_of(series), series.shape, strict=True)
    return [length for axis, length in pairs if (axis in wanted) != but]


def slices_of(series: Any) -> int:
    return math.prod(_lengths(series, "YXCS", but=True))


def _readable(file: Any) -> list[int]:
    """The series that are like the first, and then an OME file's scenes of other sizes."""
    forms = [(_lengths(x, "YX"), _lengths(x, "CS"), x.dtype) for x in file.series]
    alike = [at for at, form in enumerate(forms) if form == forms[0]]
    return alike + [
        at
        for at, (form, series) in enumerate(zip(forms, file.series, strict=True))
        if series.kind == "ome" and form != forms[0] and form[1:] == forms[0][1:]
        if not _NO_SCENE.search(series.name)
    ]


def _scenes_of(file: Any, index: int, is_turned: bool) -> list[Scene]:
    """Any axes before depth and time, such as a stage's positions, count as scenes."""
    series = file.series[index]
    height, width = _lengths(series, "YX")
    size = (width, height) if is_turned else (height, width)
    axes, lengths = re.sub("[YXCS]", "", axes_of(series)), _lengths(series, "YXCS", but=True)
    if not axes or (found := re.fullmatch("[^ZT]*([ZT]+)", axes)):
        first = found.start(1) if axes and found else 0
        return [Scene(size, axes[first:], tuple(lengths[first:]), index)] * math.prod(
            lengths[:first]
        )
    return [Scene(size, UNNAMED, (math.prod(lengths),), index)]


def _scenes(file: Any, readable: list[int], is_turned: bool) -> tuple[Scene, ...]:
    scenes = [scene for index in readable for scene in _scenes_of(file, index, is_turned)]
    if len(scenes) > 1 and not file.is_ome and all(one.axes in UNNAMED for one in scenes):
        return (scenes[0]._replace(axes=UNNAMED, lengths=(sum(one.slices() for one in scenes),)),)
    return tuple(scenes)


def _siblings(file: Any, path: Path) -> tuple[str, ...]:
    if file.series[0].kind != "ome":
        return ()
    root = ElementTree.fromstring(file.ome_metadata)
    others = (one for one in root.iterfind(".//{*}UUID") if one.text != root.get("UUID"))
    return tuple(sorted({one.get("FileName", path.name) for one in others} - {path.name}))


def _is_large(path: Path, series: list[Any], bands: int) -> bool:
    """Refuses what is past a limit."""
    page, slices = series[0].keyframe, sum(map(slices_of, series))
    if bands > MAX_BANDS or slices > MAX_SLICES:
        raise InputError(f"{path} is past the limit of {MAX_BANDS} bands or {MAX_SLICES:,} slices.")
    pixels = max(math.prod(_lengths(one, "YX")) for one in series)
    chunk = math.prod(page.chunks)
    if pixels <= MAX_PIXELS and max(pixels * bands, page.size, chunk) <= MAX_VALUES:
        return False
    past = (
        f"{path} is past the limit of 120 megapixels, of 4 bands, for an image that is read whole"
    )
    if pixels > MAX_IN_WINDOWS:
        raise InputError(f"{path} is past the limit of {MAX_IN_WINDOWS // 10**9} gigapixels.")
    if slices > 1 or page.size != pixels * bands or page.tags.valueof(_ORIENTATION, 1) != 1:
        raise InputError(f"{past}. Only an upright TIFF of one page is read by windows.")
    if page.compression != 1 and chunk > MAX_VALUES:
        raise InputError(f"{past}. Save it in tiles, to have it read by windows.")
    if not maps.is_installed():
        raise InputError(f"{past}. To read it by windows, {maps.INSTALL}.")
    return True


@functools.lru_cache(256)
def _layout(path: Path, *version: int) -> Layout:
    with opened(path) as file:
        readable = _readable(file)
        series = [file.series[index] for index in readable]
        first, page = series[0], series[0].keyframe
        bands, orientation = math.prod(_lengths(first, "CS")), page.tags.valueof(_ORIENTATION, 1)
        if first.dtype.kind not in "biuf" or not math.prod(first.shape):
            raise ValueError(f"it holds {first.shape} values of the type {first.dtype}")
        is_large, is_8_bit = _is_large(path, series, bands), first.dtype.itemsize == 1
        is_light = page.photometric in (1, 2) or (page.photometric == 0 and not is_8_bit)
        needs_converting = not is_light or (is_8_bit and bands == 3 and _PROFILE in page.tags)
        # ImageJ keeps its first channel's colours as a palette, and only the first page's header.
        is_stored = "C" in first.axes or first.is_truncated or is_large
        masks = sum(one.keyframe.is_mask for one in file.series[1:])
        return Layout(
            scenes=_scenes(file, readable, orientation in (5, 6, 7, 8)),
            series=tuple(zip(readable, map(slices_of, series), strict=True)),
            bands=bands,
            dtype=first.dtype,
            needs_converting=needs_converting and not is_stored,
            ends_in_alpha=bool({1, 2} & set(page.extrasamples[0 if bands in (2, 4) else -1 :])),
            is_inverted=page.photometric == 0 and first.dtype.kind == "u",
            orientation=orientation,
            passed_over=len(file.series) - len(series) - masks,
            is_map=any(tag in page.tags for tag in _PLACING) and orientation == 1,
            is_large=is_large,
            no_data=_no_data(page),
            has_mask_band=bool(masks) or Path(f"{path}.msk").exists(),
            siblings=_siblings(file, path),
        )


def _no_data(page: Any) -> float | None:
    """The tag's own text. tifffile gives 0 for a value that it cannot cast."""
    with contextlib.suppress(ValueError, AttributeError):
        return float(page.tags.valueof(_NO_DATA).replace(",", "."))
    return None


def layout(path: str | Path) -> Layout:
    """From the header alone, so a file past a limit takes no memory."""
    file = file_and_slice(path)[0]
    try:
        status = file.stat()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error
    return _layout(file, status.st_mtime_ns, status.st_size)


def _stretches(length: int) -> list[slice]:
    """The last takes what is left, so that no window is a sliver."""
    starts = [WINDOW * index for index in range(max(1, round(length / WINDOW)))]
    return list(itertools.starmap(slice, itertools.pairwise([*starts, length])))


def windows_around(path: Path) -> tuple[list[list[Path]], tuple[int, int]]:
    """A large image's window and its neighbours, in rows, and its own place among them."""
    (file, index), found = file_and_slice(path), layout(path)
    columns = len(_stretches(found.scenes[0].size[1]))
    row, column = divmod(index, columns)
    every = np.arange(found.parts()).reshape(-1, columns)
    near = every[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2]
    paths = [[Path(_slice_name(str(file), at, found.parts())) for at in own] for own in near]
    return paths, (min(row, 1), min(column, 1))


def part(path: str | Path) -> Part:
    (file, index), found = file_and_slice(path), layout(path)
    if index >= found.parts():
        raise InputError(f"{path} cannot be read: {file} has {found.parts()} parts.") from OSError()
    if found.is_large:
        rows, columns = map(_stretches, found.scenes[0].size)
        window = rows[index // len(columns)], columns[index % len(columns)]
        return Part(file, found, range(1), 0, 0, window)
    if found.is_unnamed() and file == Path(path):
        bands, pixels = found.bands * found.slices(), math.prod(found.scenes[0].size)
        if bands > MAX_BANDS or bands * pixels > MAX_VALUES:
            raise InputError(
                f"The {found.slices()} pages of {path} are past the limit of {MAX_BANDS} bands, or "
                "of 480 million values."
            )
        return Part(file, found, range(found.slices()), 0, 0, None)
    ends = list(itertools.accumulate((one.slices() for one in found.scenes), initial=0))
    scene = int(np.searchsorted(ends, index, "right")) - 1
    return Part(file, found, range(index, index + 1), scene, index - ends[scene], None)
