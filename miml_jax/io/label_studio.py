"""Label Studio's results: brushes, bit masks, polygons, vectors, boxes, ellipses and points."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
from jaxtyping import Bool, Shaped

from miml_jax.errors import InputError
from miml_jax.io.images import LabelMap, resize_labels
from miml_jax.io.names import Names
from miml_jax.io.shapes import (
    Drawing,
    Shape,
    Size,
    box,
    draw,
    ellipse,
    embedded_mask,
    expecting,
    line,
    polygon,
)

Json = Mapping[str, Any]
_LENGTH_BITS = (3, 4, 8, 16)  # the widths that a run's length may be written in
_MEASURES = {"x", "y", "width", "height", "radiusX", "radiusY", "rotation"}
_AREAS = {"rle", "imageDataURL", "points", "vertices", "radiusX", "height"}
_ORIGINS = {"prediction": 0, "prediction-changed": 1}  # what a person drew lies over both
_LARGEST_TASK = 1_000_000  # pixels: a task may show a small image enlarged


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
        if own[0] * own[1] > max(size[0] * size[1], _LARGEST_TASK):
            raise ValueError(f"a brush mask of {own[1]} x {own[0]} is larger than its image")
        return resize_labels(decode_brush(value["rle"], own), size)
    if "imageDataURL" in value:
        return resize_labels(embedded_mask(value["imageDataURL"], size), size)
    scale = np.array(size[::-1]) / 100  # coordinates are percentages
    if "vertices" in value:
        points = np.array([(one["x"], one["y"]) for one in value["vertices"]], float) * scale
        return polygon(points, size) if value.get("closed") else line(points, size, 1)
    if not value.keys() & _AREAS:
        point = np.array([(value["x"], value["y"])] * 2, float) * scale
        return polygon(np.minimum(np.floor(point), np.subtract(size[::-1], 1)), size)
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
    """The labelled things among an annotation's results, with untouched guesses at the back."""
    shapes = []
    for result in sorted(results, key=lambda one: _ORIGINS.get(one.get("origin", ""), 2)):
        value = result.get("value") or {}
        if not (
            labels := [names for key, names in value.items() if key.endswith("labels") and names]
        ):
            continue
        is_point = not value.keys() & _AREAS and {"x", "y"} <= value.keys()
        if any(one.get("isBezier") for one in value.get("vertices", ())):
            shapes.append(Shape(labels[0][0], None, "curved vectors"))
        elif value.keys() & _AREAS or is_point:
            shapes.append(Shape(labels[0][0], partial(_pixels, result), is_point=is_point))
        else:
            shapes.append(Shape(labels[0][0], None, f"results of the type {result.get('type')!r}"))
    return shapes


def choices(annotation: Json) -> list[str]:
    values = [result.get("value") or {} for result in annotation.get("result") or ()]
    return [choice for value in values for choice in value.get("choices", ())]


def results_to_labels(
    results: Iterable[Json], size: Size, classes: Sequence[str], where: str
) -> LabelMap:
    """An annotation's `result` list as a label map; see `shapes.draw`."""
    with expecting(where, "a Label Studio annotation"):
        return draw(Drawing(where, (), size, result_shapes(results)), size, Names(classes, "class"))


def without_upload_prefix(name: str) -> tuple[str, ...]:
    """The name, and then what it was before an upload put eight hex digits in front of it."""
    return tuple(dict.fromkeys((name, re.sub(r"(^|[/\\])[0-9a-f]{8}-(?=[^/\\]+$)", r"\1", name))))


def file_names(address: str) -> tuple[str, ...]:
    """What the file at one of Label Studio's addresses may be called."""
    return without_upload_prefix(unquote(address.partition("?d=")[2] or address.partition("?")[0]))


def image_names(task: Json, where: str) -> tuple[str, ...]:
    """What a task's image may be called."""
    data = task.get("data") or {}
    results = [result for one in task["annotations"] for result in one.get("result") or ()]
    shown = {result.get("to_name") for result in results if result.get("original_width")} - {None}
    if len(shown) > 1 or any(result.get("item_index") is not None for result in results):
        raise InputError(f"{where} has several images. Only tasks of one image can be read.")
    texts = data.get("image"), task.get("file_upload"), *data.values()
    own = (text for text in texts if isinstance(text, str) and not text.startswith("data:"))
    return tuple(dict.fromkeys(name for text in own for name in file_names(text))) or (where,)


def uploaded_name(name: str) -> str:
    """A file's name as an upload leaves it: `my cow (2).jpg` becomes `my_cow_2.jpg`."""
    return re.sub(r"[^-\w.]", "", name.rpartition("/")[2].strip().replace(" ", "_"))


def read_drawings(tasks: Sequence[Json], source: str) -> list[Drawing]:
    """Each task's ground truth, or else its latest annotation. Cancelled ones say nothing."""
    drawings = []
    for number, task in enumerate(tasks, 1):
        done = [
            annotation
            for annotation in task["annotations"]
            if not annotation.get("was_cancelled")
            and (result_shapes(annotation["result"]) or choices(annotation))
        ]
        if done:
            ranks = [(bool(a.get("ground_truth")), a.get("updated_at") or "") for a in done]
            chosen = done[max(range(len(done)), key=lambda i: (ranks[i], i))]
            results, where = chosen["result"], f"{source}, task {task.get('id', number)}"
            sizes = [
                (int(result["original_height"]), int(result["original_width"]))
                for result in results
                if result.get("original_height")
            ]
            size, shapes = sizes[0] if sizes else None, result_shapes(results)
            tags = None if shapes else tuple(choices(chosen))
            drawings.append(Drawing(source, image_names(task, where), size, shapes, tags))
    return drawings
