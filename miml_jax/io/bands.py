"""Images of measurements, with more than 8 bits or three bands: how a folder of them is scaled."""

import contextlib
import dataclasses
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Shaped
from PIL import Image

from miml_jax.errors import InputError
from miml_jax.io.dataset import Recipe
from miml_jax.io.images import RGBImage, count_bands, read_image, read_values, resize
from miml_jax.io.reading import Reading
from miml_jax.io.tiff_values import gaps_in
from miml_jax.wording import number_of

# The shown bands, then the others, in the units of an 8-bit image.
Planes = Shaped[np.ndarray, "height width plane"]
_OUTLIERS = 1e-4  # the share of an image's values at each end that sets no range, as hot pixels
_FULL_RANGES = (1.0, 255.0, 65535.0)
_SAMPLED = 500_000
_LOOKED_AT = 1000  # files


class Scaling(NamedTuple):
    """A run remembers it in its recipe."""

    range: Sequence[float] | None = None  # of images with more than 8 bits
    shown: Sequence[int] | None = None  # bands, from 0
    bands: int = 3  # the most that an image has
    by_type: Mapping[str, Sequence[float]] | None = None  # of types that `range` would leave flat
    pages: str | None = None  # what a TIFF's unnamed pages are

    def shown_of(self, count: int) -> list[int]:
        """Red, green and blue. Two channels are magenta and green."""
        if self.shown and max(self.shown) < count:
            return list(self.shown) * (3 // len(self.shown))
        return {1: [0, 0, 0], 2: [0, 1, 0]}.get(count, [0, 1, 2])

    def extra(self) -> list[int]:
        """The bands that only the filters see."""
        shown = self.shown_of(self.bands)
        return [band for band in range(self.bands) if band not in shown]


def scaling_in(options: Mapping[str, Any]) -> Scaling:
    return Scaling(**options.get("scaling") or {})


def finite_sample(values: Shaped[np.ndarray, "..."]) -> Float[np.ndarray, "value"]:
    step = max(1, round((values.size / _SAMPLED) ** 0.5))
    sample = values[::step, ::step].astype(float).ravel()
    return sample[~gaps_in(sample)]


def _range(ends: list[Float[np.ndarray, "2"]]) -> list[float]:
    """A type's full range where the values fill much of it, so that a photo stays as it is."""
    low, high = float(np.min(ends)), float(np.max(ends))
    for full in _FULL_RANGES:
        if low >= 0 and 0.4 * full <= high - low and high <= full:
            return [0.0, full]
    return [low, high if high > low else low + max(1.0, abs(low))]


def _with_ranges(scaling: Scaling, paths: Sequence[Path]) -> Scaling:
    """One range for all, unless files of different types seem to share no unit."""
    ends = defaultdict(list)
    for path in paths:
        with contextlib.suppress(InputError):
            values = read_values(path)
            if len(sample := finite_sample(values[..., scaling.shown_of(values.shape[2])])):
                found = np.quantile(sample, [_OUTLIERS, 1 - _OUTLIERS], method="nearest")
                ends[values.dtype.name].append(found)
    low, high = _range([one for own in ends.values() for one in own] or [np.zeros(2)])
    ranges = {name: _range(own) for name, own in ends.items()}
    flat = {name: own for name, own in ranges.items() if own[1] - own[0] < (high - low) / 4}
    return scaling._replace(range=[low, high], by_type=flat or None)


def _looked_at(names: Sequence[str]) -> list[str]:
    """Of a large folder, an even sample of the files with each suffix."""
    by_suffix = defaultdict(list)
    for name in names:
        by_suffix[name.rpartition(".")[2][:3].lower()].append(name)
    return [name for own in by_suffix.values() for name in own[:: -(-len(own) // _LOOKED_AT)]]


def folder_scaling(
    folder: Path, names: Sequence[str], reading: Reading, stored: Scaling | None = None
) -> Scaling | None:
    """Decided once for the folder, unless `reading` or a `stored` one says. None for photos."""
    counts, deep = list[int](), list[str]()
    for name in _looked_at(names):
        with contextlib.suppress(InputError):  # it is reported when its turn comes
            count, is_deep = count_bands(
                folder / name, bool(reading.bands or (stored and stored.shown))
            )
            counts.append(count)
            deep += [name] * is_deep
    most, stored = max(counts, default=3), stored or Scaling()
    shown = [band - 1 for band in reading.bands] if reading.bands else stored.shown
    if reading.bands and max(reading.bands) > most:
        raise InputError(f"--bands names band {max(reading.bands)}, but no image has over {most}.")
    scaling = stored._replace(shown=shown, bands=most, pages=reading.pages or stored.pages)
    if reading.range:
        scaling = scaling._replace(range=list(reading.range), by_type=None)
    elif deep and not scaling.range:
        scaling = _with_ranges(scaling, [folder / name for name in deep])
    logger = logging.getLogger(__name__)
    if deep and scaling.range:
        logger.info(
            "%s over 8 bits: %.6g is black, %.6g white. --range LOW,HIGH sets that.",
            *(number_of(len(deep), "image has", "images have"), *scaling.range),
        )
    for name, ends in (scaling.by_type or {}).items():
        logger.warning("The %s images do not fit that, and go from %.6g to %.6g.", name, *ends)
    if shown or most > 3:
        listed = ",".join(str(band + 1) for band in scaling.shown_of(most))
        logger.info("Of %d bands, %s are shown. --bands picks others.", most, listed)
    if (shown or most > 3) and (fewer := sum(count < most for count in counts)):
        images = number_of(fewer, "image has", "images have")
        logger.warning("%s fewer than %d bands. Such images show their first.", images, most)
    return scaling if scaling.range or shown or most > 3 or scaling.pages else None


def with_scaling(recipe: Recipe, scaling: Scaling | None) -> Recipe:
    own = scaling and {k: x for k, x in scaling._asdict().items() if x or k != "pages"}
    return dataclasses.replace(recipe, options={**recipe.options, "scaling": own})


def with_reading(recipe: Recipe, reading: Reading) -> Recipe:
    """With the range and the pages that are given for other images than the run's own."""
    if not (reading.range or reading.pages):
        return recipe
    own = scaling_in(recipe.options)
    own = own._replace(range=list(reading.range), by_type=None) if reading.range else own
    return with_scaling(recipe, own._replace(pages=reading.pages or own.pages))


def for_folder(recipe: Recipe, folder: Path, names: Sequence[str]) -> Recipe:
    """A run that has seen only 8 bits takes this folder's range, unless it is older than ranges."""
    own = scaling_in(recipe.options)
    if "scaling" not in recipe.options or own.range:
        return recipe
    found = folder_scaling(folder, names, Reading(), own)
    return (
        with_scaling(recipe, own._replace(range=found.range, by_type=found.by_type))
        if found and found.range
        else recipe
    )


def read_planes(path: Path, scaling: Scaling, size: tuple[int, int] | None = None) -> Planes:
    """Bytes for a plain photo, and otherwise float32 that has lost no bit."""
    count, is_deep = count_bands(path, bool(scaling.shown))
    if not (is_deep or count not in (1, 3) or scaling.shown or scaling.extra()):
        return read_image(path, size)
    return planes_of(read_values(path, bool(scaling.shown)), scaling, size)


def range_of(values: Shaped[np.ndarray, "height width band"], scaling: Scaling) -> Sequence[float]:
    """The values that are black and white."""
    if values.dtype == np.uint8:
        return 0.0, 255.0
    full = 1.0 if values.dtype.kind == "f" else 65535.0
    own = (scaling.by_type or {}).get(values.dtype.name) or scaling.range
    return own or (0.0, finite_sample(values).max(initial=full))


def planes_of(
    values: Shaped[np.ndarray, "height width band"], scaling: Scaling, size: tuple[int, int] | None
) -> Planes:
    """`read_planes` of an image's values."""
    count = values.shape[2]
    if values.dtype == np.uint8 and count in (1, 3) and not (scaling.shown or scaling.extra()):
        return resize(values.repeat(3 // count, axis=2), size or values.shape[:2])
    low, high = range_of(values, scaling)
    bands, shape = [*scaling.shown_of(count), *scaling.extra()], size or values.shape[:2]
    planes = np.zeros((*shape, len(bands)), np.float32)
    for place, band in enumerate(bands):
        if band < count:
            with np.errstate(over="ignore", invalid="ignore"):
                plane = ((values[..., band] - np.float64(low)) * (255 / (high - low))).astype("f4")
            plane = np.nan_to_num(plane, copy=False).clip(*((0, 255) if place < 3 else (-1e6, 1e6)))
            resized = Image.fromarray(plane).resize(shape[::-1], Image.Resampling.BILINEAR)
            planes[..., place] = np.asarray(resized)
    return planes


def as_shown(planes: Planes) -> RGBImage:
    return planes if planes.dtype == np.uint8 else planes[..., :3].round().astype(np.uint8)


def read_for(recipe: Recipe, path: Path, size: tuple[int, int] | None = None) -> RGBImage:
    """The image as a run or a bags file with this recipe shows it."""
    return as_shown(read_planes(path, scaling_in(recipe.options), size))
