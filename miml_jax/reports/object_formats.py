"""Masks as single objects, in the layouts that other tools train on and edit."""

import contextlib
import io
import json
import math
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import tifffile
import yaml
from jaxtyping import Bool, UInt8
from PIL import Image
from pycocotools import mask as coco_mask

from miml_jax.errors import InputError
from miml_jax.io.files import replacing
from miml_jax.io.images import RGBImage, is_plain, output_names
from miml_jax.io.map_files import writing_map
from miml_jax.io.names import xml_text
from miml_jax.io.origins import Origin
from miml_jax.io.outputs import Output, OutputFolder, claim_file
from miml_jax.reports.whole_objects import Finder, write_geojson
from miml_jax.sources.objects import objects_in
from miml_jax.sources.painting import Painting
from miml_jax.vision.objects import MaskObject, Separation, numbered
from miml_jax.vision.outlines import along_edges, through_pixels

FORMATS = ("coco-objects", "yolo", "labelme", "cvat", "objects", "geojson")
COCO_HEADER = {"info": {"description": "miml-jax export", "version": "1"}, "licenses": []}
Size = tuple[int, ...]


class Labelled(NamedTuple):
    """A folder's images with their masks, which are drawn as they are needed."""

    folder: Path
    origins: Mapping[str, Origin]  # by name
    masks: Iterable[tuple[str, Painting]]
    read: Callable[[Path], RGBImage]  # an image as the run shows it
    classes: Sequence[str]
    colours: UInt8[np.ndarray, "classes 3"]
    separation: Separation
    counted: Sequence[int] = ()

    @property
    def names(self) -> list[str]:
        return list(self.origins)

    def objects(self) -> Iterator[tuple[str, Size, Iterator[MaskObject]]]:
        for name, painted in self.masks:
            found = objects_in(painted, self.classes, self.counted, self.separation)
            yield name, painted.labels.shape, found


def run_lengths(pixels: Bool[np.ndarray, "height width"]) -> dict[str, Any]:
    code = coco_mask.encode(np.asfortranarray(pixels).view(np.uint8))
    return {"size": code["size"], "counts": code["counts"].decode()}


def _coco_object(shape: MaskObject, size: Size) -> dict[str, Any]:
    (height, width), outline = shape.pixels.shape, along_edges(shape)
    if outline is None:
        whole = np.zeros(size, bool, order="F")
        whole[shape.top :, shape.left :][:height, :width] = shape.pixels
    return {
        "category_id": shape.label + 1,
        "segmentation": run_lengths(whole) if outline is None else [outline.ravel().tolist()],
        "area": int(shape.pixels.sum()),
        "bbox": [shape.left, shape.top, width, height],
        "iscrowd": 0,
    }


def coco_names(job: Labelled, out: Path, command: str) -> dict[str, str]:
    """Each image's `file_name`. Slices and windows are no files, so then all images are copied."""
    if all(origin.position is None and not origin.window for origin in job.origins.values()):
        return {name: name for name in job.names}
    copies, below = _copies(job), f"{out.stem}-images"
    own = Output(command, "coco", job.folder)
    with OutputFolder(out.with_name(below), own, copies.values()) as folder:
        for name, copy in copies.items():
            with contextlib.suppress(InputError):  # it is reported when it is painted
                folder.write(copy, _image_bytes(job, name))
    return {name: f"{below}/{copy}" for name, copy in copies.items()}


def _write_coco(job: Labelled, out: Path, command: str) -> None:
    claim_file(out, "export")
    images, annotations, files = list[Any](), list[Any](), coco_names(job, out, command)
    for name, size, shapes in job.objects():
        images.append(
            {"id": len(images) + 1, "file_name": files[name], "height": size[0], "width": size[1]}
        )
        for shape in shapes:
            numbers = {"id": len(annotations) + 1, "image_id": len(images)}
            annotations.append(numbers | _coco_object(shape, size))
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(job.classes)]
    content = {"categories": categories, "images": images, "annotations": annotations}
    with replacing(out) as file:
        file.write(json.dumps(COCO_HEADER | content).encode())


def _copies(job: Labelled) -> dict[str, str]:
    """Each image's copy has a stem of its own. It is a PNG, unless any tool reads the original."""
    pairs = zip(job.names, output_names(job.names), strict=True)
    return {
        name: png[:-4] + Path(name).suffix.lower() if is_plain(job.folder / name) else png
        for name, png in pairs
    }


def _image_bytes(job: Labelled, name: str) -> bytes:
    if is_plain(path := job.folder / name):
        return path.read_bytes()
    Image.fromarray(job.read(path)).save(data := io.BytesIO(), "PNG", compress_level=3)
    return data.getvalue()


def _yolo_line(shape: MaskObject, size: Size) -> str:
    # A quarter into its pixel, a corner stays there whether a reader rounds or truncates.
    shares = (through_pixels(shape) + 0.25) / size[::-1]
    return " ".join([str(shape.label), *(f"{x:.6f}" for x in shares.ravel())]) + "\n"


