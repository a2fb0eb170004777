"""CVAT's own export of images, "CVAT for images 1.1"."""

from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from jaxtyping import Bool

from miml_jax.errors import InputError
from miml_jax.io.coco import inside_outlines
from miml_jax.io.shapes import BOX, Drawing, Shape, Size, box, ellipse

Element = ElementTree.Element


def _numbers(shape: Element, *names: str) -> list[float]:
    return [float(shape.attrib[name]) for name in names]


def _mask(shape: Element, size: Size) -> Bool[np.ndarray, "height width"]:
    """Its runs go through its box row by row, from one of pixels that are not in it."""
    top, left, height, width = map(int, _numbers(shape, "top", "left", "height", "width"))
    runs = np.array(shape.attrib["rle"].split(","), int)
    if min(top, left) < 0 or top + height > size[0] + 1 or left + width > size[1] + 1:
        raise ValueError("a mask lies outside its image")
    if runs.sum() != height * width:
        raise ValueError(f"a mask's runs do not add up to its {width} x {height} pixels")
    page = np.zeros(np.add(size, 1), bool)
    page[top:, left:][:height, :width] = np.repeat(np.arange(len(runs)) % 2, runs).reshape(
        -1, width
    )
    return page[:-1, :-1]


def _pixels(shape: Element, size: Size) -> Bool[np.ndarray, "height width"]:
    if shape.tag == "mask":
        return _mask(shape, size)
    if shape.tag == "polygon":
        points = np.array(shape.attrib["points"].replace(";", ",").split(","), float).reshape(-1, 2)
    elif shape.tag == "box":
        points = box(*_numbers(shape, "xtl", "ytl", "xbr", "ybr"))
    else:
        points = ellipse(*_numbers(shape, "rx", "ry")) + _numbers(shape, "cx", "cy")
    angle, centre = np.radians(float(shape.get("rotation", 0))), points.mean(axis=0)
    turn = np.array([(np.cos(angle), np.sin(angle)), (-np.sin(angle), np.cos(angle))])
    return inside_outlines([(points - centre) @ turn + centre if angle else points], size)


def _shape(shape: Element) -> Shape:
    label = shape.attrib["label"]
    if shape.tag not in ("polygon", "mask", "box", "ellipse"):
        return Shape(label, None, f"shapes of the type {shape.tag!r}")
    unread, group = BOX if shape.tag == "box" else "", int(shape.get("group_id", 0)) or None
    return Shape(label, partial(_pixels, shape), unread, group=group)


def read_cvat(path: Path) -> tuple[list[Drawing], list[str]] | None:
    """The drawings, and the classes in order. None if the file is other XML."""
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not XML: {error}.") from error
    if root.tag != "annotations":
        return None
    if root.find("track") is not None:
        raise InputError(f'{path} is CVAT\'s export of a video. Export "CVAT for images 1.1".')
    drawings = []
    for image in root.iterfind("image"):
        layers = sorted(image, key=lambda shape: int(shape.get("z_order", 0)))
        shapes = [_shape(shape) for shape in layers if shape.tag != "tag"]
        tags = tuple(tag.attrib["label"] for tag in image.iterfind("tag")) or None
        size = int(image.attrib["height"]), int(image.attrib["width"])
        names = (image.attrib["name"],)
        drawings.append(Drawing(str(path), names, size, shapes, tags, is_untouched=not layers))
    return drawings, [name.text or "" for name in root.iterfind("meta//labels/label/name")]
