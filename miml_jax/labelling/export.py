"""Writes the labelled pool as palette masks, COCO JSON or a table of tags."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool
from pycocotools import mask as coco_mask
from tqdm import tqdm

from miml_jax.bags import PRESENT, UNKNOWN
from miml_jax.errors import InputError
from miml_jax.io.files import replacing
from miml_jax.io.images import LabelMap, content_hash, output_names
from miml_jax.io.masks import write_mask
from miml_jax.io.spreadsheet import write_csv
from miml_jax.labelling.knowledge import in_effect, shown_classes
from miml_jax.labelling.pool import PoolImage
from miml_jax.labelling.run import Labelling
from miml_jax.pixels import presence
from miml_jax.vision.pixel_describer import ImageFile

FORMATS = ("masks", "coco", "csv")
VERSION = 1
_SOURCES = "sources.json"


def _write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value).encode())


class _Job(NamedTuple):
    labelling: Labelling
    bags: list[int]  # those to write, in the order of their names
    left_out: list[str]
    name_people: bool

    def masks(self) -> Iterator[tuple[int, PoolImage, LabelMap, Bool[np.ndarray, "height width"]]]:
        for bag in tqdm(self.bags, "Painting", unit=" images", delay=1):
            image = self.labelling.pool.images[bag]
            yield bag, image, *self.labelling.mask(bag, image.size)

    def people(self, bag: int, label: int | None = None) -> dict[str, list[str]]:
        """Who has answered about the image, or named one of its classes, if that is asked for."""
        answers = (a for a in in_effect(self.labelling.answers.get(bag, ())) if not a.skipped)
        names = {a.person for a in answers if a.person and (label is None or label in a.present)}
        return {"people": sorted(names)} if self.name_people else {}


def _run_lengths(pixels: Bool[np.ndarray, "height width"]) -> dict[str, Any]:
    code = coco_mask.encode(np.asfortranarray(pixels).view(np.uint8))
    return {"size": code["size"], "counts": code["counts"].decode()}


def _write_masks(job: _Job, out: Path) -> None:
    labelling = job.labelling
    if out.resolve().is_relative_to(labelling.pool.folder):
        raise InputError(f"Masks in {out} would be taken for images. Choose another --out.")
    names = sorted(name for image in labelling.pool.images for name in image.names)
    files = dict(zip(names, output_names(names), strict=True))
    images: dict[str, Any] = {}
    sources = {"format": "miml-jax mask sources", "version": VERSION, "images": images}
    sources |= {"left_out": job.left_out} if job.left_out else {}
    if not (out / _SOURCES).exists():
        if clashes := [file for file in (*files.values(), "classes.csv") if (out / file).exists()]:
            raise InputError(
                f"{out / clashes[0]} is not from an export, and would be overwritten. Choose "
                "another --out."
            )
        _write_json(out / _SOURCES, sources)  # so that a stopped export can be run again
    for bag, image, labels, named in job.masks():
        source = "person" if named.all() else "both" if named.any() else "model"
        extra = {"person_pixels": _run_lengths(named)} if source == "both" else {}
        for name in image.names:
            write_mask(out / files[name], labels, labelling.classes.colours)
            images[name] = {"mask": files[name], "source": source, **extra, **job.people(bag)}
    legend = zip(labelling.classes.names, *labelling.classes.colours.T.tolist(), strict=True)
    write_csv(out / "classes.csv", ("class", "r", "g", "b"), legend)
    _write_json(out / _SOURCES, sources)


def _write_coco(job: _Job, out: Path) -> None:
    labelling, images, annotations = job.labelling, list[Any](), list[Any]()
    for bag, image, labels, named in job.masks():
        segments = []
        for source, where in (("person", named), ("model", ~named)):
            for label in np.unique(labels[where & (labels >= 0)]).tolist():
                code = _run_lengths(where & (labels == label))
                shape = {"area": int(coco_mask.area(code)), "bbox": coco_mask.toBbox(code).tolist()}
                segment = {"category_id": label + 1, "segmentation": code, "iscrowd": 0}
                people = job.people(bag, label) if source == "person" else {}
                segments.append(segment | shape | {"source": source, **people})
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


def _write_tags(job: _Job, out: Path) -> None:
    """The classes of each mask, and any others that a person has named."""
    labelling, rows = job.labelling, list[Any]()
    tags, model = labelling.annotations.tags, labelling.state.model()
    guessed = presence(np.asarray(model.posteriors(labelling.pool.pixels.features)))
    for bag, image, labels, _ in job.masks():
        own = []
        for label in sorted({*shown_classes(labels), *labelling.named(bag)}):
            by_person, name = tags[bag, label] == PRESENT, labelling.classes.names[label]
            said = ("person", 1.0) if by_person else ("model", round(float(guessed[bag, label]), 4))
            own.append((name, *said, *map("; ".join, job.people(bag, label).values())))
        nothing = "", "model" if (tags[bag] == UNKNOWN).any() else "person", ""
        own = own or [(*nothing, *map("; ".join, job.people(bag).values()))]
        rows += [(name, *row) for name in image.names for row in own]
    columns = ("image", "class", "source", "probability", *["people"] * job.name_people)
    write_csv(out, columns, sorted(rows, key=lambda row: row[0]))


class Exported(NamedTuple):
    images: int
    left_out: list[str]  # images that have been moved, renamed or edited


def _is_unchanged(image: ImageFile) -> bool:
    with contextlib.suppress(InputError):
        return content_hash(image.path) == image.content
    return False


def export(
    labelling: Labelling,
    form: str,
    out: Path,
    name_people: bool = False,
    gone: Sequence[str] = (),
) -> Exported:
    """Writes one of `FORMATS`. `gone` are images with answers that the pool lacks."""
    if not labelling.has_model():
        raise InputError("No answer names a class yet, so there is nothing to export.")
    pool = labelling.pool
    there = [_is_unchanged(pool.file(bag)) for bag in range(len(pool.images))]
    bags = sorted(np.flatnonzero(there).tolist(), key=lambda bag: pool.images[bag].names)
    if not bags:
        raise InputError(f"None of the images is in {pool.folder} any more.")
    changed = (image for image, found in zip(pool.images, there, strict=True) if not found)
    left_out = sorted([*gone, *(name for image in changed for name in image.names)])
    write = {"masks": _write_masks, "coco": _write_coco, "csv": _write_tags}[form]
    write(_Job(labelling, bags, left_out, name_people), out)
    return Exported(sum(len(pool.images[bag].names) for bag in bags), left_out)
