"""Tables that say which classes each image shows."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from miml_jax.errors import InputError
from miml_jax.io.classes import MAX_CLASSES, VOID_NAMES
from miml_jax.io.label_studio import file_names
from miml_jax.io.names import Names, find_columns, fold
from miml_jax.io.rows import (
    IMAGE_COLUMNS,
    Row,
    column_key,
    find_column,
    plain,
    read_rows,
    split_header,
)

_TAG_COLUMN = re.compile(r"(tag|label|class|classe|category|categorie|keyword|object|choice)s?\d*")
# What Label Studio and spreadsheets write beside the tags.
_RECORDS = {"id", "annotationid", "annotator", "createdat", "updatedat", "leadtime", "agreement"}
_TICKS = dict.fromkeys(("1", "x", "yes", "true"), True)
_TICKS |= dict.fromkeys(("0", "-1", "", "no", "false"), False)


class Tags(NamedTuple):
    classes: tuple[str, ...]
    present: dict[int, set[int]]  # image -> its classes; an empty set shows none of them


def _split(cell: str, classes: Names | None) -> list[str]:
    """The tags in a cell. Spaces separate them only where that gives known classes."""
    if classes is not None and classes.matches(cell):
        return [cell]
    cell = re.sub(
        r'^\{"choices": ?(\[.*\])\}$', r"\1", cell
    )  # several, as Label Studio writes them
    if cell.startswith("[") and cell.endswith("]"):  # a list, as pandas writes it
        cell = ",".join(part.strip(" '\"") for part in cell[1:-1].split(","))
    tags = []
    for part in filter(None, map(str.strip, re.split(r"[,;|\n]", cell))):
        spaced = classes and not classes.matches(part) and all(map(classes.matches, part.split()))
        is_known = classes and classes.matches(part)
        tags += part.split() if spaced else [part if is_known else part.removesuffix(".") or part]
    return tags


def _tag_texts(
    header: list[str], rows: list[Row], image: int, classes: Names | None, wanted: Sequence[str]
) -> tuple[list[list[str]], list[str]]:
    """Each row's tags, and the classes that the header names if there is a column for each."""
    width = max(len(header), *(len(row.cells) for row in rows))
    table = [row.cells + [""] * (width - len(row.cells)) for row in rows]
    others = [column for column in range(width) if column != image]
    titled = [column for column in others if column < len(header) and header[column]]
    if wanted:
        titled = others = find_columns(wanted, header or [""] * width, "--tag_columns")
    else:
        titled = [
            column
            for column in titled
            if column_key(header[column]) not in _RECORDS
            or (classes and classes.matches(header[column]))
        ]
    named = [c for c in titled if c < len(header) and _TAG_COLUMN.fullmatch(column_key(header[c]))]
    ticks = {c: [_TICKS.get(plain(fold(row[c]))) for row in table] for c in titled if header}
    are_cells_classes = classes is not None and all(map(classes.matches, ("0", "1")))
    if named and (len(named) < 2 or are_cells_classes or any(None in ticks[c] for c in named)):
        ticks = {}
    # Columns that are mostly ticks are classes, and any others beside them hold notes.
    ticks = {c: marks for c, marks in ticks.items() if 2 * marks.count(None) < len(marks)}
    if any(True in marks for marks in ticks.values()):
        for column, marks in ticks.items():
            if None in marks:
                where = rows[marks.index(None)].where
                raise InputError(f"{where}: the column {header[column]!r} should hold 0 or 1.")
        ticked = [[header[c] for c in ticks if ticks[c][i]] for i in range(len(rows))]
        return ticked, [header[column] for column in ticks]
    if not (named or wanted) and len(titled) > 1 and "annotationid" in map(column_key, header):
        options = " or ".join(header[column] for column in titled)
        raise InputError(
            f"{rows[0].where}: the tags could be in {options}. Choose with --tag_columns."
        )
    columns = (
        titled
        if wanted
        else (named or titled) + [column for column in others if column >= len(header)]
    )
    return [[tag for c in columns for tag in _split(row[c], classes)] for row in table], []


def read_tags(
    path: str | Path,
    names: Sequence[str],
    classes: Sequence[str] | None = None,
    columns: Sequence[str] = (),
) -> Tags:
    """Reads one row a tag, several tags in a row or cell, or a column of ticks for each class.

    Without `classes`, they are the table's own, in alphabetical order. An image whose only tag is
    "unlabelled" is left out. `columns` are those of the tags.
    """
    images, rows = Names(names), read_rows(path)

    def spelled(cell: str) -> str:
        return next(filter(images.matches, (cell, *file_names(cell))), cell)

    naming = (any(images.matches(spelled(cell)) for cell in row.cells) for row in rows)
    first = next((index for index, found in enumerate(naming) if found), len(rows))
    titles = {column_key(cell) for row in rows[:first] for cell in row.cells}
    titles = (titles & IMAGE_COLUMNS) or set(filter(_TAG_COLUMN.fullmatch, titles))
    header, rows = split_header(rows, titles)
    if not rows:
        raise InputError(f"{path} has no row below its header.")
    image = find_column(header, IMAGE_COLUMNS) or 0
    class_names = None if classes is None else Names(classes, "class")
    texts, listed = _tag_texts(header, rows, image, class_names, columns)
    voids = [bool(tags) and all(fold(tag) in VOID_NAMES for tag in tags) for tags in texts]
    listed, *texts = ([t for t in tags if fold(t) not in VOID_NAMES] for tags in (listed, *texts))
    if class_names is None:
        spellings: dict[str, str] = {}
        for tag in sorted({*listed, *(tag for tags in texts for tag in tags)}, reverse=True):
            spellings.setdefault(fold(tag), " ".join(tag.split()))  # lower case comes first
        if not 0 < len(spellings) <= MAX_CLASSES:
            raise InputError(
                f"{path} has {len(spellings)} different tags; 1 to {MAX_CLASSES} are supported. "
                "Each row is an image's name, then a comma and its tags."
            )
        class_names = Names([spellings[key] for key in sorted(spellings)], "class")
    present: dict[int, set[int]] = {}
    for row, tags, is_void in zip(rows, texts, voids, strict=True):
        index = images.find(spelled("".join(row.cells[image : image + 1])), row.where)
        if not is_void:
            present.setdefault(index, set()).update(class_names.find(t, row.where) for t in tags)
    return Tags(class_names.names, present)
