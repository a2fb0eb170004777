"""Writes the labelled pool as palette masks, COCO JSON or a table of tags."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool
from pycocotools import mask as coco_mask
from tqdm import tqdm

from miml_jax.bags import PRESENT, UNKNOWN
from miml_jax.errors import InputError
from miml_jax.io.files import replacing
from miml_jax.io.images import LabelMap, output_names
from miml_jax.io.masks import write_mask
from miml_jax.io.spreadsheet import write_csv
from miml_jax.labelling.pool import PoolImage
from miml_jax.labelling.run import Labelling
from miml_jax.pixels import presence

FORMATS = ("masks", "coco", "csv")
VERSION = 1
_SOURCES = "sources.json"


def _write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value).encode())


def _masks(
    labelling: Labelling,
) -> Iterator[tuple[PoolImage, LabelMap, Bool[np.ndarray, "height width"]]]:
    images = labelling.pool.images
    order = sorted(range(len(images)), key=lambda bag: images[bag].names)
    for bag in tqdm(order, "Painting", unit=" images", delay=1):
        yield images[bag], *labelling.mask(bag, images[bag].size)


def _run_lengths(pixels: Bool[np.ndarray, "height width"]) -> dict[str, Any]:
    code = coco_mask.encode(np.asfortranarray(pixels).view(np.uint8))
    return {"size": code["size"], "counts": code["counts"].decode()}


def _write_masks(labelling: Labelling, out: Path) -> int:
    if out.resolve().is_relative_to(labelling.pool.folder):
        raise InputError(f"Masks in {out} would be taken for images. Choose another --out.")
    names = sorted(name for image in labelling.pool.images for name in image.names)
    files = dict(zip(names, output_names(names), strict=True))
    images: dict[str, Any] = {}
    sources = {"format": "miml-jax mask sources", "version": VERSION, "images": images}
    if not (out / _SOURCES).exists():
        if clashes := [file for file in (*files.values(), "classes.csv") if (out / file).exists()]:
            raise InputError(
                f"{out / clashes[0]} is not from an export, and would be overwritten. Choose "
                "another --out."
            )
        _write_json(out / _SOURCES, sources)  # so that a stopped export can be run again
    for image, labels, named in _masks(labelling):
        source = "person" if named.all() else "both" if named.any() else "model"
        extra = {"person_pixels": _run_lengths(named)} if source == "both" else {}
        for name in image.names:
            write_mask(out / files[name], labels, labelling.classes.colours)
            images[name] = {"mask": files[name], "source": source, **extra}
    legend = zip(labelling.classes.names, *labelling.classes.colours.T.tolist(), strict=True)
    write_csv(out / "classes.csv", ("class", "r", "g", "b"), legend)
    _write_json(out / _SOURCES, sources)
    return len(images)


def _write_coco(labelling: Labelling, out: Path) -> int:
    images, annotations = list[Any](), list[Any]()
    for image, labels, named in _masks(labelling):
        segments = []
        for source, where in (("person", named), ("model", ~named)):
            for label in np.unique(labels[where & (labels >= 0)]).tolist():
                code = _run_lengths(where & (labels == label))
                shape = {"area": int(coco_mask.area(code)), "bbox": coco_mask.toBbox(code).tolist()}
                segment = {"category_id": label + 1, "segmentation": code, "iscrowd": 0}
                segments.append(segment | shape | {"source": source})
        for name in image.names:
            size = dict(zip(("height", "width"), image.size, strict=True))
            images.append({"id": len(images) + 1, "file_name": name, **size})
            for segment in segments:
                annotations.append({"id": len(annotations) + 1, "image_id": len(images), **segment})
    categories = [
        {"id": label + 1, "name": name} for label, name in enumerate(labelling.classes.names)
    ]
    header = {"info": {"description": "miml-jax export", "version": str(VERSION)}, "licenses": []}
    _write_json(
        out, header | {"categories": categories, "images": images, "annotations": annotations}
    )
    return len(images)


def _write_tags(labelling: Labelling, out: Path) -> int:
    tags, rows = labelling.annotations.tags, list[Any]()
    guessed = presence(
        np.asarray(labelling.state.model().posteriors(labelling.pool.pixels.features))
    )
    probabilities = np.where(tags == UNKNOWN, guessed, tags == PRESENT)
    names = {name: bag for bag, image in enumerate(labelling.pool.images) for name in image.names}
    for name, bag in sorted(names.items()):
        shown = np.flatnonzero(probabilities[bag] > 0.5)
        for label in shown:
            source = "model" if tags[bag, label] == UNKNOWN else "person"
            probability = round(float(probabilities[bag, label]), 4)
            rows.append((name, labelling.classes.names[label], source, probability))
        if not len(shown):
            rows.append((name, "", "model" if (tags[bag] == UNKNOWN).any() else "person", ""))
    write_csv(out, ("image", "class", "source", "probability"), rows)
    return len(names)


def export(labelling: Labelling, form: str, out: Path) -> int:
    """Writes one of `FORMATS`, and returns the number of images."""
    if not labelling.has_model():
        raise InputError("No answer names a class yet, so there is nothing to export.")
    return {"masks": _write_masks, "coco": _write_coco, "csv": _write_tags}[form](labelling, out)
