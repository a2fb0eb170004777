"""C4.5 files as MUSK and SIVAL use them: a bag, an instance's name, the features and a label."""

from pathlib import Path

from miml_jax.errors import InputError
from miml_jax.io.files import read_text
from miml_jax.io.names import find_columns
from miml_jax.io.rows import Row, is_number
from miml_jax.sources.tables.delimited import from_columns
from miml_jax.sources.tables.table import ColumnHints, Table


def _entries(path: Path) -> list[tuple[str, str]]:
    """Each line's place and text, without its comment and its full stop."""
    lines = (line.partition("|")[0].strip() for line in read_text(path).split("\n"))
    return [
        (f"{path}, line {n}", line.removesuffix(".")) for n, line in enumerate(lines, 1) if line
    ]


def read_c45(path: Path, hints: ColumnHints) -> Table:
    """`path` is either of the two files. The .names file, if there is one, titles the columns."""
    data = path.with_suffix(".data") if path.suffix.lower() == ".names" else path
    rows = [Row(at, [cell.strip() for cell in text.split(",")]) for at, text in _entries(data)]
    if not rows or len(rows[0].cells) < 3:
        raise InputError(f"{data} should have lines of bag, instance, features and label.")
    width, names = len(rows[0].cells), path.with_suffix(".names")
    declared = [t.partition(":") for _, t in _entries(names) if ":" in t] if names.exists() else []
    kinds = [kind.strip().lower() for _, _, kind in declared]
    ignored = [column for column, kind in enumerate(kinds) if kind.startswith("ignore")]
    titles = [str(number + 1) for number in range(width)]
    if declared:
        if len(declared) != width - 1:
            raise InputError(
                f"{names} declares {len(declared)} attributes, but {rows[0].where} has {width - 1}."
            )
        titles = [title.strip() for title, _, _ in declared] + ["class"]
    has_instances = not kinds[1].startswith("continuous") if declared else None
    if has_instances is None:
        has_instances = not all(is_number(row.cells[1]) for row in rows if len(row.cells) > 1)
        if not (has_instances or hints.ignored or hints.bag):
            raise InputError(
                f"Without {names.name} it is not clear whether column 2 of {data} names the "
                "instance. If so, pass --ignore_columns 2; if it is a feature, --bag_column 1."
            )
    ignored += [1] * has_instances + find_columns(hints.ignored, titles, "--ignore_columns")
    [bag] = find_columns([hints.bag], titles, "--bag_column") if hints.bag else [0]
    labels = find_columns(hints.labels, titles, "--label_columns") or [width - 1]
    return from_columns(rows, titles, bag, labels, ignored)
