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
from miml_jax.io.class_files import Entry, read_entries
from miml_jax.io.names import fold

MAX_CLASSES = 255  # a palette has 256 entries, and one is for no class
VOID_NAMES = frozenset({"void", "unlabelled", "unlabeled", "__ignore__"})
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
    counted: tuple[int, ...] = ()  # those of things, which are told apart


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


def is_background(name: str) -> bool:
    return fold(name).strip("_") == "background"


def with_background(classes: Classes) -> Classes:
    """With a last class of that name, unless there is one."""
    if any(map(is_background, classes.names)):
        return classes
    if len(classes.names) == MAX_CLASSES:
        raise InputError(f"With a background, the classes pass the limit of {MAX_CLASSES}.")
    spare = default_colours(len(classes.names) + 1)[::-1]
    colour = next(one for one in spare if not (classes.colours == one).all(axis=1).any())
    indices = (*classes.indices, max(classes.indices, default=-1) + 1)
    colours = np.vstack([classes.colours, colour])
    return classes._replace(names=(*classes.names, "background"), colours=colours, indices=indices)


def _checked(entries: Sequence[Entry], source: str) -> Classes:
    kept: list[Entry] = []
    for entry in entries:
        name = " ".join(entry.name.split())
        if fold(name) in VOID_NAMES:
            continue
        if not fold(name) or fold(name) in (fold(other.name) for other in kept):
            raise InputError(f"{entry.where}: the class name {name!r} is empty or given twice.")
        if any(
            entry.number == o.number or (entry.colour and entry.colour == o.colour) for o in kept
        ):
            raise InputError(
                f"{entry.where}: {name!r} has the colour or index of an earlier class."
            )
        kept.append(entry._replace(name=name))
        if len(kept) > MAX_CLASSES:
            raise InputError(f"{source} has more classes than the limit of {MAX_CLASSES}.")
    if not kept:
        raise InputError(f"{source} names no class.")
    _, names, indices, colours = zip(*kept, strict=True)
    palette = np.array(colours, np.uint8) if all(colours) else default_colours(len(names))
    return Classes(names, palette, indices, all(colours))


def read_classes(source: str | Path) -> Classes:
    """From a file of `class_files`, from `msrc` or `voc`, or from names such as `cow,grass`."""
    text = str(source)
    if os.path.exists(text) and not os.path.isdir(text):  # noqa: PTH110, PTH112  Path raises on long text
        return _checked(read_entries(Path(text)), text)
    if fold(text) in ("msrc", "voc"):
        return _built_in(fold(text))
    if "," not in text:
        raise InputError(
            f"There is no file {text}. Classes come from a file, from `msrc` or `voc`, or from "
            "names with commas, such as `cow,grass` or `cow,`."
        )
    names = [name.strip() for name in text.split(",") if name.strip() not in ("", "__ignore__")]
    return _checked([Entry("--classes", name, at) for at, name in enumerate(names)], "--classes")
