"""Class names, with the colours and indices that stand for them in masks."""

import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import UInt8
from skimage.color import rgb2lab

from miml_jax.errors import InputError
from miml_jax.io.names import fold
from miml_jax.io.rows import Row, find_column, read_rows, split_header

MAX_CLASSES = 255  # a palette has 256 entries, and one is for no class
VOID_NAMES = frozenset({"void", "unlabelled", "unlabeled", "__ignore__"})
_NAME_COLUMNS = frozenset({"class", "classes", "classname", "name", "label", "labels", "category"})
# Both sets take their colours from one palette; a dash is an entry that is not a class.
_MSRC = (
    "- building grass tree cow - sheep sky - aeroplane water face car bicycle flower sign bird "
    "book chair - - road cat dog body boat"
)
_FIRST_COLOURS = (68, 153, 238), (255, 119, 0), (221, 51, 204), (34, 187, 85), (255, 221, 0)
_VOC = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse "
    "motorbike person pottedplant sheep sofa train tvmonitor"
)


class Classes(NamedTuple):
    names: tuple[str, ...]
    colours: UInt8[np.ndarray, "classes 3"]
    indices: tuple[int, ...]  # each class's value in an index mask
    coloured: bool  # whether the colours were given, and so can be looked for in masks


@functools.cache
def _palette(count: int) -> UInt8[np.ndarray, "count 3"]:
    """After the first few, each colour is the farthest in CIELAB from those before it.

    Greys, and colours too dark or too pale for one of the page's two themes, are left out.
    """
    grid = (17 * np.indices((16, 16, 16)).reshape(3, -1).T).astype(np.uint8)
    lab = rgb2lab(grid)
    usable = (abs(lab[:, 0] - 66) < 24) & (np.hypot(lab[:, 1], lab[:, 2]) > 25)
    grid, lab = grid[usable], lab[usable] * (1.5, 1, 1)
    chosen, distances = list[int](), np.full(len(grid), np.inf)
    for turn in range(count):
        if turn < len(_FIRST_COLOURS):
            chosen.append(int(np.abs(grid - np.array(_FIRST_COLOURS[turn])).sum(axis=1).argmin()))
        else:
            chosen.append(int(distances.argmax()))
        distances = np.minimum(distances, np.linalg.norm(lab - lab[chosen[-1]], axis=1))
    return grid[chosen]


def default_colours(count: int) -> UInt8[np.ndarray, "count 3"]:
    """Colours that are easy to tell apart. A class keeps its colour when more are added."""
    return _palette(max(count, MAX_CLASSES + 1))[:count].copy()


def named_classes(names: Sequence[str]) -> Classes:
    """Classes in the given order, with default colours."""
    return Classes(tuple(names), default_colours(len(names)), tuple(range(len(names))), False)


def _voc_colour(index: int) -> list[int]:
    """The index's bits, dealt in turn to red, green and blue from their top bits down."""
    return [sum((index >> 3 * i + c & 1) << 7 - i for i in range(3)) for c in range(3)]


def _built_in(name: str) -> Classes:
    entries = enumerate((_MSRC if name == "msrc" else _VOC).split())
    kept = {entry: _voc_colour(index) for index, entry in entries if entry != "-"}
    colours = np.array(list(kept.values()), np.uint8)
    return named_classes(list(kept))._replace(colours=colours, coloured=True)


def _colour(row: Row, columns: Sequence[int]) -> list[int]:
    try:
        values = [float(row.cells[column]) for column in columns]
    except (ValueError, IndexError):
        values = [-1]
    if not all(value in range(256) for value in values):
        raise InputError(f"{row.where}: expected class,r,g,b with whole numbers from 0 to 255.")
    return [int(value) for value in values]


def _from_rows(rows: list[Row], source: str) -> Classes:
    header, body = split_header(rows, {"r", "red"} if len(rows[-1].cells) > 3 else ())
    if not header and fold(rows[0].cells[0]) in ("class", "classes"):
        body = rows[1:]
    channels = [find_column(header, {word, word[0]}) for word in ("red", "green", "blue")]
    columns = [column for column in channels if column is not None]
    coloured = len(columns) == 3 or any(
        len(row.cells) > 1 and row.cells[-1].isdigit() for row in body
    )
    if not coloured:
        if numbered := [row for row in body if len(row.cells) > 1 and row.cells[0].isdigit()]:
            raise InputError(f"{numbered[0].where}: expected a name alone, or class,r,g,b.")
        one_line = len(body) == 1
        body = [
            Row(row.where, [name])
            for row in body
            for name in (row.cells if one_line else [", ".join(row.cells)])
            if name
        ]
    column = find_column(header, _NAME_COLUMNS) or 0
    # LabelMe's lists start with __ignore__, which takes no index.
    body = [
        row for row in body if row.cells[0] != "__ignore__" and not row.cells[0].startswith("# ")
    ]
    names, colours, indices = list[str](), list[list[int]](), list[int]()
    for index, row in enumerate(body):
        colour = _colour(row, columns if len(columns) == 3 else (1, 2, 3)) if coloured else []
        name = " ".join("".join(row.cells[column : column + 1]).split())
        if fold(name) in VOID_NAMES:
            continue
        if not name or fold(name) in map(fold, names):
            raise InputError(f"{row.where}: the class name {name!r} is empty or given twice.")
        if coloured and colour in colours:
            raise InputError(f"{row.where}: {name!r} has the colour of an earlier class.")
        names, colours, indices = [*names, name], [*colours, colour], [*indices, index]
        if len(names) > MAX_CLASSES:
            raise InputError(f"{source} has more classes than the limit of {MAX_CLASSES}.")
    if not names:
        raise InputError(f"{source} names no class.")
    palette = np.array(colours, np.uint8) if coloured else default_colours(len(names))
    return Classes(tuple(names), palette, tuple(indices), coloured)


def read_classes(source: str | Path) -> Classes:
    """From a file of names, a `class,r,g,b` table, `msrc`, `voc`, or names such as `cow,grass`."""
    text = str(source)
    if os.path.exists(text) and not os.path.isdir(text):  # noqa: PTH110, PTH112  Path raises on long text
        return _from_rows(read_rows(text), text)
    if fold(text) in ("msrc", "voc"):
        return _built_in(fold(text))
    if "," not in text:
        raise InputError(
            f"There is no file {text}. Classes come from a file, from `msrc` or `voc`, or from "
            "names with commas, such as `cow,grass` or `cow,`."
        )
    names = [name.strip() for name in text.split(",") if name.strip()]
    return _from_rows([Row("--classes", [name]) for name in names or [""]], "--classes")
