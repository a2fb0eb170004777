"""The pixels of an answer, as a 16-bit PNG of classes and the codes of `bags`.

A click or a stroke keeps only the box around it. The PNG's text `box` then gives the box's top and
left, and the image's height and width. Objects' numbers are a second PNG, in the chunk `obJs`.
"""

import io
from typing import NamedTuple

import numpy as np
from jaxtyping import Int
from PIL import Image, PngImagePlugin

from miml_jax.bags import NO_CLASS
from miml_jax.io.images import LabelMap

_OBJECTS = b"obJs"


class Drawing(NamedTuple):
    labels: LabelMap  # int16
    top: int
    left: int
    size: tuple[int, int]  # of the whole image that it was drawn on
    objects: LabelMap | None = None  # in the same box, numbered from 1

    def corner(self) -> Int[np.ndarray, "2"]:
        return np.array([self.top, self.left])

    def box(self) -> tuple[slice, ...]:
        return tuple(map(slice, self[1:3], self.corner() + self.labels.shape))


def _png(values: LabelMap, texts: PngImagePlugin.PngInfo | None = None) -> bytes:
    image, file = Image.fromarray(values.astype(np.uint16)), io.BytesIO()
    image.save(file, "PNG", compress_level=3, pnginfo=texts)
    return file.getvalue()


def pack_drawing(drawing: Drawing) -> bytes:
    texts = PngImagePlugin.PngInfo()
    if drawing.labels.shape != drawing.size:
        texts.add_text("box", " ".join(map(str, (drawing.top, drawing.left, *drawing.size))))
    if drawing.objects is not None:
        texts.add(_OBJECTS, _png(drawing.objects))
    return _png(drawing.labels - NO_CLASS, texts)


def unpack_drawing(pixels: bytes) -> Drawing:
    image = Image.open(io.BytesIO(pixels), formats=["PNG"])
    box = image.info.get("box", f"0 0 {image.height} {image.width}")
    chunks = (data for name, data, *_ in image.private_chunks if name == _OBJECTS)  # type: ignore[attr-defined]
    objects = [np.asarray(Image.open(io.BytesIO(x), formats=["PNG"]), np.int32) for x in chunks]
    top, left, height, width = map(int, box.split())
    return Drawing(
        np.asarray(image).astype(np.int16) + NO_CLASS, top, left, (height, width), *objects
    )


def pack_labels(labels: LabelMap, objects: LabelMap | None = None) -> bytes:
    """A label map of a whole image."""
    return pack_drawing(Drawing(labels, 0, 0, (labels.shape[0], labels.shape[1]), objects))


def unpack_labels(pixels: bytes) -> LabelMap:
    return unpack_drawing(pixels).labels
