"""COCO's annotations. Every size is checked first, as pycocotools trusts what it is given."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool
from pycocotools import mask as coco_mask

from miml_jax.io.label_studio import without_upload_prefix
from miml_jax.io.shapes import BOX, Drawing, Shape, Size, box, checked_points

Json = Mapping[str, Any]


def _counts(text: str) -> list[int]:
    """A character has five bits and a flag for more. From the fourth, counts are differences."""
    counts, value, shift = list[int](), 0, 0
    for code in (ord(character) - 48 for character in text):
        value, shift = value | (code & 31) << shift, shift + 5
        if not 0 <= code < 64 or shift > 40:
            raise ValueError("a mask's counts are not COCO's")
        if not code & 32:
            value -= (code & 16 != 0) << shift
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts


def inside_outlines(outlines: Sequence[Any], size: Size) -> Bool[np.ndarray, "height width"]:
    """The pixels whose centres lie in any of the outlines `[x, y, x, y, …]`."""
    points = [checked_points(np.reshape(np.array(one, float), (-1, 2)), size) for one in outlines]
    # pycocotools would take an outline of two points for a box.
    if not (flat := [one.ravel().tolist() for one in points if len(one) > 2]):
        return np.zeros(size, bool)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # its own, of NumPy
        return coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(flat, *size))) > 0


def _pixels(segmentation: Json | list[list[float]], size: Size) -> Bool[np.ndarray, "height width"]:
    if isinstance(segmentation, list):
        return inside_outlines(segmentation, size)
    if tuple(segmentation["size"]) != size:
        raise ValueError(f"a mask has the size {segmentation['size']}, and its image {list(size)}")
    counts = segmentation["counts"]
    counts = counts if isinstance(counts, list) else _counts(counts)
    if sum(counts) != size[0] * size[1] or min(counts) < 0:
        raise ValueError(f"a mask's runs do not add up to its {size[1]} x {size[0]} pixels")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(size, order="F")


def _shape(entry: Json, label: str) -> Shape:
    segmentation = entry.get("segmentation")
    if isinstance(segmentation, dict) or any(len(outline) >= 6 for outline in segmentation or ()):
        return Shape(label, partial(_pixels, segmentation))  # type: ignore[arg-type]
    if not entry.get("bbox"):
        return Shape(label, None, "annotations without a shape")
    left, top, width, height = map(float, entry["bbox"])
    return Shape(label, partial(inside_outlines, [box(left, top, left + width, top + height)]), BOX)


def read_coco(export: Json, source: str) -> tuple[list[Drawing], list[str]]:
    """The drawings, and the classes in order. A parent category that nothing uses is no class."""
    labels = {category["id"]: category["name"] for category in export["categories"]}
    shapes, used = defaultdict(list), set()
    for entry in export["annotations"]:
        shapes[entry["image_id"]].append(_shape(entry, labels[entry["category_id"]]))
        used.add(entry["category_id"])
    parents = {
        category.get("supercategory")
        for category in export["categories"]
        if category.get("supercategory") != category["name"]
    }
    drawings = [
        Drawing(
            source,
            without_upload_prefix(image["file_name"]),
            (int(image["height"]), int(image["width"])),
            shapes[image["id"]],
            by_size=True,
            is_untouched=not shapes[image["id"]],
        )
        for image in export["images"]
    ]
    return drawings, [
        labels[own] for own in sorted(labels) if own in used or labels[own] not in parents
    ]
