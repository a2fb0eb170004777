"""Tables with a row for each instance: a bag column, label columns and features."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from miml_jax.errors import InputError
from miml_jax.io.names import find_columns
from miml_jax.io.rows import Row, column_key, is_number, plain, read_rows
from miml_jax.sources.tables.table import ColumnHints, Table, from_rows, numbers, read_labels, truth

_BAG = re.compile(r"(bag|molecule|group|image)(id|name|number|index)?")
_LABEL = re.compile(r"(bag|instance)?(label|class|target|tag)s?")
_SERIAL = re.compile(
    r"(instance|conformation|segment|region)(id|name|number|index)?|id|index|unnamed\d+|"
)


def from_columns(
    rows: Sequence[Row], titles: Sequence[str], bag: int, labels: list[int], ignored: list[int]
) -> Table:
    """The bags, once each column's part is known. The columns not named are the features."""
    features = [c for c in range(len(titles)) if c not in (bag, *labels, *ignored)]
    if not features or not rows:
        raise InputError("The table has no instance, or no column is left for the features.")
    for row in rows:
        if len(row.cells) != len(titles):
            raise InputError(f"{row.where} has {len(row.cells)} values, not {len(titles)}.")
        if not row.cells[bag]:
            raise InputError(f"{row.where} names no bag.")
    places = [f"{row.where} (bag {row.cells[bag]!r})" for row in rows]
    values = numbers([[row.cells[c] for c in features] for row in rows], places)
    marks = [[row.cells[c] for c in labels] for row in rows]
    classes, tags = read_labels(marks, [titles[c] for c in labels], places)
    return from_rows([plain(row.cells[bag]) for row in rows], values, classes, tags)


def _split(rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The header, if there is one, and the rows of instances."""
    if all(len(row.cells) == 1 for row in rows):  # spaces separate, as NumPy's savetxt has it
        rows = [Row(where, cells[0].split()) for where, cells in rows]
    width = Counter(len(row.cells) for row in rows[::-1]).most_common(1)[0][0]
    first = next(i for i, row in enumerate(rows) if len(row.cells) >= min(width, 3))  # no captions
    top, *body = rows[first:]
    titled = any(_BAG.fullmatch(column_key(cell)) for cell in top.cells) and not any(
        a == b for a, b in zip(top.cells, rows[-1].cells, strict=False) if not is_number(a)
    )
    is_pandas = top.cells == ["", *map(str, range(len(top.cells) - 1))]
    if titled or is_pandas or not any(map(is_number, top.cells)):
        body = [row for row in body if row.cells != top.cells]
        # `read_rows` drops empty cells at the end, and a label there may well be empty.
        return top.cells, [Row(w, c + [""] * (len(top.cells) - len(c))) for w, c in body]
    return [], [top, *body]


def _looks_like_bags(column: Sequence[str]) -> bool:
    """Names or whole numbers that come in runs, and are more than a yes or a no."""
    runs = [cell for cell, _ in itertools.groupby(column)]
    whole = all(cell.isdigit() or not is_number(cell) for cell in runs)
    return whole and 2 < len(set(runs)) == len(runs) < len(column)


def _counts_rows(column: Sequence[str], bags: Sequence[str]) -> bool:
    """Whether the column goes up by one from each row to the next of its bag."""
    if not all(cell.isdigit() for cell in column):
        return False
    pairs = itertools.pairwise(zip(bags, map(int, column), strict=True))
    return {b - a for (bag, a), (same, b) in pairs if bag == same} == {1}


def read_delimited(path: Path, hints: ColumnHints) -> Table:
    """Columns are told by their titles, or else the first two and the last by their values."""
    header, rows = _split(read_rows(path))
    if not rows:
        raise InputError(f"{path} has no row below its header.")
    width = len(header or rows[0].cells)
    titles = header or [str(number + 1) for number in range(width)]
    ignored = find_columns(hints.ignored, titles, "--ignore_columns")
    bags = find_columns([hints.bag] if hints.bag else [], titles, "--bag_column")
    labels = find_columns(hints.labels, titles, "--label_columns")

    def free(columns: Sequence[int]) -> list[int]:
        return [
            c for c in sorted(set(columns)) if c < width and c not in (*ignored, *bags, *labels)
        ]

    def titled(pattern: re.Pattern[str]) -> list[int]:
        return free([c for c, title in enumerate(header) if pattern.fullmatch(column_key(title))])

    def values(column: int) -> list[str]:
        return [plain(row.cells[column]) for row in rows if column < len(row.cells)]

    def only(found: list[int], what: str, flag: str) -> list[int]:
        if len(found) != 1:
            options = f" It could be {' or '.join(titles[c] for c in found)}." if found else ""
            raise InputError(
                f"{path}: it is not clear which column holds the {what}.{options} Give its title, "
                f"or its number from 1, with {flag}."
            )
        return found

    ignored += [
        column
        for column in free([0])
        if header and re.fullmatch(r"|unnamed\d+", column_key(header[0]))
    ]
    if not bags:
        found = titled(_BAG) or [c for c in free([0, 1, width - 1]) if _looks_like_bags(values(c))]
        bags = only(found, "bag", "--bag_column")
    if not labels:
        found = titled(_LABEL) or [
            c for c in free([0, 1, width - 1]) if None not in map(truth, set(values(c)))
        ]
        if not titled(_LABEL):  # a like column beside the last may be another class, or a feature
            beside = free([width - 2] if width - 1 in found else [])
            found = [c for c in beside if None not in map(truth, set(values(c)))] + found
        labels = only(found, "label", "--label_columns (several are separated by commas)")
    ignored += titled(_SERIAL)
    for column in free([] if header else [0, 1, 2]):
        cells = values(column)
        if len(set(cells)) == len(cells) and not any(map(is_number, cells)):
            ignored.append(column)  # the instances' names
        elif not hints.bag and len(cells) == len(rows) and _counts_rows(cells, values(bags[0])):
            raise InputError(
                f"{path}: column {column + 1} seems to number the instances. Leave it out with "
                f"--ignore_columns {column + 1}, or keep it by giving --bag_column {bags[0] + 1}."
            )
    return from_columns(rows, titles, bags[0], labels, ignored)
