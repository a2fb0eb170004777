"""Areas, counts and lengths from masks, and their tables."""

import logging
import math
import posixpath
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int, Shaped
from skimage.measure import perimeter_crofton, regionprops

from miml_jax.counts import Counts
from miml_jax.io.images import resize_labels
from miml_jax.io.outputs import OutputFolder
from miml_jax.io.spreadsheet import write_csv
from miml_jax.io.tiff import PixelSize, pixel_size
from miml_jax.quality import Interval
from miml_jax.reports.mask_files import doubt_of
from miml_jax.sources.painting import Painting
from miml_jax.store.checkpoint import Run
from miml_jax.store.drawings import pack_labels
from miml_jax.vision.objects import MaskObject, Pixels, Separation, length_of

TABLES = ("images.csv", "objects.csv", "totals.csv")
_ONE_PIXEL, _PREVIEW = PixelSize(1.0, 1.0, "px"), 480


class MeasuredObject(NamedTuple):
    """Areas and lengths are in the unit of the pixel size. Places are in pixels."""

    label: int
    area: float
    length: float
    pixels: int
    centre_x: float
    centre_y: float
    left: int
    top: int
    width: int
    height: int
    cut_off: int  # 1 if it reaches the image's edge
    # These come after the unit in the table.
    perimeter: float
    major_axis: float  # of the ellipse with the same second moments
    minor_axis: float
    circularity: float  # 4 π area / perimeter², and 1 at most
    means: tuple[float, ...]  # of each band, in the file's own values


_BEFORE_UNIT = MeasuredObject._fields.index("perimeter")


def group_of(name: str) -> str:
    """An image's sub-folder."""
    return posixpath.dirname(name)


class MeasuredImage(NamedTuple):
    name: str
    size: tuple[int, ...]
    pixel_area: float
    counts: Int[np.ndarray, "classes"]  # of pixels
    objects: list[MeasuredObject]
    doubt: float  # the share of its pixels that the model expects to be wrong
    preview: bytes  # the mask, small and packed


class Survey(NamedTuple):
    folder: Path
    run: Run
    images: list[MeasuredImage]
    unit: str
    separation: Separation
    counts: Counts | None = None  # by the check's windows

    def area(self) -> float:
        return sum(math.prod(image.size) * image.pixel_area for image in self.images)


def pixel_sizes(
    folder: Path, names: Sequence[str], given: PixelSize | None
) -> tuple[dict[str, PixelSize], str]:
    """Each image's, and their unit. Files' own count only if all have one, in one unit."""
    sizes = {name: size for name in names if (size := given or pixel_size(folder / name))}
    units = {size.unit for size in sizes.values()}
    if len(sizes) == len(names) and len(units) == 1:
        return sizes, units.pop()
    if sizes:
        logging.getLogger(__name__).warning(
            "Only some images state a pixel size, or in several units, so all is in pixels."
        )
    return {}, _ONE_PIXEL.unit


def _perimeter(pixels: Pixels, sides: tuple[float, float]) -> float:
    """Crofton's, which is unbiased for round things. It needs square pixels."""
    square = tuple(
        round(count * side / min(sides)) for count, side in zip(pixels.shape, sides, strict=True)
    )
    return float(perimeter_crofton(resize_labels(pixels, square)) * min(sides))


def _measured(
    shape: MaskObject, values: Shaped[np.ndarray, "height width band"], size: PixelSize
) -> MeasuredObject:
    (height, width), count, image = shape.pixels.shape, int(shape.pixels.sum()), values.shape
    [own] = regionprops(shape.pixels.view(np.uint8), spacing=size[:2])
    down, across = np.divide(own.centroid, size[:2]).tolist()
    perimeter = _perimeter(shape.pixels, size[:2])
    margins = shape.top, shape.left, image[0] - shape.top - height, image[1] - shape.left - width
    return MeasuredObject(
        shape.label,
        count * size.height * size.width,
        length_of(shape.pixels, (size.height, size.width)),
        count,
        shape.left + across,
        shape.top + down,
        shape.left,
        shape.top,
        width,
        height,
        int(min(margins) == 0),
        perimeter,
        float(own.axis_major_length),
        float(own.axis_minor_length),
        min(4 * math.pi * float(own.area) / perimeter**2, 1.0),
        tuple(values[shape.box()][shape.pixels].mean(axis=0, dtype=float).tolist()),
    )


