"""Writes the labelled pool as palette masks, COCO JSON, a table of tags, or single objects."""

import contextlib
import json
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool
from pycocotools import mask as coco_mask

from miml_jax.bags import UNKNOWN
from miml_jax.errors import InputError
from miml_jax.io.bands import scaling_in
from miml_jax.io.files import read_json, replacing
from miml_jax.io.origins import Origin, origins_of
from miml_jax.io.outputs import Output, OutputFolder, claim_file
from miml_jax.io.spreadsheet import write_csv
from miml_jax.labelling.knowledge import in_effect, shown_classes
from miml_jax.labelling.run import Labelling
from miml_jax.quality import USUAL_SCALE
from miml_jax.reports import object_formats
from miml_jax.reports.mask_files import MaskFiles, MaskWriter
from miml_jax.reports.object_formats import run_lengths
from miml_jax.sources.image_files import leaving_out
from miml_jax.sources.painting import Painting
from miml_jax.sources.workers import each_image
from miml_jax.vision.objects import Separation

FORMATS = ("masks", "coco", "csv", *object_formats.FORMATS)
VERSION = 1
_FORMAT, _SOURCES = "miml-jax mask sources", "sources.json"


class Options(NamedTuple):
    extras: Collection[str] = ()  # of `mask_files.EXTRAS`, beside masks
    scale: float = USUAL_SCALE  # that calibrates the probabilities
    separation: Separation = Separation()  # of objects


class _Job(NamedTuple):
    labelling: Labelling
    bags: list[int]  # those to write, in the order of their names
    left_out: list[str]
    name_people: bool
    options: Options

    def origins(self, every: bool = False) -> dict[str, Origin]:
        """Of the images to write, or of `every` one, lest namesakes change their files' names."""
        pool = self.labelling.pool
        bags = range(len(pool.images)) if every else self.bags
        names = sorted(name for bag in bags for name in pool.images[bag].names)
        return origins_of(pool.folder, names, scaling_in(pool.describer.recipe.options).pages)

    def paintings(self, scale: float | None = None) -> Iterator[tuple[str, int, Painting, Any]]:
        """Each name in order, with its bag and `Labelling.painting`, if it can be decoded."""
        pool = self.labelling.pool
        bags = {name: bag for bag in self.bags for name in pool.images[bag].names}

        @leaving_out
        def paint(name: str) -> tuple[str, int, Painting, Any]:
            bag = bags[name]
            return name, bag, *self.labelling.painting(bag, pool.images[bag].size, scale)

        return each_image(paint, pool.folder, sorted(bags), "Painting")

    def labelled(self) -> object_formats.Labelled:
        labelling, pool = self.labelling, self.labelling.pool
        masks = (
            (x, own._replace(objects=labelling.objects(bag))) for x, bag, own, _ in self.paintings()
        )
        parted = self.options.separation, labelling.classes.counted
        given = self.origins(), masks, pool.describer.shown, *labelling.classes[:2]
        return object_formats.Labelled(pool.folder, *given, *parted)

    def people(self, bag: int, label: int | None = None) -> dict[str, list[str]]:
        """Who has answered about the image, or named one of its classes, if that is asked for."""
        answers = (a for a in in_effect(self.labelling.answers.get(bag, ())) if not a.skipped)
        names = {a.person for a in answers if a.person and (label is None or label in a.present)}
        return {"people": sorted(names)} if self.name_people else {}


def _unrecorded(out: Path) -> list[str]:
    """The files of an export from before folders had records."""
    with contextlib.suppress(InputError, LookupError, TypeError, AttributeError):
        if (sources := read_json(out / _SOURCES))["format"] == _FORMAT:
            return [_SOURCES, "classes.csv", *(one["mask"] for one in sources["images"].values())]
    return []


def _source(painted: Painting, named: Bool[np.ndarray, "height width"]) -> dict[str, Any]:
    if not named.any():
        return {"source": "model"}
    if named.all(where=True if painted.valid is None else painted.valid):
        return {"source": "person"}
    return {"source": "both", "person_pixels": run_lengths(named)}


