"""The tables of `miml measure`. Columns for stacks and for maps come only where there are any."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from miml_jax.io.outputs import OutputFolder
from miml_jax.io.spreadsheet import write_csv
from miml_jax.reports.measurements import MeasuredImage, Shares, Survey, group_of, totals
from miml_jax.reports.object_sizes import MeasuredObject
from miml_jax.reports.volumes import Volume, solid_rows, volume_rows
from miml_jax.sources.oddities import in_words

TABLES = ("images.csv", "objects.csv", "totals.csv")
IN_DEPTH = ("volumes.csv", "objects_3d.csv")
_FIELDS = MeasuredObject._fields
_BEFORE_UNIT = _FIELDS.index("perimeter")
_IN_A_STACK = ("file", "scene", "z", "t", "seconds")

Row = dict[str, Any]


def _in_its_stack(image: MeasuredImage) -> Row:
    origin, interval = image.origin, image.origin.stated.interval
    if origin.position is None:
        return {}
    seconds = None if origin.t is None or interval is None else origin.t * interval
    return dict(
        zip(_IN_A_STACK, (origin.file, origin.scene, origin.z, origin.t, seconds), strict=True)
    )


def _image_rows(survey: Survey) -> Iterator[Row]:
    for image in survey.images:
        labels, (height, width, unit, *_) = [one.label for one in image.objects], image.ruler.size
        numbers = np.bincount(np.array(labels, int), minlength=len(survey.run.classes))
        each = image.cover.areas, image.shares(), numbers, image.cover.counts
        for name, *own in zip(survey.run.classes, *(x.tolist() for x in each), strict=True):
            row = {"image": image.name, "class": name}
            row |= dict(zip(("area", "share", "objects", "pixels"), own, strict=True))
            row |= {"unit": unit, "area_unit": f"{unit}²", "pixel_width": width}
            row |= {"pixel_height": height, "warning": in_words(image.cover.oddities)}
            yield row | _in_its_stack(image)


def _object_rows(survey: Survey, volumes: Sequence[Volume]) -> Iterator[Row]:
    solids = {
        (section.image.name, section.place): number
        for volume in volumes
        for number, sections in enumerate(volume.objects(), 1)
        for section in sections
    }
    for image in survey.images:
        shared = {
            "unit": survey.unit,
            "group": group_of(image.name),
            "area_unit": f"{survey.unit}²",
        }
        shared, ground = shared | _in_its_stack(image), image.origin.ground
        for index, one in enumerate(image.objects):
            row = {"image": image.name, "class": survey.run.classes[one.label], "object": index + 1}
            row |= one._asdict() | shared | {"object_3d": solids.get((image.name, index))}
            if ground and not ground.control:
                x, y = ground.coordinates(one.centre_y + 0.5, one.centre_x + 0.5)
                row |= {"map_x": float(x), "map_y": float(y)}
            for band, mean in enumerate(one.means, 1):
                row |= {f"mean_{band}": mean, f"total_{band}": mean * one.pixels}
            yield row


def _object_columns(survey: Survey, volumes: Sequence[Volume]) -> list[str]:
    bands = max((len(one.means) for image in survey.images for one in image.objects), default=0)
    columns = ["image", "class", "object", *_FIELDS[1:_BEFORE_UNIT], "unit"]
    columns += [*_FIELDS[_BEFORE_UNIT:-1], "group", "area_unit"]
    columns += _IN_A_STACK * any(image.origin.position is not None for image in survey.images)
    columns += ["object_3d"] * bool(volumes)
    columns += ["map_x", "map_y"] * any(image.origin.ground for image in survey.images)
    return columns + [f"{word}_{band + 1}" for word in ("mean", "total") for band in range(bands)]


def _write(
    folder: OutputFolder, name: str, rows: Iterable[Row], columns: Sequence[str] = ()
) -> None:
    """By default, with the columns that any row has."""
    if not columns:
        rows = list(rows)
        columns = list(dict.fromkeys(column for row in rows for column in row)) or ["image"]
    cells = (map(row.get, columns) for row in rows)
    with folder.file(name) as path:
        write_csv(
            path,
            columns,
            ([float(f"{x:.12g}") if isinstance(x, float) else x for x in own] for own in cells),
        )


def write_tables(
    folder: OutputFolder, survey: Survey, volumes: Sequence[Volume], checked: Shares | None
) -> None:
    units = {"unit": survey.unit, "area_unit": f"{survey.unit}²"}
    _write(folder, "images.csv", _image_rows(survey))
    _write(folder, "objects.csv", _object_rows(survey, volumes), _object_columns(survey, volumes))
    _write(folder, "totals.csv", (row | units for row in totals(survey, checked)))
    for name, rows in zip(IN_DEPTH, (volume_rows, solid_rows), strict=True) if volumes else ():
        _write(folder, name, (row for one in volumes for row in rows(one, survey.run.classes)))
