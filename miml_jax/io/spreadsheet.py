"""Writes CSV files in which text stays text when a spreadsheet opens them."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from miml_jax.io.files import replacing

_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def _guard(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unguard(cell: str) -> str:
    """A cell as it was before `write_csv` put an apostrophe in front of it."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Text that would start a formula gets a leading apostrophe. Pass numbers as numbers."""
    text = io.StringIO()
    # With "\n" alone as the end of a row, a cell with a carriage return would not be quoted.
    writer, lines = csv.writer(text, lineterminator="\r\n"), []
    for row in (header, *rows):
        writer.writerow(map(_guard, row))
        lines.append(text.getvalue()[:-2] + "\n")
        text.seek(0)
        text.truncate()
    with replacing(path) as file:
        file.write("".join(lines).encode(errors="backslashreplace"))
