"""YOLO's labels: a text file an image, with a class index and shares of the image on each line."""

from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Float

from miml_jax.errors import InputError
from miml_jax.io.classes import Classes
from miml_jax.io.coco import inside_outlines
from miml_jax.io.files import read_text
from miml_jax.io.shapes import BOX, Drawing, Shape, Size, box, polygon


def _pixels(shares: Float[np.ndarray, "corner 2"], size: Size) -> Bool[np.ndarray, "height width"]:
    """As Ultralytics fills it, unless its corners are the pixels' own, and so mean their edges."""
    points = shares * size[::-1]
    if np.abs(points - points.round()).max() < 0.02:
        return inside_outlines([points.round()], size)
    return polygon(np.floor(points), size)


def read_yolo(path: Path, name: str, classes: Classes) -> Drawing:
    labels, shapes = dict(zip(classes.indices, classes.names, strict=True)), []
    for number, row in enumerate(map(str.split, read_text(path).splitlines()), 1):
        if not row:
            continue
        try:
            index, shares = float(row[0]), np.array(row[1:], float).reshape(-1, 2)
            if len(shares) < 2 or not (np.abs(shares - 0.5) < 0.6).all():
                raise ValueError
        except ValueError:
            raise InputError(
                f"{path}, line {number}: expected a class index, then pairs of x and y from 0 to 1."
            ) from None
        if index not in range(max(labels) + 1):
            raise InputError(f"{path}, line {number}: --classes has no index {row[0]}.")
        label = labels.get(int(index), "void")
        if len(shares) == 2:
            corners = box(*shares[0] - shares[1] / 2, *shares[0] + shares[1] / 2)
            shapes.append(Shape(label, partial(_pixels, corners), BOX))
        else:
            shapes.append(Shape(label, partial(_pixels, shares)))
    return Drawing(str(path), (name,), None, shapes, by_size=True)
