"""Masks from the JSON that annotation tools export: COCO, LabelMe and Label Studio."""

import base64
import io
import logging
import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Bool
from PIL import Image
from pycocotools import mask as coco_mask

from miml_jax.errors import InputError
from miml_jax.io import label_studio
from miml_jax.io.classes import MAX_CLASSES, VOID_NAMES, Classes, named_classes
from miml_jax.io.files import read_json
from miml_jax.io.images import LabelMap, find_files
from miml_jax.io.label_studio import Json
from miml_jax.io.masks import Mask
from miml_jax.io.names import Names, fold
from miml_jax.io.shapes import (
    Drawing,
    Shape,
    Size,
    box,
    draw,
    ellipse,
    expecting,
    is_background,
    polygon,
)

_WHAT = "a COCO, LabelMe or Label Studio (JSON, not JSON-MIN) export"


def _coco_pixels(
    segmentation: Json | list[list[float]], size: Size
) -> Bool[np.ndarray, "height width"]:
    if isinstance(segmentation, list):
        # pycocotools would take an outline of two points for a box.
        outlines = [outline for outline in segmentation if len(outline) >= 6]
        if not outlines:
            return np.zeros(size, bool)
        code = coco_mask.merge(coco_mask.frPyObjects(outlines, *size))
    elif tuple(segmentation["size"]) != size:
        raise ValueError(f"a mask has the size {segmentation['size']}, and its image {list(size)}")
    elif isinstance(counts := segmentation["counts"], list):
        return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(size, order="F")
    else:
        code = segmentation
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # its own, of NumPy
        return coco_mask.decode(code) > 0


def _coco(export: Json, source: str) -> list[Drawing]:
    labels = {category["id"]: category["name"] for category in export["categories"]}
    shapes = defaultdict(list)
    # Large things go behind, so that a cup on a table stays a cup.
    for entry in sorted(export["annotations"], key=lambda entry: -float(entry.get("area") or 0)):
        if entry.get("segmentation"):
            pixels = partial(_coco_pixels, entry["segmentation"])
            shapes[entry["image_id"]].append(Shape(labels[entry["category_id"]], pixels))
    if export["annotations"] and not shapes:
        raise InputError(f"{source} has boxes but no segmentations.")
    return [
        Drawing(source, (i["file_name"],), (int(i["height"]), int(i["width"])), shapes[i["id"]])
        for i in export["images"]
    ]


def _labelme_pixels(shape: Json, size: Size) -> Bool[np.ndarray, "height width"]:
    points, kind = np.array(shape["points"], float), shape.get("shape_type") or "polygon"
    if kind == "mask":
        page = Image.new("L", size[::-1])
        patch = Image.open(io.BytesIO(base64.b64decode(shape["mask"])), formats=["PNG"])
        page.paste(patch.convert("L"), (int(points[0, 0]), int(points[0, 1])))
        return np.asarray(page) > 0
    if kind == "rectangle":
        points = box(*points.min(axis=0), *points.max(axis=0))
    elif kind == "circle":
        radius = np.hypot(*(points[1] - points[0]))
        points = points[0] + ellipse(radius, radius)
    return polygon(points, size)


def _labelme(export: Json, source: str, name: str) -> Drawing:
    shapes = [
        Shape(shape["label"], partial(_labelme_pixels, shape))
        for shape in export["shapes"]
        if shape.get("shape_type") not in ("point", "points", "line", "linestrip")
    ]
    height, width = export.get("imageHeight"), export.get("imageWidth")
    size = (int(height), int(width)) if height and width else None
    return Drawing(source, (name, export.get("imagePath") or name), size, shapes)


def _drawings(path: Path, name: str, strict: bool) -> tuple[list[Drawing], list[str]]:
    """A file's drawings, and its classes in order if it lists them."""
    export, source = read_json(path), str(path)
    with expecting(source, _WHAT):
        if isinstance(export, dict) and "shapes" in export:
            return [_labelme(export, source, name[: -len(".json")])], []
        if isinstance(export, dict) and "categories" in export:
            listed = sorted(export["categories"], key=lambda category: category["id"])
            return _coco(export, source), [category["name"] for category in listed]
        tasks = export if isinstance(export, list) else [export]
        if strict or all(isinstance(task, dict) and "annotations" in task for task in tasks):
            return label_studio.read_drawings(tasks, source), []
    return [], []


def export_files(path: Path) -> list[str]:
    """The JSON files in a folder."""
    return [name for name in find_files(path) if name.lower().endswith(".json")]


def _own_classes(listed: list[str], drawings: list[Drawing], path: Path) -> Classes:
    used = sorted({shape.label for drawing in drawings for shape in drawing.shapes}, key=fold)
    spellings: dict[str, str] = {}
    for label in listed + used:
        spellings.setdefault(fold(label), " ".join(label.split()))
    names = [name for key, name in spellings.items() if key not in VOID_NAMES]
    if "" in names:
        raise InputError(f"{path} has a class without a name.")
    if not any(map(is_background, names)):  # or a model would see the outlined things everywhere
        names.append("background")
    if len(names) > MAX_CLASSES:
        raise InputError(f"{path} has {len(names)} classes; the limit is {MAX_CLASSES}.")
    return named_classes(names)


def export_masks(
    path: Path, names: Sequence[str], classes: Classes | None
) -> tuple[Classes, dict[str, Mask]]:
    """The masks in a JSON file or a folder of them. Without `classes`, they are the files' own."""
    files = (
        {path / name: name for name in export_files(path)} if path.is_dir() else {path: path.name}
    )
    drawings, listed = list[Drawing](), list[str]()
    for file, name in files.items():
        found, labels = _drawings(file, name, strict=file == path)
        drawings += found
        listed += labels
    spellings = Names(names), Names([label_studio.uploaded_name(name) for name in names])
    paired, strays = dict[str, Drawing](), []
    with expecting(str(path), _WHAT):
        classes = classes or _own_classes(listed, drawings, path)
        class_names = Names(classes.names, "class")
        for drawing in drawings:
            fits = ((s, text) for s in spellings for text in drawing.names if s.matches(text))
            if fit := next(fits, None):
                images, text = fit
                paired[names[images.find(text, drawing.source)]] = drawing
                for label in {s.label for s in drawing.shapes if fold(s.label) not in VOID_NAMES}:
                    class_names.find(label, drawing.source)
            else:
                strays.append(drawing.names[0])
    if strays:
        logging.getLogger(__name__).warning(
            "%s describes %d images that are not there, such as %s.", path, len(strays), strays[0]
        )

    def mask(drawing: Drawing) -> Mask:
        def read(size: Size) -> tuple[LabelMap, set[str]]:
            with expecting(drawing.source, _WHAT):
                return draw(drawing.shapes, size, class_names, drawing.source), set()

        return Mask(drawing.source, lambda: drawing.size, read)

    return classes, {name: mask(drawing) for name, drawing in paired.items()}
