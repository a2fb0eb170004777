"""LabelMe's files. Lines and points are drawn as wide as its own converter draws them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool

from miml_jax.io.shapes import Drawing, Shape, Size, box, ellipse, embedded_mask, line, polygon

Json = Mapping[str, Any]
_KINDS = ("polygon", "rectangle", "oriented_rectangle", "circle", "mask")
_THIN, _WIDTH = ("line", "linestrip", "point", "points"), 10


def _pixels(shape: Json, kind: str, size: Size) -> Bool[np.ndarray, "height width"]:
    points = np.array(shape["points"], float).reshape(-1, 2)
    if kind == "mask":
        page, patch = np.zeros(size, bool), embedded_mask(shape["mask"], size)
        rows, columns = (np.argwhere(patch) + points[0, ::-1].astype(int)).T
        inside = (rows >= 0) & (rows < size[0]) & (columns >= 0) & (columns < size[1])
        page[rows[inside], columns[inside]] = True
        return page
    if kind in _THIN:
        return line(points, size, _WIDTH, joined=kind.startswith("line"))
    if kind == "rectangle":
        points = box(*points.min(axis=0), *points.max(axis=0))
    elif kind == "circle":
        radius = np.hypot(*(points[1] - points[0]))
        points = points[0] + ellipse(radius, radius)
    return polygon(points, size)


def read_labelme(export: Json, source: str, name: str) -> tuple[list[Drawing], list[str]]:
    """The drawing of the image `name`, and the names of its flags, which are tags."""
    shapes = []
    for shape in export["shapes"]:
        if (kind := shape.get("shape_type") or "polygon") in (*_KINDS, *_THIN):
            shapes.append(
                Shape(shape["label"], partial(_pixels, shape, kind), group=shape.get("group_id"))
            )
        else:
            shapes.append(Shape(shape["label"], None, f"shapes of the type {kind!r}"))
    height, width = export.get("imageHeight"), export.get("imageWidth")
    size, flags = (int(height), int(width)) if height and width else None, export.get("flags") or {}
    tags = tuple(flag for flag, is_set in flags.items() if is_set) if flags else None
    return [Drawing(source, (name, export.get("imagePath") or name), size, shapes, tags)], [*flags]