def measure(
    name: str,
    painted: Painting,
    shapes: Sequence[MaskObject],
    values: Shaped[np.ndarray, "height width band"],
    size: PixelSize | None,
) -> MeasuredImage:
    """`shapes` are the objects of what is `painted`, and `values` those of the image's file."""
    labels, size = painted.labels, size or _ONE_PIXEL
    assert painted.probabilities is not None
    shrink = min(1.0, _PREVIEW / max(labels.shape))
    preview = resize_labels(labels, tuple(max(1, round(shrink * side)) for side in labels.shape))
    return MeasuredImage(
        name,
        labels.shape,
        size.height * size.width,
        np.bincount(labels[labels >= 0], minlength=len(painted.presence)),
        [_measured(shape, values, size) for shape in shapes],
        float(doubt_of(painted.probabilities).mean()),
        pack_labels(preview),
    )


class Shares(NamedTuple):
    """Each class's, by a check."""

    of_nameable: Interval
    of_all: Interval


def totals(survey: Survey, checked: Shares | None) -> Iterator[dict[str, Any]]:
    """For each class: what the masks show, and what the check makes of that."""
    areas, whole = sum(image.counts * image.pixel_area for image in survey.images), survey.area()
    labels = [one.label for image in survey.images for one in image.objects]
    counts = np.bincount(np.array(labels, int), minlength=len(survey.run.classes)).tolist()
    # The check weighs every pixel alike, so it says nothing of areas where their sizes differ.
    is_even = len({image.pixel_area for image in survey.images}) == 1
    for label, (name, area) in enumerate(
        zip(survey.run.classes, np.ravel(areas).tolist(), strict=True)
    ):
        row = {"class": name, "area": area, "share": area / whole, "objects": counts[label]}
        for at, end in enumerate(("", "_low", "_high")):
            row[f"checked_share{end}"] = checked and float(checked.of_nameable[at][label])
        for at, end in enumerate(("", "_low", "_high")):
            share = checked.of_all[at][label] if checked and is_even else None
            row[f"checked_area{end}"] = None if share is None else float(share) * whole
        for at, end in enumerate(("", "_low", "_high")) if survey.counts else ():
            own = survey.counts and survey.counts.by_class.get(label)
            row[f"checked_objects{end}"] = own and round(float(own[at]))
        yield row


def _cells(row: Sequence[Any]) -> list[Any]:
    return [float(f"{x:.10g}") if isinstance(x, float) else x for x in row]


def write_tables(folder: OutputFolder, survey: Survey, checked: Shares | None) -> None:
    classes, unit = survey.run.classes, survey.unit
    bands = max((len(one.means) for image in survey.images for one in image.objects), default=0)
    fields = MeasuredObject._fields
    columns = [*fields[1:_BEFORE_UNIT], "unit", *fields[_BEFORE_UNIT:-1], "group"]
    columns += [f"{word}_{band + 1}" for word in ("mean", "total") for band in range(bands)]
    by_image: list[tuple] = []
    by_object: list[tuple] = []
    for image in survey.images:
        labels = np.array([one.label for one in image.objects], int)
        numbers = np.bincount(labels, minlength=len(classes)).tolist()
        for name, pixels, number in zip(classes, image.counts.tolist(), numbers, strict=True):
            area, share = pixels * image.pixel_area, pixels / math.prod(image.size)
            by_image.append((image.name, name, area, share, number, pixels, unit))
        for number, one in enumerate(image.objects, 1):
            means = (*one.means, *[None] * (bands - len(one.means)))
            sums = (mean and mean * one.pixels for mean in means)
            shape = (*one[1:_BEFORE_UNIT], unit, *one[_BEFORE_UNIT:-1], group_of(image.name))
            by_object.append((image.name, classes[one.label], number, *shape, *means, *sums))
    summed = list(totals(survey, checked))
    tables = (
        (("image", "class", "area", "share", "objects", "pixels", "unit"), by_image),
        (("image", "class", "object", *columns), by_object),
        ((*summed[0], "unit"), [(*row.values(), unit) for row in summed]),
    )
    for name, (header, rows) in zip(TABLES, tables, strict=True):
        with folder.file(name) as path:
            write_csv(path, header, map(_cells, rows))
