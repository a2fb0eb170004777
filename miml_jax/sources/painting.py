"""From a model of pixels to an image's mask, in bounded memory."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from miml_jax.bags import NO_CLASS
from miml_jax.io.images import LabelMap, rescale_labels
from miml_jax.numerics.platforms import block_size
from miml_jax.pixels import presence
from miml_jax.quality import calibrated
from miml_jax.sources.describer import PixelDescriber
from miml_jax.sources.image_files import ImageFile
from miml_jax.sources.regions.paint import Posteriors, Probabilities
from miml_jax.vision import filters

_CROP = 512  # the side of the crops that are filtered
_ROWS = 1024  # the model always gets this many pixels on a CPU, so it compiles once
_STRIDES = (4, 2, 1)  # of the pixels that are looked at in turn
_LEAD = 0.5  # of the likeliest class over the next, at which a pixel is sure
_STANDS_OUT = 12.0  # in Lab, from the pixel that would speak for it
_CORNERS = ((0, 0), (0, 1), (1, 0), (1, 1))
_KEPT = 16384  # pixels whose probabilities say which classes the image shows
Size = tuple[int, ...]  # a height and a width


class Painting(NamedTuple):
    labels: LabelMap  # int16: classes or NO_CLASS
    presence: Float[np.ndarray, "classes"]  # the probability that the image shows each
    probabilities: Probabilities | None = None


def pixel_posteriors(
    posteriors: Posteriors, features: Float[np.ndarray, "pixel feature"]
) -> Float[np.ndarray, "pixel classes"]:
    """`posteriors` of any number of pixels."""
    size = block_size(_ROWS)
    blocks = (features[start : start + size] for start in range(0, len(features), size))
    padded = (
        rows if len(rows) == size else np.resize(rows, (size, rows.shape[1])) for rows in blocks
    )
    return np.concatenate([posteriors(rows) for rows in padded])[: len(features)]


def likeliest(posteriors: Float[np.ndarray, "*pixel classes"]) -> Int[np.ndarray, "*pixel"]:
    """`bags.labels` on the host, where the number of pixels varies."""
    none = 1 - posteriors.sum(axis=-1) > posteriors.max(axis=-1)
    return np.where(none, NO_CLASS, posteriors.argmax(axis=-1)).astype(np.int16)


class _Box:
    """A box with this `corner` and `shape` in the image at the size `grid`, row by row."""

    def __init__(
        self, describer: PixelDescriber, image: ImageFile, grid: Size, corner: Size, shape: Size
    ) -> None:
        self._describer, self._image, self.shape = describer, image, shape
        pixels = describer.planes(image)
        sides = zip(corner, shape, grid, strict=True)
        self._shares = [(start + 0.5 + np.arange(length)) / whole for start, length, whole in sides]
        rows, columns = (
            (x * side).astype(int) for x, side in zip(self._shares, pixels.shape, strict=False)
        )
        self.responses = filters.responses_on(pixels, rows, columns)

    def features(self, indices: Int[np.ndarray, "pixel"]) -> Float[np.ndarray, "pixel feature"]:
        rows, columns = np.divmod(indices, self.shape[1])
        centres = np.column_stack([self._shares[0][rows], self._shares[1][columns]])
        places = centres * self._image.size - 0.5
        return self._describer.features(self._image, places, self.responses[rows, columns])

    def blocks(self, indices: Int[np.ndarray, "pixel"]) -> Iterator[Float[np.ndarray, "_ feature"]]:
        size = block_size(4 * _ROWS)
        return (self.features(indices[at : at + size]) for at in range(0, len(indices), size))


def grid_features(
    describer: PixelDescriber, image: ImageFile, grid: Size, corner: Size, shape: Size
) -> Float[np.ndarray, "pixel feature"]:
    """Row by row, for a box with this `corner` and `shape` in the image at the size `grid`."""
    box = _Box(describer, image, grid, corner, shape)
    return np.concatenate(list(box.blocks(np.arange(shape[0] * shape[1]))))


def _sure_labels(posteriors: Float[np.ndarray, "pixel classes"]) -> Int[np.ndarray, "pixel"]:
    """The likeliest output, or −1 where another comes near it."""
    outputs = np.column_stack([posteriors, 1 - posteriors.sum(axis=1)])
    second, first = np.partition(outputs, -2, axis=1)[:, -2:].T
    return np.where(first - second > _LEAD, outputs.argmax(axis=1), -1)


def _coarse_to_fine(
    box: _Box, posteriors: Posteriors
) -> tuple[Float[np.ndarray, "judged classes"], Int[np.ndarray, "height width"]]:
    """The probabilities of some pixels, and which of those speaks for each pixel.

    A pixel is spared if the corners of its cell are sure of one class, and it looks like them.
    """
    numbers = np.arange(box.shape[0] * box.shape[1]).reshape(box.shape)
    nearest_judged, found, sure = (
        np.zeros(box.shape, np.intp),
        list[np.ndarray](),
        np.zeros(0, np.intp),
    )
    for stride in _STRIDES:
        own, colours = nearest_judged[::stride, ::stride], box.responses[::stride, ::stride, -3:]
        unsure = np.ones(own.shape, bool)
        if found:
            rows, columns = (np.arange(side) // 2 for side in own.shape)
            corners = np.pad(sure[own[::2, ::2]], (0, 1), constant_values=-1)
            first, *others = (
                corners[a:, b:][: rows[-1] + 1, : columns[-1] + 1] for a, b in _CORNERS
            )
            is_one = (first >= 0) & np.all(np.equal(others, first), axis=0)
            change = np.abs(colours - colours[::2, ::2][rows][:, columns]).max(axis=-1)
            unsure = ~is_one[rows][:, columns] | (change > _STANDS_OUT)
            unsure[::2, ::2], own[:] = False, own[::2, ::2][rows][:, columns]
        own[unsure] = len(sure) + np.arange(unsure.sum())
        for features in box.blocks(numbers[::stride, ::stride][unsure]):
            found.append(pixel_posteriors(posteriors, features))
            sure = np.append(sure, _sure_labels(found[-1]))
    return np.concatenate(found), nearest_judged


def paint_pixels(
    describer: PixelDescriber,
    image: ImageFile,
    posteriors: Posteriors,
    size: tuple[int, ...] | None = None,
    scale: float | None = None,
) -> Painting:
    """The mask at the image's own size, or at a smaller `size`, which is quicker.

    With the `scale` that calibrates them, the probabilities are kept too.
    """
    size, pixels = size or image.size, describer.planes(image)
    shape = np.minimum(size, pixels.shape[:2])
    labels, kept, step = np.empty(shape, np.int16), [], max(1, shape.prod() // _KEPT)
    planes = None
    for top, left in itertools.product(*(range(0, side, _CROP) for side in shape)):
        crop = labels[top : top + _CROP, left : left + _CROP]
        box = _Box(describer, image, tuple(shape), (top, left), crop.shape)
        probabilities, nearest_judged = _coarse_to_fine(box, posteriors)
        crop[:] = likeliest(probabilities)[nearest_judged]
        kept.append(probabilities[nearest_judged.ravel()[::step]])
        if scale is not None:
            shares = np.round(255 * calibrated(probabilities, scale)).astype(np.uint8)
            planes = np.empty((*shape, shares.shape[1]), np.uint8) if planes is None else planes
            planes[top : top + _CROP, left : left + _CROP] = shares[nearest_judged]
    return Painting(rescale_labels(labels, size), presence(np.concatenate(kept)), planes)
