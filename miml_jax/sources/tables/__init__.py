"""Ready-made bags: relational ARFF, C4.5, CSV, MATLAB, and the HJA bird song files."""

from collections.abc import Sequence
from pathlib import Path

from miml_jax.errors import InputError
from miml_jax.io.dataset import Dataset
from miml_jax.sources.tables.arff import read_arff
from miml_jax.sources.tables.birdsong import birdsong_features, read_birdsong
from miml_jax.sources.tables.c45 import read_c45
from miml_jax.sources.tables.delimited import read_delimited
from miml_jax.sources.tables.matlab import read_matlab
from miml_jax.sources.tables.table import ColumnHints, to_dataset


def read_table(
    path: str | Path,
    bag_column: str | None = None,
    label_columns: Sequence[str] = (),
    ignore_columns: Sequence[str] = (),
    label_xml: str | Path | None = None,
) -> Dataset:
    """The bags in a file, whose suffix tells its format. Features are left as they are.

    The options settle a layout that the file leaves open. A column is given by its title or by its
    number from 1, and in a MATLAB file by the name of a variable.
    """
    path = Path(path)
    hints = ColumnHints(bag_column, tuple(label_columns), tuple(ignore_columns))
    if features := birdsong_features(path):
        return to_dataset(read_birdsong(features, hints), path)
    if not path.is_file():
        raise InputError(f"{path} is not a file.")
    match path.suffix.lower():
        case ".arff":
            table = read_arff(path, hints, label_xml)
        case ".mat":
            table = read_matlab(path, hints)
        case ".data" | ".names":
            table = read_c45(path, hints)
        case _:
            table = read_delimited(path, hints)
    return to_dataset(table, path)
