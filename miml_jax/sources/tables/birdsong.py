"""The HJA bird song layout (Briggs, Fern and Raich 2012): four text files with one prefix."""

import re
from itertools import dropwhile
from pathlib import Path

import numpy as np

from miml_jax.bags import ABSENT, NO_ANSWER, PRESENT, UNKNOWN
from miml_jax.errors import InputError
from miml_jax.io.names import Names, find_columns
from miml_jax.io.rows import Row, is_number, plain, read_rows, split_header
from miml_jax.sources.tables.table import ColumnHints, Table, bag_rows, numbers

_ENDING = re.compile(r"(features|bag_labels|instance_labels|class_names)\.txt$")


def _sibling(path: Path, part: str) -> Path:
    return path.with_name(_ENDING.sub(f"{part}.txt", path.name))


def birdsong_features(path: Path) -> Path | None:
    """The features file, if `path` is one of the four files or their folder."""
    for file in sorted(path.glob("*features.txt")) if path.is_dir() else [path]:
        if _ENDING.search(file.name) and _sibling(file, "bag_labels").exists():
            return _sibling(file, "features")
    return None


def _rows(path: Path) -> list[Row]:
    """The rows below any caption and header. Each starts with the number of a bag or a class."""
    rows = split_header(read_rows(path), {"bagid"})[1]
    below = list(dropwhile(lambda row: not any(map(is_number, row.cells)), rows))
    rows = below if below and is_number(below[0].cells[0]) else rows
    return [Row(where, [plain(cells[0]), *cells[1:]]) for where, cells in rows]


def _pairs(path: Path, meaning: str) -> list[Row]:
    rows = _rows(path)
    for row in rows:
        if len(row.cells) < 2:
            raise InputError(f"{row.where} should have {meaning}.")
    return rows


def read_birdsong(path: Path, hints: ColumnHints) -> Table:
    """Classes are numbered from 1, and an instance label of -1 is unknown."""
    rows = _pairs(path, "a bag and the features of one instance")
    if not rows:
        raise InputError(f"{path} has no row below its header.")
    if ragged := [row for row in rows if len(row.cells) != len(rows[0].cells)]:
        raise InputError(f"{ragged[0].where} has another number of values than {rows[0].where}.")
    places = [f"{row.where} (bag {row.cells[0]!r})" for row in rows]
    columns = [str(number + 1) for number in range(len(rows[0].cells))]
    ignored = {0, *find_columns(hints.ignored, columns, "--ignore_columns")}
    kept = [[cell for c, cell in enumerate(row.cells) if c not in ignored] for row in rows]
    features = numbers(kept, places)
    members = bag_rows([row.cells[0] for row in rows])
    titled = [row.cells for row in _pairs(_sibling(path, "class_names"), "a number and a name")]
    classes, bags = Names([cells[0] for cells in titled], "class"), Names(list(members), "bag")
    tags = np.full((len(members), len(titled)), UNKNOWN, np.int8)
    for where, (bag, *labels) in _rows(_sibling(path, "bag_labels")):
        tags[bags.find(bag, where)] = ABSENT
        present = [classes.find(plain(label), where) for label in labels if label]
        tags[bags.find(bag, where), present] = PRESENT
    regions = None
    if (file := _sibling(path, "instance_labels")).exists():
        answers = _pairs(file, "a bag and a class, or -1 for unknown")
        if [row.cells[0] for row in answers] != [row.cells[0] for row in rows]:
            raise InputError(f"{file} does not list the same instances as {path}.")
        said = [(plain(cells[1]), where) for where, cells in answers]
        found = [NO_ANSWER if label == "-1" else classes.find(label, at) for label, at in said]
        regions = [np.take(found, indices) for indices in members.values()]
    instances = [features[indices] for indices in members.values()]
    names = [" ".join(cells[-1].split()) for cells in titled]
    return Table(list(members), instances, names, tags, regions)
