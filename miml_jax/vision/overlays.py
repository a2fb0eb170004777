"""Draws masks and marks on images, for people to look at."""

import numpy as np
from jaxtyping import Real, UInt8
from PIL import Image, ImageDraw

from miml_jax.io.images import LabelMap, RGBImage, resize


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