def _write_yolo(job: Labelled, out: Path, command: str) -> None:
    # Ultralytics finds an image's labels by replacing the last "/images/" of its path.
    copies = {n: re.sub(r"(?<![^/])images/", "images_/", c) for n, c in _copies(job).items()}
    files = {
        n: (f"images/{c}", f"labels/{posixpath.splitext(c)[0]}.txt") for n, c in copies.items()
    }
    own = Output(command, "yolo", job.folder, ["data.yaml"])
    with OutputFolder(out, own, (file for both in files.values() for file in both)) as folder:
        for name, size, shapes in job.objects():
            lines = (_yolo_line(shape, size) for shape in shapes)
            folder.write(files[name][0], _image_bytes(job, name))
            folder.write(files[name][1], "".join(lines).encode())
        # Quoted, since YAML's versions differ on what is a number, such as 1e3.
        quoted = (yaml.safe_dump(name, default_style='"', width=math.inf) for name in job.classes)
        listed = "".join(f"  {label}: {name}" for label, name in enumerate(quoted))
        folder.write("data.yaml", f"train: images\nval: images\nnames:\n{listed}".encode())


def _write_labelme(job: Labelled, out: Path, command: str) -> None:
    files = {n: (c, f"{posixpath.splitext(c)[0]}.json") for n, c in _copies(job).items()}
    own = Output(command, "labelme", job.folder)
    with OutputFolder(out, own, (file for both in files.values() for file in both)) as folder:
        for name, size, shapes in job.objects():
            polygon: Any = {
                "group_id": None,
                "description": "",
                "shape_type": "polygon",
                "flags": {},
            }
            drawn = [
                {
                    "label": job.classes[shape.label],
                    "points": through_pixels(shape).tolist(),
                    **polygon,
                }
                for shape in shapes
            ]
            content: Any = {"version": "5.0.1", "flags": {}, "shapes": drawn, "imageData": None}
            image = {
                "imagePath": Path(files[name][0]).name,
                "imageHeight": size[0],
                "imageWidth": size[1],
            }
            folder.write(files[name][0], _image_bytes(job, name))
            folder.write(files[name][1], json.dumps(content | image).encode())


def _cvat_object(shape: MaskObject) -> tuple[str, dict[str, Any]]:
    if (outline := along_edges(shape)) is not None:
        return "polygon", {"points": ";".join(f"{x},{y}" for x, y in outline.tolist())}
    flat, (height, width) = shape.pixels.ravel(), shape.pixels.shape
    runs = np.diff([0, *np.flatnonzero(np.diff(flat, prepend=False)), len(flat)])
    box = {"left": shape.left, "top": shape.top, "width": width, "height": height}
    return "mask", {"rle": ", ".join(map(str, runs)), **box}


def _write_cvat(job: Labelled, out: Path, command: str) -> None:
    """The format CVAT 1.1, and the labels as the raw editor of a new task takes them."""
    copies = _copies(job)

    def add(parent: Any, tag: str, text: str | None = None, **values: Any) -> Any:
        child = ElementTree.SubElement(
            parent, tag, {k: xml_text(str(v)) for k, v in values.items()}
        )
        child.text = text
        return child

    labels = [
        {"name": xml_text(name), "color": f"#{colour.tobytes().hex()}", "type": "any"}
        for name, colour in zip(job.classes, job.colours, strict=True)
    ]
    add(root := ElementTree.Element("annotations"), "version", "1.1")
    add(task := add(add(root, "meta"), "task"), "mode", "annotation")
    listed = add(task, "labels")
    for label in labels:
        entry = add(listed, "label")
        for tag, text in (*label.items(), ("attributes", None)):
            add(entry, tag, text)
    own = Output(command, "cvat", job.folder, ["annotations.xml", "labels.json"])
    with OutputFolder(out, own, (f"images/{copy}" for copy in copies.values())) as folder:
        for number, (name, size, shapes) in enumerate(job.objects()):
            folder.write(f"images/{copies[name]}", _image_bytes(job, name))
            image = add(
                root,
                "image",
                id=number,
                name=copies[name].encode(errors="backslashreplace").decode(),
                width=size[1],
                height=size[0],
            )
            for shape in shapes:
                tag, values = _cvat_object(shape)
                add(image, tag, label=job.classes[shape.label], occluded=0, z_order=0, **values)
        ElementTree.indent(root)
        folder.write("annotations.xml", ElementTree.tostring(root, "utf-8", xml_declaration=True))
        folder.write(
            "labels.json", json.dumps([one | {"attributes": []} for one in labels]).encode()
        )


def _write_label_images(job: Labelled, out: Path, command: str) -> None:
    """A TIFF of 16 bits, as Cellpose and StarDist write, or of 32 where those are too few."""
    files = {
        n: f"{png[:-4]}.tif" for n, png in zip(job.names, output_names(job.names), strict=True)
    }
    with OutputFolder(out, Output(command, "objects", job.folder), files.values()) as folder:
        for name, size, shapes in job.objects():
            numbers, data = numbered(shapes, size), io.BytesIO()
            kind = np.uint16 if numbers.max() < 1 << 16 else np.uint32
            if ground := job.origins[name].ground:
                own = ground.moved(*job.origins[name].corner()), size, ["object"], kind(0)
                with folder.file(files[name]) as path, writing_map(path, *own) as write:
                    write((0, 0), [numbers.astype(kind)])
            else:
                tifffile.imwrite(data, numbers.astype(kind), compression="zlib")
                folder.write(files[name], data.getvalue())


def _write_geojson(job: Labelled, out: Path, command: str) -> None:
    claim_file(out, "export")
    write_geojson(job.masks, job.origins, Finder(job.classes, job.counted, job.separation), out)


def write_objects(job: Labelled, form: str, out: Path, command: str) -> None:
    """One of `FORMATS`: a file for COCO and GeoJSON, and a folder for the others."""
    writers = (
        _write_coco,
        _write_yolo,
        _write_labelme,
        _write_cvat,
        _write_label_images,
        _write_geojson,
    )
    writers[FORMATS.index(form)](job, out, command)
