"""Masks and tags from what annotation tools export: COCO, LabelMe, Label Studio, CVAT and YOLO."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from miml_jax.errors import InputError
from miml_jax.io import label_studio
from miml_jax.io.classes import MAX_CLASSES, VOID_NAMES, Classes, named_classes, with_background
from miml_jax.io.coco import read_coco
from miml_jax.io.cvat import read_cvat
from miml_jax.io.files import read_json
from miml_jax.io.images import LabelMap, find_files
from miml_jax.io.labelme import read_labelme
from miml_jax.io.masks import Labels, Mask
from miml_jax.io.matching import match_images
from miml_jax.io.names import Names, fold
from miml_jax.io.shapes import BOX, Drawing, Size, draw, expecting, number
from miml_jax.io.yolo import read_yolo
from miml_jax.wording import number_of

_WHAT = "a COCO, CVAT, LabelMe or Label Studio (JSON, not JSON-MIN) export"
logger = logging.getLogger(__name__)


def _drawings(path: Path, name: str, strict: bool) -> tuple[list[Drawing], list[str]] | None:
    """A file's drawings, and its classes in order if it lists them. None if it is no export."""
    if name.lower().endswith(".xml"):
        with expecting(str(path), _WHAT):
            return read_cvat(path)
    export, source = read_json(path), str(path)
    with expecting(source, _WHAT):
        if isinstance(export, dict) and "shapes" in export:
            return read_labelme(export, source, name[: -len(".json")])
        if isinstance(export, dict) and "categories" in export:
            return read_coco(export, source)
        tasks = export if isinstance(export, list) else [export]
        if strict or all(isinstance(task, dict) and "annotations" in task for task in tasks):
            return label_studio.read_drawings(tasks, source), []
    return None


def _own_classes(listed: list[str], drawings: list[Drawing], path: Path) -> Classes:
    used = sorted({label for drawing in drawings for label in drawing.labels()}, key=fold)
    spellings: dict[str, str] = {}
    for label in listed + used:
        spellings.setdefault(fold(label), " ".join(label.split()))
    names = [name for key, name in spellings.items() if key not in VOID_NAMES]
    if "" in names:
        raise InputError(f"{path} has a class without a name.")
    if len(names) >= MAX_CLASSES:
        raise InputError(f"{path} has {len(names)} classes; the limit is {MAX_CLASSES}.")
    # Without a background, a model would see the outlined things everywhere.
    has_areas = any(drawing.shapes and not drawing.has_only_points() for drawing in drawings)
    return with_background(named_classes(names)) if has_areas or not names else named_classes(names)


def _merged(first: Drawing, second: Drawing) -> Drawing:
    if None not in (first.size, second.size) and first.size != second.size:
        raise InputError(f"{first.source} and {second.source} give {first.names[0]} two sizes.")
    tags = (
        None if first.tags is second.tags is None else (*(first.tags or ()), *(second.tags or ()))
    )
    both = first._replace(shapes=first.shapes + second.shapes, tags=tags)
    return both._replace(is_untouched=first.is_untouched and second.is_untouched)


def _paired(
    drawings: list[Drawing], path: Path, folder: Path, names: Sequence[str], empty: str
) -> dict[str, Drawing]:
    paired, strays = dict[str, Drawing](), []
    matches = match_images([(one.names, one.source) for one in drawings], folder, names)
    for name, drawing in zip(matches, drawings, strict=True):
        if name is None:
            strays.append(drawing.names[0])
        else:
            paired[name] = _merged(paired[name], drawing) if name in paired else drawing
    if strays:
        logger.warning(
            "%s describes %s not there, such as %.200s.",
            path,
            number_of(len(strays), "image that is", "images that are"),
            strays[0],
        )
    if empty == "unlabelled" and (untouched := [n for n in paired if paired[n].is_untouched]):
        logger.warning(
            "%s no annotation in %s, such as %s. Such images stay unlabelled. If they show "
            "only background, pass --empty background.",
            *(number_of(len(untouched), "image has", "images have"), path, untouched[0]),
        )
        return {name: drawing for name, drawing in paired.items() if not drawing.is_untouched}
    return paired


