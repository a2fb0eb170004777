"""From a model of pixels to an image's mask, in bounded memory."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from miml_jax.bags import NO_CLASS
from miml_jax.io.images import LabelMap, rescale_labels
from miml_jax.pixels import presence
from miml_jax.quality import calibrated
from miml_jax.vision import filters
from miml_jax.vision.paint import Posteriors, Probabilities
from miml_jax.vision.pixel_describer import ImageFile, PixelDescriber

_CROP = 512  # the side of the crops that are filtered
_ROWS = 4096  # the model always gets this many pixels, so it compiles once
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
    blocks = (features[start : start + _ROWS] for start in range(0, len(features), _ROWS))
    padded = (
        rows if len(rows) == _ROWS else np.resize(rows, (_ROWS, rows.shape[1])) for rows in blocks
    )
    return np.concatenate([posteriors(rows) for rows in padded])[: len(features)]


def likeliest(posteriors: Float[np.ndarray, "*pixel classes"]) -> Int[np.ndarray, "*pixel"]:
    """`bags.labels` on the host, where the number of pixels varies."""
    none = 1 - posteriors.sum(axis=-1) > posteriors.max(axis=-1)
    return np.where(none, NO_CLASS, posteriors.argmax(axis=-1)).astype(np.int16)


def _feature_rows(
    describer: PixelDescriber, image: ImageFile, grid: Size, corner: Size, shape: Size
) -> Iterator[Float[np.ndarray, "pixel feature"]]:
    pixels = describer.planes(image)
    centres = (np.indices(shape).reshape(2, -1).T + np.add(corner, 0.5)) / grid
    responses = filters.responses_at(pixels, *(centres * pixels.shape[:2]).astype(int).T)
    for start in range(0, len(centres), _ROWS):
        rows = slice(start, start + _ROWS)
        yield describer.features(image, centres[rows] * image.size - 0.5, responses[rows])


def grid_features(
    describer: PixelDescriber, image: ImageFile, grid: Size, corner: Size, shape: Size
) -> Float[np.ndarray, "pixel feature"]:
    """Row by row, for a box with this `corner` and `shape` in the image at the size `grid`."""
    return np.concatenate(list(_feature_rows(describer, image, grid, corner, shape)))


def paint_pixels(
    describer: PixelDescriber,
    image: ImageFile,
    posteriors: Posteriors,
    size: tuple[int, ...] | None = None,
    scale: float | None = None,
) -> Painting:
    """The mask at the image's own size, or at a smaller `size`, which is quicker.

    A pixel's class depends on its features alone, so crops leave no seams. With the `scale` that
    calibrates them, the probabilities are kept too.
    """
    size, pixels = size or image.size, describer.planes(image)
    shape = np.minimum(size, pixels.shape[:2])
    labels, kept, step = np.empty(shape, np.int16), [], max(1, shape.prod() // _KEPT)
    planes = None
    for top, left in itertools.product(*(range(0, side, _CROP) for side in shape)):
        crop = labels[top : top + _CROP, left : left + _CROP]
        found, shares = [], []
        for features in _feature_rows(describer, image, tuple(shape), (top, left), crop.shape):
            probabilities = pixel_posteriors(posteriors, features)
            found.append(likeliest(probabilities))
            kept.append(probabilities[::step].copy())
            if scale is not None:
                shares.append(np.round(255 * calibrated(probabilities, scale)).astype(np.uint8))
        crop[:] = np.concatenate(found).reshape(crop.shape)
        if shares:
            planes = np.empty((*shape, shares[0].shape[1]), np.uint8) if planes is None else planes
            own = planes[top : top + _CROP, left : left + _CROP]
            own[:] = np.concatenate(shares).reshape(own.shape)
    return Painting(rescale_labels(labels, size), presence(np.concatenate(kept)), planes)
