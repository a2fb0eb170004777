"""Weka's relational ARFF: a row for each bag, whose instances are in one quoted value.

SciPy's reader is no use here: it takes neither single quotes nor spaces before a quoted value.
"""

import re
from pathlib import Path
from xml.etree import ElementTree

from miml_jax.errors import InputError
from miml_jax.io.files import read_text
from miml_jax.io.names import Names, find_columns
from miml_jax.sources.tables.table import ColumnHints, Table, numbers, read_labels

_QUOTED = r""""[^"]*"|'[^']*'"""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_VALUE = re.compile(rf"(?:^|,)\s*({_QUOTED}|[^,]*)\s*")


def _label_names(path: Path) -> list[str]:
    """The labels that a Mulan XML file lists."""
    try:
        root = ElementTree.fromstring(read_text(path).strip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path} is not valid XML: {error}.") from error
    if names := [label.get("name", "") for label in root.iterfind(".//{*}label")]:
        return names
    raise InputError(f"{path} lists no <label name=...>.")


def _header(path: Path, lines: list[str]) -> tuple[list[str], int, list[str], int]:
    """The bags' attributes, which is relational, that one's attributes, and the line of @data."""
    outer, inner, relational, inside = list[str](), list[str](), list[int](), False
    for number, line in enumerate(lines):
        if attribute := _ATTRIBUTE.match(line):
            (inner if inside else outer).append(attribute[1].strip("'\""))
            if attribute[2].lower().startswith("relational"):
                relational, inside = [*relational, len(outer) - 1], True
        elif line.lower().startswith("@end"):
            inside = False
        elif line.lower().startswith("@data") and len(relational) == 1:
            return outer, relational[0], inner, number
    raise InputError(f"{path} is not ARFF with one relational attribute and then @data.")


def read_arff(path: Path, hints: ColumnHints, label_xml: str | Path | None) -> Table:
    """The labels are those in the XML file, or else all attributes after the relational one."""
    lines = [line.strip() for line in read_text(path).split("\n")]
    titles, relational, inner, start = _header(path, lines)
    xml = Path(label_xml or path.with_suffix(".xml"))
    labels = find_columns(hints.labels, titles, "--label_columns")
    if not labels and (label_xml or xml.exists()):
        column_names = Names(titles, "attribute")
        labels = sorted(column_names.find(name, str(xml)) for name in _label_names(xml))
    labels = labels or list(range(relational + 1, len(titles)))
    if not labels:
        raise InputError(f"{path}: name the labels with --label_xml or --label_columns.")
    bag = find_columns([hints.bag], titles, "--bag_column")[0] if hints.bag else 0
    ignored = find_columns(hints.ignored, inner, "--ignore_columns")

    names, instances, marks, places = list[str](), [], [], []
    for number, line in enumerate(lines[start + 1 :], start + 2):
        if not line or line.startswith("%"):
            continue
        place = f"{path}, line {number}"
        cells = [cell.strip().strip("'\"") for cell in _VALUE.findall(line)]
        if len(cells) != len(titles):
            raise InputError(f"{place} has {len(cells)} values, not {len(titles)}.")
        names.append(str(len(names) + 1) if bag in (relational, *labels) else cells[bag])
        places.append(f"{place} (bag {names[-1]!r})")
        rows = [
            row.split(",") for row in re.split(r"(?:\\r)?\\n", cells[relational]) if row.strip()
        ]
        if not rows or any(len(row) != len(inner) for row in rows):
            raise InputError(f"{places[-1]} should hold instances of {len(inner)} features.")
        kept = [[cell for c, cell in enumerate(row) if c not in ignored] for row in rows]
        instances.append(numbers(kept, places[-1:] * len(rows)))
        marks.append([cells[column] for column in labels])
    if not names:
        raise InputError(f"{path} has no bag after @data.")
    return Table(names, instances, *read_labels(marks, [titles[c] for c in labels], places))