def _labels(paired: dict[str, Drawing], classes: Classes, path: Path) -> Labels:
    known, found, others = Names(classes.names, "class"), Labels(classes, {}, {}, set()), set[str]()
    shapes = [shape for drawing in paired.values() for shape in drawing.shapes]
    if shapes and all(shape.unread == BOX for shape in shapes):
        raise InputError(f"{path} has boxes but no segmentations.")
    for what, count in Counter(shape.unread for shape in shapes if shape.unread).items():
        logger.warning("%s: %d %s count as tags, and their pixels as void.", path, count, what)

    def mask(drawing: Drawing) -> Mask:
        def read(size: Size) -> tuple[LabelMap, set[str]]:
            with expecting(drawing.source, _WHAT):
                return draw(drawing, size, known), set()

        def objects(size: Size) -> LabelMap:
            with expecting(drawing.source, _WHAT):
                return number(drawing, size)

        return Mask(drawing.source, lambda: drawing.size, read, objects)

    for name, drawing in paired.items():
        if drawing.tags is not None:
            others.update(tag for tag in drawing.tags if not known.matches(tag))
            kept = tuple(filter(known.matches, drawing.tags))
            drawing = drawing._replace(tags=kept if kept or not drawing.tags else None)
            if drawing.tags is None and not drawing.shapes:
                continue
        labels = {label for label in drawing.labels() if fold(label) not in VOID_NAMES}
        present = {known.find(label, drawing.source) for label in labels}
        if drawing.shapes or drawing.tags is None:
            found.masks[name] = mask(drawing)
        if drawing.has_only_points():
            found.pointed.add(name)
        if (
            name in found.pointed
            or name not in found.masks
            or drawing.tags
            or any(shape.unread for shape in drawing.shapes)
        ):
            found.tags[name] = present
    if others:
        logger.warning("%s: these tags are not classes: %.200s.", path, ", ".join(sorted(others)))
    return found


def export_labels(
    path: Path, folder: Path, names: Sequence[str], classes: Classes | None, empty: str
) -> Labels | None:
    """From a JSON file, or a folder of JSON or YOLO files. None if the folder has neither.

    Without `classes`, they are the files' own.
    """
    files = {path / name: name for name in find_files(path)} if path.is_dir() else {path: path.name}
    drawings, listed, others = list[Drawing](), list[str](), list[str]()
    for file, name in files.items():
        if name.lower().endswith((".json", "annotations.xml")) or file == path:
            if found := _drawings(file, name, strict=file == path):
                drawings += found[0]
                listed += found[1]
            else:
                others.append(name)
    if drawings and others:
        logger.warning("%d JSON files are not exports, such as %s.", len(others), others[0])
    with expecting(str(path), _WHAT):
        for drawing in drawings:
            if None in drawing.labels():
                raise InputError(f"{drawing.source} has a shape without a class.")
        paired = _paired(drawings, path, folder, names, empty)
        if paired or path.is_file():
            return _labels(paired, classes or _own_classes(listed, drawings, path), path)
    return None


def yolo_labels(path: Path, folder: Path, names: Sequence[str], classes: Classes) -> Labels:
    """An empty file means only background, as it does to YOLO."""
    images, texts = Names(names), [n[:-4] for n in find_files(path) if n.endswith(".txt")]
    own = [read_yolo(path / f"{text}.txt", text, classes) for text in texts if images.matches(text)]
    if strays := [text for text in texts if not images.matches(text) and text != "classes"]:
        files = number_of(len(strays), "file")
        logger.warning("No image fits %s in %s, such as %s.txt.", files, path, strays[0])
    return _labels(_paired(own, path, folder, names, "background"), with_background(classes), path)
