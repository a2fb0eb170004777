"""Tables that say which classes each image shows."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from miml_jax.errors import InputError
from miml_jax.io.classes import MAX_CLASSES
from miml_jax.io.names import Names, fold
from miml_jax.io.rows import (
    IMAGE_COLUMNS,
    Row,
    column_key,
    find_column,
    plain,
    read_rows,
    split_header,
)

_TAG_COLUMN = re.compile(r"(tag|label|class|classe|category|categorie|keyword|object)s?\d*")
_TICKS = dict.fromkeys(("1", "x", "yes", "true"), True)
_TICKS |= dict.fromkeys(("0", "-1", "", "no", "false"), False)


class Tags(NamedTuple):
    classes: tuple[str, ...]
    present: dict[int, set[int]]  # image -> its classes; an empty set shows none of them


def _split(cell: str, classes: Names | None) -> list[str]:
    """The tags in a cell. Spaces separate them only where that gives known classes."""
    if classes is not None and classes.matches(cell):
        return [cell]
    if cell.startswith("[") and cell.endswith("]"):  # a list, as pandas writes it
        cell = ",".join(part.strip(" '\"") for part in cell[1:-1].split(","))
    tags = []
    for part in filter(None, map(str.strip, re.split(r"[,;|\n]", cell))):
        spaced = classes and not classes.matches(part) and all(map(classes.matches, part.split()))
        is_known = classes and classes.matches(part)
        tags += part.split() if spaced else [part if is_known else part.removesuffix(".") or part]
    return tags


def _tag_texts(
    header: list[str], rows: list[Row], image: int, classes: Names | None
) -> tuple[list[list[str]], list[str]]:
    """Each row's tags, and the classes that the header names if there is a column for each."""
    width = max(len(header), *(len(row.cells) for row in rows))
    table = [row.cells + [""] * (width - len(row.cells)) for row in rows]
    others = [column for column in range(width) if column != image]
    titled = [column for column in others if column < len(header) and header[column]]
    named = [column for column in titled if _TAG_COLUMN.fullmatch(column_key(header[column]))]
    ticks = {c: [_TICKS.get(plain(fold(row[c]))) for row in table] for c in titled if not named}
    # Columns that are mostly ticks are classes, and any others beside them hold notes.
    ticks = {c: marks for c, marks in ticks.items() if 2 * marks.count(None) < len(marks)}
    if any(True in marks for marks in ticks.values()):
        for column, marks in ticks.items():
            if None in marks:
                where = rows[marks.index(None)].where
                raise InputError(f"{where}: the column {header[column]!r} should hold 0 or 1.")
        ticked = [[header[c] for c in ticks if ticks[c][i]] for i in range(len(rows))]
        return ticked, [header[column] for column in ticks]
    columns = (named or titled) + [column for column in others if column >= len(header)]
    return [[tag for c in columns for tag in _split(row[c], classes)] for row in table], []


def read_tags(path: str | Path, names: Sequence[str], classes: Sequence[str] | None = None) -> Tags:
    """Reads one row a tag, several tags in a row or cell, or a column of ticks for each class.

    Without `classes`, they are the table's own, in alphabetical order.
    """
    images, rows = Names(names), read_rows(path)
    first = next(
        (i for i, row in enumerate(rows) if any(map(images.matches, row.cells))), len(rows)
    )
    titles = {column_key(cell) for row in rows[:first] for cell in row.cells}
    titles = (titles & IMAGE_COLUMNS) or set(filter(_TAG_COLUMN.fullmatch, titles))
    header, rows = split_header(rows, titles)
    if not rows:
        raise InputError(f"{path} has no row below its header.")
    image = find_column(header, IMAGE_COLUMNS) or 0
    class_names = None if classes is None else Names(classes, "class")
    texts, listed = _tag_texts(header, rows, image, class_names)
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
    for row, tags in zip(rows, texts, strict=True):
        index = images.find("".join(row.cells[image : image + 1]), row.where)
        present.setdefault(index, set()).update(class_names.find(tag, row.where) for tag in tags)
    return Tags(class_names.names, present)