def _write_masks(job: _Job, out: Path) -> None:
    labelling, pool = job.labelling, job.labelling.pool
    files, images = MaskFiles(*labelling.classes[:2], job.options.extras), dict[str, Any]()
    scale = job.options.scale if files.needs_probabilities() else None
    writer = MaskWriter(files, pool.folder, job.origins(every=True))
    own = Output("export", "masks", pool.folder, [_SOURCES, "classes.csv"])
    with OutputFolder(out, own, writer.planned(), _unrecorded(out)) as folder:
        with writer:
            for name, bag, painted, named in job.paintings(scale):
                shown = pool.read(bag, max(named.shape)) if "overlays" in files.extras else None
                writer.write(folder, name, painted, shown)
                images[name] = writer.mask_of(name) | _source(painted, named) | job.people(bag)
        legend = zip(labelling.classes.names, *labelling.classes.colours.T.tolist(), strict=True)
        with folder.file("classes.csv") as path:
            write_csv(path, ("class", "r", "g", "b"), legend)
        sources = {"format": _FORMAT, "version": VERSION, "images": images}
        sources |= {"left_out": job.left_out} if job.left_out else {}
        folder.write(_SOURCES, json.dumps(sources).encode())


def _write_objects(job: _Job, out: Path, form: str) -> None:
    object_formats.write_objects(job.labelled(), form, out, "export")


def _write_coco(job: _Job, out: Path) -> None:
    labelling, images, annotations = job.labelling, list[Any](), list[Any]()
    files = object_formats.coco_names(job.labelled(), out, "export")
    for name, bag, (labels, *_), named in job.paintings():
        segments = []
        for source, where in (("person", named), ("model", ~named)):
            for label in np.unique(labels[where & (labels >= 0)]).tolist():
                code = run_lengths(where & (labels == label))
                shape = {"area": int(coco_mask.area(code)), "bbox": coco_mask.toBbox(code).tolist()}
                segment = {"category_id": label + 1, "segmentation": code, "iscrowd": 0}
                people = job.people(bag, label) if source == "person" else {}
                segments.append(segment | shape | {"source": source, **people})
        size = dict(zip(("height", "width"), labels.shape, strict=True))
        images.append({"id": len(images) + 1, "file_name": files[name], **size})
        for segment in segments:
            annotations.append({"id": len(annotations) + 1, "image_id": len(images), **segment})
    categories = [
        {"id": label + 1, "name": name} for label, name in enumerate(labelling.classes.names)
    ]
    content = {"categories": categories, "images": images, "annotations": annotations}
    with replacing(out) as file:
        file.write(json.dumps(object_formats.COCO_HEADER | content).encode())


def _write_tags(job: _Job, out: Path) -> None:
    """The classes of each mask, and any others that a person has named."""
    labelling, rows = job.labelling, list[Any]()
    tags = labelling.annotations.tags
    for image, bag, (labels, guessed, *_), named in job.paintings():
        own, given = [], {*labelling.named(bag), *shown_classes(labels[named])}
        for label in sorted({*shown_classes(labels), *given}):
            by_person, name = label in given, labelling.classes.names[label]
            said = ("person", 1.0) if by_person else ("model", round(float(guessed[label]), 4))
            own.append((name, *said, *map("; ".join, job.people(bag, label).values())))
        nothing = "", "model" if (tags[bag] == UNKNOWN).any() else "person", ""
        own = own or [(*nothing, *map("; ".join, job.people(bag).values()))]
        rows += [(image, *row) for row in own]
    columns = ("image", "class", "source", "probability", *["people"] * job.name_people)
    write_csv(out, columns, rows)


class Exported(NamedTuple):
    images: int
    left_out: list[str]  # images that have been moved, renamed or edited


def export(
    labelling: Labelling,
    form: str,
    out: Path,
    name_people: bool = False,
    gone: Sequence[str] = (),
    options: Options = Options(),  # noqa: B008
) -> Exported:
    """Writes one of `FORMATS`. `gone` are images with answers that the pool lacks."""
    if not labelling.has_model():
        raise InputError("No answer names a class yet, so there is nothing to export.")
    pool = (labelling := labelling.whole()).pool
    if form in ("coco", "coco-objects", "csv", "geojson"):
        claim_file(out, "export")
    elif out.resolve().is_relative_to(pool.folder):
        raise InputError(f"The files in {out} would be taken for images. Choose another --out.")
    there = [pool.is_there(bag) for bag in range(len(pool.images))]
    bags = sorted(np.flatnonzero(there).tolist(), key=lambda bag: pool.images[bag].names)
    if not bags:
        raise InputError(f"None of the images is in {pool.folder} any more.")
    changed = (image for image, found in zip(pool.images, there, strict=True) if not found)
    left_out = sorted([*gone, *(name for image in changed for name in image.names)])
    writers: dict[str, Any] = {"masks": _write_masks, "coco": _write_coco, "csv": _write_tags}
    write = writers.get(form) or partial(_write_objects, form=form)
    write(_Job(labelling, bags, left_out, name_people, options), out)
    return Exported(sum(len(pool.images[bag].names) for bag in bags), left_out)
