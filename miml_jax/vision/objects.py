"""The single objects of a mask: its connected parts."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy import ndimage
from skimage import measure, morphology, segmentation

from miml_jax.io.images import LabelMap

Pixels = Bool[np.ndarray, "height width"]
_NECK = 0.12  # how much narrower than the thickest part a neck must be, to part two objects


class Separation(NamedTuple):
    min_size: int = 0  # in pixels
    split: bool = False  # parts objects that touch


class MaskObject(NamedTuple):
    label: int
    top: int
    left: int
    pixels: Pixels  # of its box

    def box(self) -> tuple[slice, slice]:
        height, width = self.pixels.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)


def _split(pixels: Pixels) -> Int[np.ndarray, "height width"]:
    """A watershed of the distance to the outline, from each peak that a neck sets apart."""
    inside = np.pad(pixels, 1)
    depth = ndimage.distance_transform_edt(inside)
    levelled = morphology.reconstruction(depth - max(1.0, _NECK * depth.max()), depth)
    peaks = measure.label(morphology.local_maxima(levelled) & inside)
    if peaks.max() < 2:
        return pixels.astype(int)
    return segmentation.watershed(-depth, peaks, connectivity=2, mask=inside)[1:-1, 1:-1]


def _parts(numbers: Int[np.ndarray, "height width"]) -> Iterator[tuple[int, int, Pixels]]:
    for number, box in enumerate(ndimage.find_objects(numbers), 1):
        if box:
            yield box[0].start, box[1].start, numbers[box] == number


def numbered_objects(
    numbers: Int[np.ndarray, "height width"], labels: LabelMap, classes: Sequence[int]
) -> Iterator[MaskObject]:
    """Each has that of the `classes` which the `labels` show most of in it."""
    for top, left, pixels in _parts(numbers):
        own = labels[top:, left:][: len(pixels), : pixels.shape[1]][pixels]
        yield MaskObject(max(classes, key=lambda label: np.sum(own == label)), top, left, pixels)


def numbered(shapes: Iterable[MaskObject], size: tuple[int, ...]) -> Int[np.ndarray, "_ _"]:
    """An image of this `size` with each object's number, from 1."""
    numbers = np.zeros(size, np.int32)
    for number, shape in enumerate(shapes, 1):
        numbers[shape.box()][shape.pixels] = number
    return numbers


def objects_of(
    labels: LabelMap, separation: Separation, left_out: Collection[int] = ()
) -> Iterator[MaskObject]:
    """Class by class. Pixels that meet at a corner are one object, as those of a thin line are."""
    for label in np.unique(labels).tolist():
        if label < 0 or label in left_out:
            continue
        for top, left, whole in _parts(ndimage.label(labels == label, np.ones((3, 3)))[0]):
            parts = _parts(_split(whole)) if separation.split else [(0, 0, whole)]
            for down, across, pixels in parts:
                if pixels.sum() >= separation.min_size:
                    yield MaskObject(label, top + down, left + across, pixels)
