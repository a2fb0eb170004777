"""Label Studio's results: brush run-length codes, polygons, rectangles and ellipses."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
from jaxtyping import Bool, Shaped

from miml_jax.io.images import LabelMap, resize_labels
from miml_jax.io.names import Names
from miml_jax.io.shapes import Drawing, Shape, Size, box, draw, ellipse, expecting, polygon

Json = Mapping[str, Any]
_LENGTH_BITS = (3, 4, 8, 16)  # the widths that a run's length may be written in
_MEASURES = {"x", "y", "width", "height", "radiusX", "radiusY", "rotation"}


def encode_brush(mask: Shaped[np.ndarray, "height width"]) -> list[int]:
    """The `rle` of a mask: four channels, each 255 where the mask is set."""
    flat = np.asarray(mask).ravel() != 0
    edges = [0, *(np.flatnonzero(flat[1:] != flat[:-1]) + 1).tolist(), len(flat)]
    bits = [f"{4 * len(flat):032b}{7:05b}", *(f"{width - 1:04b}" for width in _LENGTH_BITS)]
    for start, stop in itertools.pairwise(edges):
        for left in range(4 * (stop - start), 0, -(2**16)):
            extra = min(left, 2**16) - 1
            choice = next(i for i, width in enumerate(_LENGTH_BITS) if extra < 2**width)
            bits.append(
                f"1{choice:02b}{extra:0{_LENGTH_BITS[choice]}b}{255 * int(flat[start]):08b}"
            )
    return np.packbits(np.frombuffer("".join(bits).encode(), np.uint8) - ord("0")).tolist()


def decode_brush(rle: Sequence[int], size: Size) -> Bool[np.ndarray, "height width"]:
    """The boolean mask of an `rle`. Raises ValueError if it is not one of this size."""
    bits = (np.unpackbits(np.array(rle, np.uint8)) + ord("0")).tobytes()
    position = 0

    def read(width: int) -> int:
        nonlocal position
        position += width
        if position > len(bits):
            raise ValueError("a brush mask is cut short")
        return int(bits[position - width : position], 2)

    total, word, widths = read(32), read(5) + 1, [read(4) + 1 for _ in range(4)]
    if total != 4 * size[0] * size[1]:
        raise ValueError(f"a brush mask has {total // 4} pixels, not {size[1]} x {size[0]}")
    values, lengths, done = [], [], 0
    while done < total:
        repeats, length = read(1), read(widths[read(2)]) + 1
        values += [read(word) for _ in range(1 if repeats else length)]
        lengths += [length] if repeats else [1] * length
        done += length
    alpha = np.repeat(np.array(values, np.uint8), lengths)[3:total:4].reshape(size)
    return alpha > alpha.max() // 2  # strokes have soft edges, and are not always opaque


def _pixels(result: Json, size: Size) -> Bool[np.ndarray, "height width"]:
    value = result["value"]
    if "rle" in value:
        own = int(result["original_height"]), int(result["original_width"])
        return resize_labels(decode_brush(value["rle"], own), size)
    scale = np.array(size[::-1]) / 100  # coordinates are percentages
    if "points" in value:
        return polygon(np.array(value["points"], float) * scale, size)
    value = {key: float(value[key]) for key in value.keys() & _MEASURES}
    if "radiusX" in value:
        outline = ellipse(value["radiusX"], value["radiusY"])
    else:
        outline = box(0, 0, value["width"], value["height"])
    angle = np.radians(value.get("rotation", 0))
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    return polygon((outline * scale) @ turn + scale * (value["x"], value["y"]), size)


def result_shapes(results: Iterable[Json]) -> list[Shape]:
    """The labelled areas among an annotation's results. Choices and key points are not areas."""
    shapes = []
    for result in results:
        value = result.get("value") or {}
        labels = [names for key, names in value.items() if key.endswith("labels") and names]
        if labels and value.keys() & {"rle", "points", "radiusX", "height"}:
            shapes.append(Shape(labels[0][0], partial(_pixels, result)))
    return shapes


def results_to_labels(
    results: Iterable[Json], size: Size, classes: Sequence[str], where: str
) -> LabelMap:
    """An annotation's `result` list as a label map; see `shapes.draw`."""
    with expecting(where, "a Label Studio annotation"):
        return draw(result_shapes(results), size, Names(classes, "class"), where)


def image_names(task: Json) -> tuple[str, ...]:
    """What a task's image may be called, without the address and the prefix that uploads get."""
    data = task.get("data") or {}
    names = []
    for text in (data.get("image"), task.get("file_upload"), *data.values()):
        if isinstance(text, str):
            name = unquote(text.partition("?d=")[2] or text.partition("?")[0])
            names += [name, re.sub(r"(^|/)[0-9a-f]{8}-(?=[^/]+$)", r"\1", name)]
    return tuple(dict.fromkeys(names))


def uploaded_name(name: str) -> str:
    """A file's name as an upload leaves it: `my cow (2).jpg` becomes `my_cow_2.jpg`."""
    return re.sub(r"[^-\w.]", "", name.rpartition("/")[2].strip().replace(" ", "_"))


def read_drawings(tasks: Sequence[Json], source: str) -> list[Drawing]:
    """Each task's ground truth, or else its latest annotation. Cancelled ones say nothing."""
    drawings = []
    for task in tasks:
        done = [
            annotation
            for annotation in task["annotations"]
            if not annotation.get("was_cancelled") and result_shapes(annotation["result"])
        ]
        if done:
            ranks = [(bool(a.get("ground_truth")), a.get("updated_at") or "") for a in done]
            results = done[max(range(len(done)), key=lambda i: (ranks[i], i))]["result"]
            sizes = [
                (int(result["original_height"]), int(result["original_width"]))
                for result in results
                if result.get("original_height")
            ]
            size = sizes[0] if sizes else None
            drawings.append(Drawing(source, image_names(task), size, result_shapes(results)))
    return drawings
