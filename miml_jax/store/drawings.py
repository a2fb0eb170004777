"""The pixels of an answer, as a 16-bit PNG of classes and the codes of `bags`.

A click or a stroke keeps only the box around it. The PNG's text `box` then gives the box's top and
left, and the image's height and width.
"""

import io
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from PIL import Image, PngImagePlugin

from miml_jax.bags import NO_CLASS
from miml_jax.io.images import LabelMap


class Drawing(NamedTuple):
    labels: LabelMap  # int16
    top: int
    left: int
    size: tuple[int, int]  # of the whole image that it was drawn on

    def corner(self) -> Int[np.ndarray, "2"]:
        return np.array([self.top, self.left])


def pack_drawing(drawing: Drawing) -> bytes:
    file, texts = io.BytesIO(), PngImagePlugin.PngInfo()
    if drawing.labels.shape != drawing.size:
        texts.add_text("box", " ".join(map(str, (drawing.top, drawing.left, *drawing.size))))
    codes = Image.fromarray((drawing.labels - NO_CLASS).astype(np.uint16))
    codes.save(file, "PNG", compress_level=3, pnginfo=texts)
    return file.getvalue()


def unpack_drawing(pixels: bytes) -> Drawing:
    image = Image.open(io.BytesIO(pixels), formats=["PNG"])
    box = image.info.get("box", f"0 0 {image.height} {image.width}")
    top, left, height, width = map(int, box.split())
    return Drawing(np.asarray(image).astype(np.int16) + NO_CLASS, top, left, (height, width))


def pack_labels(labels: LabelMap) -> bytes:
    """A label map of a whole image."""
    return pack_drawing(Drawing(labels, 0, 0, (labels.shape[0], labels.shape[1])))


def unpack_labels(pixels: bytes) -> LabelMap:
    return unpack_drawing(pixels).labels
