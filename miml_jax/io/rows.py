"""The rows of a table, however a spreadsheet or a person separated its cells."""

import csv
import io
import logging
import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from miml_jax.errors import InputError
from miml_jax.io.files import read_text
from miml_jax.io.names import fold
from miml_jax.io.spreadsheet import unguard

IMAGE_COLUMNS = frozenset(
    {"image", "images", "imagename", "imageid", "imagepath", "img", "photo", "picture"}
    | {"file", "filename", "filepath", "path", "name", "bag", "bagid"}
)


class Row(NamedTuple):
    where: str  # the file and the line, to start a message with
    cells: list[str]  # stripped, without the empty ones at the end


def _delimiter(text: str) -> str:
    """The separator that most lines have; of equals, the one that comes first in a line."""
    if declared := re.match(r"sep=(.)\n", text):
        return declared[1]
    lines = [re.sub(r'"[^"]*"', "x", line) for line in text.split("\n", 200)[:200]]

    def rank(mark: str) -> tuple[int, int]:
        places = [line.index(mark) for line in lines if mark in line.rstrip(" \t")]
        return len(places), -sum(places)

    return max(",;\t|", key=rank)


def read_rows(path: str | Path, has_totals: bool = True) -> list[Row]:
    """The rows that are not blank. Cells are separated by commas, semicolons, tabs or bars."""
    text = read_text(path)
    reader = csv.reader(io.StringIO(text), delimiter=_delimiter(text), skipinitialspace=True)
    rows = []
    try:
        for raw in reader:
            cells = [unguard(cell.strip()) for cell in raw]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (reader.line_num == 1 and cells[0].startswith("sep=")):
                rows.append(Row(f"{path}, line {reader.line_num}", cells))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
    if not rows:
        raise InputError(f"{path} is empty.")
    first, *sums = rows[-1].cells
    if (
        has_totals
        and len(rows) > 1
        and fold(first) in ("total", "sum")
        and any(map(is_number, sums))
    ):
        logging.getLogger(__name__).warning("%s is left out as a row of totals.", rows.pop().where)
    return rows


def is_number(cell: str) -> bool:
    return re.fullmatch(r"[-+−]?[\d.,]*\d[.,]?([eE][-+]?\d+)?", cell) is not None


def plain(cell: str) -> str:
    """A whole number in its plainest form: `1.0`, `+1` and `1.00e+00` are `1`. Text stays."""
    if not cell.isdigit() and re.fullmatch(r"[-+−]?\d+([.,]0*|(\.\d*)?[eE][-+]?\d+)?", cell):
        value = float(cell.replace("−", "-").replace(",", "."))
        return str(int(value)) if value.is_integer() else cell
    return cell


def column_key(title: str) -> str:
    """A column's title without capitals, spaces and punctuation: `File_Name` is `filename`."""
    return re.sub(r"[\W_]", "", fold(title))


def split_header(rows: list[Row], titles: Collection[str]) -> tuple[list[str], list[Row]]:
    """The header's cells and the rows below it, or no cells and all rows.

    The header is the first of the top rows with a `column_key` in `titles`. What stands above it
    is a caption, and its repeats further down come from joining files.
    """
    for index, row in enumerate(rows[:6]):
        if any(column_key(cell) in titles for cell in row.cells):
            return row.cells, [other for other in rows[index + 1 :] if other.cells != row.cells]
    return [], rows


def find_column(header: list[str], titles: Collection[str]) -> int | None:
    """The first column whose `column_key` is in `titles`."""
    return next((i for i, cell in enumerate(header) if column_key(cell) in titles), None)
