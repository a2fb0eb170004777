"""The size, shape, place and brightness of one object."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from skimage.measure import block_reduce, inertia_tensor_eigvals, perimeter_crofton

from miml_jax.io.images import resize_labels
from miml_jax.io.origins import Origin
from miml_jax.io.rulers import Ruler
from miml_jax.io.tiff_values import Values
from miml_jax.vision.lengths import length_of
from miml_jax.vision.objects import MaskObject, Pixels
from miml_jax.vision.seams import Piece, box_of

_LARGEST_BOX = 16_000_000  # pixels; the shape of a larger object is measured on coarser ones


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
    cut_off: int  # 1 if it reaches the image's edge, or where that has no data
    # These come after the unit in the table.
    perimeter: float
    major_axis: float  # of the ellipse with the same second moments
    minor_axis: float
    circularity: float  # 4 π area / perimeter², and 1 at most
    means: tuple[float, ...]  # of each band, in the file's own values


def sums_of(
    shape: MaskObject, values: Values, by_gaps: Pixels | None, origin: Origin, ruler: Ruler
) -> list[float]:
    """What adds up over pieces: area, pixels `by_gaps`, rows, columns, and each band's values.

    Last come the pixels that have a value in each band.
    """
    top, left = np.add(origin.corner(), shape[1:3]).tolist()
    (height, width), pixels = shape.pixels.shape, shape.pixels
    # Band by band, as NumPy would list each pixel's row and column to index all bands at once.
    bands = [band[pixels] for band in np.moveaxis(values[shape.box()], -1, 0)]
    return [
        ruler.area(pixels, top, left),
        0 if by_gaps is None else float(np.sum(by_gaps[shape.box()] & pixels)),
        pixels.sum(axis=1) @ np.arange(top, top + height, dtype=float),
        pixels.sum(axis=0) @ np.arange(left, left + width, dtype=float),
        *(float(np.nansum(band, dtype=float)) for band in bands),
        *(int(np.count_nonzero(np.isfinite(band))) for band in bands),
    ]


def _joined(pieces: Sequence[Piece]) -> tuple[Pixels, int]:
    """The object in its box, and how many of the image's pixels go on a side of each of those."""
    top, left, height, width = box_of(pieces)
    step = math.ceil(math.sqrt(height * width / _LARGEST_BOX))
    if len(pieces) == 1:
        pixels = pieces[0].patch()[2]
        return pixels if step == 1 else block_reduce(pixels, step, np.max), step
    found = np.zeros((-(-height // step), -(-width // step)), bool)
    for down, across, pixels in (piece.patch() for piece in pieces):
        rows, columns = np.nonzero(pixels)
        found[(rows + down - top) // step, (columns + across - left) // step] = True
    return found, step


def _perimeter(pixels: Pixels, sides: tuple[float, float]) -> float:
    """Crofton's, which is unbiased for round things. It needs square pixels."""
    side = max(min(sides), max(sides) / 16)
    square = [max(1, round(n * own / side)) for n, own in zip(pixels.shape, sides, strict=True)]
    return float(perimeter_crofton(resize_labels(pixels, tuple(square))) * side)


def measured(pieces: Sequence[Piece], ruler: Ruler, size: Sequence[int]) -> MeasuredObject:
    """From pieces with `sums_of`, in an image of this `size`."""
    count, area, by_gaps, rows, columns, *totals = np.sum([one.sums for one in pieces], 0).tolist()
    (top, left, height, width), (pixels, step) = box_of(pieces), _joined(pieces)
    down, across = ruler.sides(rows / count, columns / count)
    sides = step * down, step * across
    perimeter = _perimeter(pixels, sides)
    major, minor = 4 * np.sqrt(inertia_tensor_eigvals(pixels.view(np.uint8), spacing=sides))
    margins = top, left, size[0] - top - height, size[1] - left - width
    return MeasuredObject(
        pieces[0].label,
        area,
        length_of(pixels, sides),
        round(count),
        columns / count,
        rows / count,
        left,
        top,
        width,
        height,
        int(min(margins) == 0 or by_gaps > 0),
        perimeter,
        float(major),
        float(minor),
        min(4 * math.pi * area / perimeter**2, 1.0),
        tuple(total / n if n else math.nan for total, n in np.reshape(totals, (2, -1)).T.tolist()),
    )
