"""Draws masks and marks on images, for people to look at."""

from typing import Any

import numpy as np
from jaxtyping import Real, UInt8
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import maximum_filter
from skimage.measure import regionprops
from skimage.segmentation import find_boundaries

from miml_jax.io.images import LabelMap, RGBImage, resize

_OUTLINES = np.array([(255, 215, 0), (0, 220, 255), (255, 90, 200), (120, 255, 90), (255, 140, 40)])


def overlay(image: RGBImage, labels: LabelMap, colours: UInt8[np.ndarray, "classes 3"]) -> RGBImage:
    """The image tinted by class, with light outlines. Negative labels leave it as it is."""
    image = resize(image, labels.shape)
    tint = np.where(labels[..., None] >= 0, np.asarray(colours)[np.maximum(labels, 0)], image)
    shown = image // 2 + tint // 2
    shown[1:][labels[1:] != labels[:-1]] = 255
    shown[:, 1:][labels[:, 1:] != labels[:, :-1]] = 255
    return shown


def with_cross(image: RGBImage, place: Real[np.ndarray, "2"] | tuple[float, ...]) -> RGBImage:
    """The image with a cross that points at a row and column, and leaves that pixel bare."""
    canvas = Image.fromarray(image)
    pen, centre = ImageDraw.Draw(canvas), np.asarray(place, float)[::-1]
    for colour, width, spare in (("black", 5, 1), ("#ffd74a", 3, 0)):
        for way in np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]):
            pen.line([*centre + (6 - spare) * way, *centre + (20 + spare) * way], colour, width)
    return np.asarray(canvas)


def with_outlines(
    image: RGBImage, numbers: LabelMap, write: bool = False, side: int = 1024
) -> RGBImage:
    """Each object's outline in a colour of its own, and its number if that is to be written.

    A small image is enlarged up to this `side`, so that outlines hide little and numbers fit.
    """
    zoom = max(1, side // max(numbers.shape))
    numbers = numbers.repeat(zoom, axis=0).repeat(zoom, axis=1)
    shown, edges = np.array(resize(image, numbers.shape)), find_boundaries(numbers, mode="inner")
    around = maximum_filter(numbers * edges, 2)
    shown[around > 0] = _OUTLINES[around[around > 0] % len(_OUTLINES)]
    pen, font = ImageDraw.Draw(canvas := Image.fromarray(shown)), ImageFont.load_default(11)
    for one in regionprops(numbers) if write else ():
        style: Any = {"anchor": "mm", "stroke_width": 1, "stroke_fill": "black"}
        pen.text(one.centroid[::-1], str(one.label), "white", font, **style)
    return np.asarray(canvas)
