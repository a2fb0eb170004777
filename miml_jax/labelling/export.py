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
from miml_jax.labelling.pool import Picture
from miml_jax.labelling.run import Labelling
from miml_jax.pixels import presence

FORMATS = ("masks", "coco", "csv")
VERSION = 1
_SOURCES = "sources.json"


def _write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value).encode())


def _masks(now: Labelling) -> Iterator[tuple[Picture, LabelMap, Bool[np.ndarray, "height width"]]]:
    pictures = now.pool.pictures
    order = sorted(range(len(pictures)), key=lambda bag: pictures[bag].names)
    for bag in tqdm(order, "Painting", unit=" images", delay=1):
        yield pictures[bag], *now.mask(bag, pictures[bag].size)


def _run_lengths(pixels: Bool[np.ndarray, "height width"]) -> dict[str, Any]:
    code = coco_mask.encode(np.asfortranarray(pixels).view(np.uint8))
    return {"size": code["size"], "counts": code["counts"].decode()}


def _write_masks(now: Labelling, out: Path) -> int:
    if out.resolve().is_relative_to(now.pool.folder):
        raise InputError(f"Masks in {out} would be taken for images. Choose another --out.")
    names = sorted(name for picture in now.pool.pictures for name in picture.names)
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
    for picture, labels, named in _masks(now):
        source = "person" if named.all() else "both" if named.any() else "model"
        extra = {"person_pixels": _run_lengths(named)} if source == "both" else {}
        for name in picture.names:
            write_mask(out / files[name], labels, now.classes.colours)
            images[name] = {"mask": files[name], "source": source, **extra}
    legend = zip(now.classes.names, *now.classes.colours.T.tolist(), strict=True)
    write_csv(out / "classes.csv", ("class", "r", "g", "b"), legend)
    _write_json(out / _SOURCES, sources)
    return len(images)


def _write_coco(now: Labelling, out: Path) -> int:
    images, annotations = list[Any](), list[Any]()
    for picture, labels, named in _masks(now):
        segments = []
        for source, where in (("person", named), ("model", ~named)):
            for label in np.unique(labels[where & (labels >= 0)]).tolist():
                code = _run_lengths(where & (labels == label))
                shape = {"area": int(coco_mask.area(code)), "bbox": coco_mask.toBbox(code).tolist()}
                segment = {"category_id": label + 1, "segmentation": code, "iscrowd": 0}
                segments.append(segment | shape | {"source": source})
        for name in picture.names:
            size = dict(zip(("height", "width"), picture.size, strict=True))
            images.append({"id": len(images) + 1, "file_name": name, **size})
            for segment in segments:
                annotations.append({"id": len(annotations) + 1, "image_id": len(images), **segment})
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(now.classes.names)]
    header = {"info": {"description": "miml-jax export", "version": str(VERSION)}, "licenses": []}
    _write_json(
        out, header | {"categories": categories, "images": images, "annotations": annotations}
    )
    return len(images)


def _write_tags(now: Labelling, out: Path) -> int:
    tags, rows = now.known.tags, list[Any]()
    guessed = presence(np.asarray(now.state.model().posteriors(now.pool.pixels.features)))
    chances = np.where(tags == UNKNOWN, guessed, tags == PRESENT)
    names = {name: bag for bag, picture in enumerate(now.pool.pictures) for name in picture.names}
    for name, bag in sorted(names.items()):
        shown = np.flatnonzero(chances[bag] > 0.5)
        for label in shown:
            source = "model" if tags[bag, label] == UNKNOWN else "person"
            rows.append(
                (name, now.classes.names[label], source, round(float(chances[bag, label]), 4))
            )
        if not len(shown):
            rows.append((name, "", "model" if (tags[bag] == UNKNOWN).any() else "person", ""))
    write_csv(out, ("image", "class", "source", "probability"), rows)
    return len(names)


def export(now: Labelling, form: str, out: Path) -> int:
    """Writes one of `FORMATS`, and returns the number of images."""
    if not now.has_model():
        raise InputError("No answer names a class yet, so there is nothing to export.")
    return {"masks": _write_masks, "coco": _write_coco, "csv": _write_tags}[form](now, out)
