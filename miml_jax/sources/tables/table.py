"""What all table formats share: numbers, labels, and rows grouped into bags."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real

from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, PRESENT, UNKNOWN, pack, unannotated
from miml_jax.errors import InputError
from miml_jax.io.classes import MAX_CLASSES, default_colours
from miml_jax.io.dataset import Dataset, Recipe
from miml_jax.io.names import fold
from miml_jax.io.rows import plain

POSITIVE = "positive"  # the one class of a binary set
MAX_VALUES = 2**30  # in the padded bags
_TRUTH = dict.fromkeys(("1", "true", "yes", "positive", "pos"), PRESENT)
_TRUTH |= dict.fromkeys(("0", "-1", "false", "no", "negative", "neg"), ABSENT)
_TRUTH |= dict.fromkeys(("", "?", "na", "n/a", "nan", "null"), UNKNOWN)


class ColumnHints(NamedTuple):
    """What the user has said of the columns."""

    bag: str | None = None
    labels: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()


class Table(NamedTuple):
    names: Sequence[str]
    instances: Sequence[Real[np.ndarray, "instance feature"]]  # for each bag
    classes: Sequence[str]
    tags: Int[np.ndarray, "bag classes"]  # PRESENT, ABSENT or UNKNOWN
    # A class, NO_CLASS or NO_ANSWER for each instance.
    regions: Sequence[Int[np.ndarray, "instance"]] | None = None


def truth(cell: str) -> int | None:
    """PRESENT, ABSENT or UNKNOWN, or None if the cell is not a yes or a no."""
    return _TRUTH.get(plain(fold(cell)))


def _is_decimal(cell: str, mark: str) -> bool:
    is_last = cell.rfind(mark) > cell.rfind("." if mark == "," else ",")
    return is_last and not re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+", cell)


def numbers(
    cells: Sequence[Sequence[str]], places: Sequence[str]
) -> Float[np.ndarray, "row column"]:
    """Rows of finite numbers. `places` says where each row is, for messages."""
    try:
        values = np.array(cells, float)
        if np.isfinite(values).all():
            return values
    except ValueError:
        pass
    # The decimal mark is that of most numbers in which it cannot be marking thousands.
    flat = [cell.replace("−", "-") for row in cells for cell in row]
    votes = {mark: sum(_is_decimal(cell, mark) for cell in flat) for mark in ".,"}
    decimal, thousands = sorted(".,", key=lambda mark: -votes[mark])
    grouped = re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{thousands}\d{{3}})+(\{decimal}\d+)?")

    has_both = any(decimal in cell and grouped.fullmatch(cell) for cell in flat)

    def number(cell: str, place: str) -> float:
        text = cell.replace("−", "-")
        if has_both and grouped.fullmatch(text):
            text = text.replace(thousands, "")
        try:
            value = np.nan if thousands in text else float(text.replace(decimal, "."))
        except ValueError:
            value = np.nan
        if not np.isfinite(value):
            raise InputError(
                f"{place}: the feature {cell[:40]!r} is not a finite number such as "
                f"1234{decimal}5. Correct it, or leave its column out with --ignore_columns."
            )
        return value

    return np.array([[number(c, at) for c in row] for row, at in zip(cells, places, strict=True)])


def read_labels(
    cells: Sequence[Sequence[str]], titles: Sequence[str], places: Sequence[str]
) -> tuple[list[str], Int[np.ndarray, "row classes"]]:
    """Classes and each row's tags, from yes-or-no columns or from one column of names."""
    meanings = {cell: truth(cell) for cell in {cell for row in cells for cell in row}}
    if None not in meanings.values():
        tags = np.array([[meanings[cell] for cell in row] for row in cells], np.int8)
        return [POSITIVE] if len(titles) == 1 else list(titles), tags
    if len(titles) > 1:
        place, cell = next(
            (at, c)
            for row, at in zip(cells, places, strict=True)
            for c in row
            if meanings[c] is None
        )
        raise InputError(f"{place}: the label {cell!r} is not 0 or 1. See --label_columns.")
    parts = {
        cell: [plain(part.strip()) for part in re.split("[;|,]", cell) if part.strip()]
        for cell, meaning in meanings.items()
        if meaning != UNKNOWN
    }
    spellings = {fold(name): name for name in sorted(n for names in parts.values() for n in names)}
    if len(spellings) > MAX_CLASSES:
        raise InputError(
            f"{places[0]}: the column {titles[0]!r} has over {MAX_CLASSES} different labels. Name "
            "the right one with --label_columns."
        )
    keys = sorted(spellings, key=lambda key: (len(key) if key.isdigit() else np.inf, key))
    rows = {
        cell: np.where(np.isin(keys, [fold(name) for name in names]), PRESENT, ABSENT)
        for cell, names in parts.items()
    }
    tags = np.array([rows.get(row[0], [UNKNOWN] * len(keys)) for row in cells], np.int8)
    return [spellings[key] for key in keys], tags


def bag_rows(bags: Sequence[str]) -> dict[str, list[int]]:
    """The rows of each bag, in order of first appearance."""
    rows: dict[str, list[int]] = {}
    for row, bag in enumerate(bags):
        rows.setdefault(bag, []).append(row)
    return rows


def from_rows(
    bags: Sequence[str],
    features: Real[np.ndarray, "row feature"],
    classes: Sequence[str],
    tags: Int[np.ndarray, "row classes"],
) -> Table:
    """Groups instances. If their tags differ within any bag, those are instance labels."""
    rows = bag_rows(bags)
    groups = [tags[members] for members in rows.values()]
    regions = None
    if any((group != group[0]).any() for group in groups):
        present = tags == PRESENT
        labels = np.where(present.sum(axis=1) == 1, present.argmax(axis=1), NO_ANSWER)
        labels[(tags == ABSENT).all(axis=1)] = NO_CLASS
        regions = [labels[members] for members in rows.values()]
    # PRESENT > UNKNOWN > ABSENT, which is just how a bag's tag follows from its instances'.
    bag_tags = np.array([group.max(axis=0) for group in groups])
    return Table(list(rows), [features[m] for m in rows.values()], classes, bag_tags, regions)


def to_dataset(table: Table, path: Path) -> Dataset:
    if len(set(table.names)) < len(table.names):
        twice = next(name for name, rows in bag_rows(table.names).items() if len(rows) > 1)
        raise InputError(f"{path} has two bags named {twice!r}.")
    largest = max((bag.size for bag in table.instances), default=0)
    if largest * len(table.names) > MAX_VALUES:
        raise InputError(
            f"{path}: padded to the largest, the bags would pass the limit of {MAX_VALUES:,} "
            "values. Split or sample the largest bags."
        )
    try:
        bags = pack(table.instances, names=table.names)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    count = len(table.classes)
    annotations = unannotated(bags, count)
    annotations.tags[:] = table.tags
    if table.regions is not None:
        annotations.regions[bags.mask] = np.concatenate(table.regions)
    pixels = np.asarray(annotations.regions[..., None] == np.arange(count), np.float32)
    names, classes, recipe = tuple(table.names), tuple(table.classes), Recipe("table", "table")
    return Dataset(names, classes, bags, annotations, pixels, recipe, default_colours(count))
