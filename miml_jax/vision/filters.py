"""Local filters: what tells a pixel from its neighbours, where a backbone sees one patch."""

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage
from skimage.color import rgb2lab

from miml_jax.io.bands import Planes
from miml_jax.io.images import LabImage, Plane, RGBImage

SIGMAS = (0.8, 1.6, 3.2, 6.4)
COUNT = 1 + 6 * len(SIGMAS)
# A filter sees three sigmas, and two pixels more through its second differences.
RADIUS = round(3 * SIGMAS[-1]) + 2
_BLOCK = 512  # the side of the crops that are filtered
# The rough size of each response in an image.
TYPICAL = np.array([50, *[50, 2, 1, 1, 10, 10] * len(SIGMAS)], np.float32)


def to_lab(image: RGBImage) -> LabImage:
    return rgb2lab(image / np.float32(255))


def _slope(plane: Plane, axis: int) -> Plane:
    return ndimage.correlate1d(plane, [-0.5, 0.0, 0.5], axis, mode="nearest")


def responses(lab: LabImage) -> Float[np.ndarray, "height width filter"]:
    """`COUNT` float32 values a pixel: the lightness, and six responses at each of the `SIGMAS`.

    They are its Gaussian, the size of its gradient, the two eigenvalues of its Hessian, and the
    Gaussians of the two colour axes. Derivatives are in units of sigma.
    """
    channels = np.ascontiguousarray(np.moveaxis(lab, -1, 0))
    planes = [channels[0]]
    for sigma in SIGMAS:
        light, *colours = ndimage.gaussian_filter(channels, (0, sigma, sigma), truncate=3)
        down, across = _slope(light, 0), _slope(light, 1)
        yy, xy, xx = _slope(down, 0), _slope(down, 1), _slope(across, 1)
        mean, half_gap = (yy + xx) / 2, np.sqrt((yy - xx) ** 2 / 4 + xy**2)
        curvatures = sigma**2 * (mean + half_gap), sigma**2 * (mean - half_gap)
        planes += [light, sigma * np.sqrt(down**2 + across**2), *curvatures, *colours]
    return np.moveaxis(np.stack(planes), 0, -1)


def _of_bands(bands: Float[np.ndarray, "height width band"]) -> Float[np.ndarray, "height width _"]:
    """Each further band, and its Gaussians."""
    return np.dstack([ndimage.gaussian_filter(bands, (s, s, 0), truncate=3) for s in (0, *SIGMAS)])


def _around(
    image: Planes, rows: Int[np.ndarray, "_"], columns: Int[np.ndarray, "_"]
) -> tuple[Float[np.ndarray, "filter+3 height width"], int, int]:
    """All the responses in a crop that reaches these rows and columns, and its top and left."""
    top, left = max(rows.min() - RADIUS, 0), max(columns.min() - RADIUS, 0)
    crop = image[top : rows.max() + RADIUS + 1, left : columns.max() + RADIUS + 1]
    lab = to_lab(crop[..., :3])
    parts = responses(lab), _of_bands(crop[..., 3:].astype(np.float32)), lab
    return np.concatenate([np.moveaxis(part, -1, 0) for part in parts], dtype=np.float32), top, left


def responses_on(
    image: Planes, rows: Int[np.ndarray, "row"], columns: Int[np.ndarray, "column"]
) -> Float[np.ndarray, "row column filter+3"]:
    """`responses_at` every crossing of these rising rows and columns."""

    def runs(places: Int[np.ndarray, "place"]) -> list[Int[np.ndarray, "_"]]:
        return np.split(places, 1 + np.flatnonzero(np.diff((places - places[0]) // _BLOCK)))

    def block(y: Int[np.ndarray, "row"], x: Int[np.ndarray, "column"]) -> Float[np.ndarray, "..."]:
        planes, top, left = _around(image, y, x)
        return planes.take(y - top, axis=1).take(x - left, axis=2)

    return np.moveaxis(np.block([[block(y, x) for x in runs(columns)] for y in runs(rows)]), 0, -1)


def responses_at(
    image: Planes, rows: Int[np.ndarray, "pixel"], columns: Int[np.ndarray, "pixel"]
) -> Float[np.ndarray, "pixel filter+3"]:
    """`responses` at these pixels of an image, those of any further bands, and their Lab colours.

    The work is done on crops, so memory is bounded, and a click costs a millisecond.
    """
    found = np.empty((len(rows), COUNT + (1 + len(SIGMAS)) * (image.shape[2] - 3) + 3), np.float32)
    blocks = rows // _BLOCK * image.shape[1] + columns // _BLOCK
    for block in np.unique(blocks):
        inside = np.flatnonzero(blocks == block)
        y, x = rows[inside], columns[inside]
        planes, top, left = _around(image, y, x)
        found[inside] = planes[:, y - top, x - left].T
    return found
