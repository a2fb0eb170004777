"""MATLAB files: a cell array of bags, a matrix with bag numbers, or a PRTools data set."""

import math
import re
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse
from jaxtyping import Int, Shaped

from miml_jax.bags import ABSENT, NO_CLASS
from miml_jax.errors import InputError
from miml_jax.sources.tables.table import MAX_VALUES, ColumnHints, Table, from_rows, read_labels

Variables = dict[str, Shaped[np.ndarray, "..."]]


def _texts(values: Shaped[np.ndarray, "..."]) -> list[str]:
    """A vector of numbers, a matrix of characters or a cell array, as strings."""
    items = (np.ravel(item)[0] if np.size(item) else "" for item in values.ravel())
    return [x.strip() if isinstance(x, str) else f"{x:.15g}" for x in items]


def _choose(path: Path, found: Sequence[str], given: str | None, what: str, flag: str) -> str:
    if given in found or (given is None and len(found) == 1):
        return given or found[0]
    if not found:
        raise InputError(f"{path} has no variable that could hold the {what}.")
    raise InputError(f"{path}: the {what} could be in {' or '.join(found)}. Choose with {flag}.")


def _labels(
    path: Path, variables: Variables, count: int, hints: ColumnHints
) -> tuple[list[str], Int[np.ndarray, "row classes"]]:
    """Classes and tags for `count` rows, from the one matrix of that length that holds labels."""
    found = [
        name
        for name, value in variables.items()
        if value.dtype.kind in "biufO" and value.ndim == 2 and count in value.shape
    ]
    numeric = [name for name in found if variables[name].dtype != object]
    marks = [name for name in numeric if np.isin(variables[name], (-1, 0, 1)).all()]
    # A cell array of text could as well name the bags, so only its own name tells.
    texts = [name for name in found if re.search("label|class|target", name, re.IGNORECASE)]
    given = hints.labels[0] if hints.labels else None
    name = _choose(
        path, found if given else marks or numeric or texts, given, "labels", "--label_columns"
    )
    matrix = variables[name]
    # Zhou and Zhang's `target` has a column for each bag, which tells for a square matrix.
    if len(matrix) != count or (matrix.shape[1] == count and "target" in name):
        matrix = matrix.T
    titles = [str(number + 1) for number in range(matrix.shape[1])]
    for other, value in variables.items():
        if "name" in other and value.dtype.kind in "OU" and value.size == len(titles):
            titles = _texts(value)
    return read_labels([_texts(row) for row in matrix], titles, [f"{path}, {name}"] * count)


def _prtools(path: Path, record: np.void) -> Table:
    names = record["lablist"]
    names = _texts(names[0, 0] if names.dtype == object else names)
    marks = [[names[int(index) - 1] if index else "?"] for index in record["nlab"][:, 0]]
    bags = _texts(record["ident"][0, 0]["milbag"])
    return from_rows(bags, record["data"], *read_labels(marks, ["class"], [str(path)] * len(bags)))


def _dense(value: Any) -> Shaped[np.ndarray, "..."]:
    if scipy.sparse.issparse(value) and math.prod(value.shape) > MAX_VALUES // 8:
        raise ValueError(
            f"a sparse matrix of {value.shape} is past the limit of {MAX_VALUES // 8:,} values"
        )
    return value.toarray() if scipy.sparse.issparse(value) else np.asarray(value)


def _is_bags(value: Shaped[np.ndarray, "..."]) -> bool:
    if value.dtype != object or not value.size:
        return False
    return _dense(value.flat[0]).dtype.kind in "biuf"


def _labels_instances(value: Shaped[np.ndarray, "..."], bags: Shaped[np.ndarray, "..."]) -> bool:
    """Whether a cell array has a whole number for each instance of the `bags`."""
    if value is bags or value.size != bags.size:
        return False
    pairs = zip(map(_dense, value.ravel()), bags.ravel(), strict=True)
    return all(own.size == bag.shape[0] and (own % 1 == 0).all() for own, bag in pairs)


def _with_instance_labels(path: Path, table: Table, cells: Shaped[np.ndarray, "..."]) -> Table:
    """Classes count from 1, or else from 0: whichever agrees with the bags' labels."""
    for first in (1, 0):
        own = [_dense(cell).ravel().astype(int) - first for cell in cells.ravel()]
        if all(
            (x < len(tags)).all() and (tags[x[x >= 0]] != ABSENT).all()
            for x, tags in zip(own, table.tags, strict=True)
        ):
            return table._replace(regions=[np.where(x < 0, NO_CLASS, x) for x in own])
    raise InputError(f"{path}: the instances' labels contradict those of their bags.")


def _read(path: Path, variables: Variables, hints: ColumnHints) -> Table:
    for value in variables.values():
        if {"data", "nlab", "ident"} <= set(value.dtype.names or ()):
            return _prtools(path, value[0, 0])
    for name, value in list(variables.items()):
        if value.dtype.names and value.size == 1:  # a struct's fields count as variables
            fields = variables.pop(name).flat[0]
            variables |= {f"{name}.{key}": _dense(fields[key]) for key in value.dtype.names}
    if cells := [name for name, value in variables.items() if _is_bags(value)]:
        marks = [
            a for a in cells if any(_labels_instances(variables[a], variables[b]) for b in cells)
        ]
        marks = [name for name in marks if name != hints.bag][: len(cells) - 1]
        held = [name for name in cells if name not in marks]
        bags = variables.pop(_choose(path, held, hints.bag, "bags", "--bag_column"))
        own = [variables.pop(name) for name in marks if _labels_instances(variables[name], bags)]
        if min(bags.shape) > 1:  # a row for each bag: its instances, then its label
            variables = {"labels": np.array([[np.max(label)] for label in bags[:, 1]])}
            bags = bags[:, 0]
        names = [str(number + 1) for number in range(bags.size)]
        labels = _labels(path, variables, bags.size, hints)
        table = Table(names, [*map(_dense, bags.ravel())], *labels)
        return _with_instance_labels(path, table, own[0]) if own else table
    found = [name for name in variables if hints.bag or "bag" in name.lower()]
    ids = _texts(variables.pop(_choose(path, found, hints.bag, "bags", "--bag_column")))
    features = variables.pop(max(variables, key=lambda name: variables[name].size))
    if len(features) != len(ids):
        raise InputError(f"{path} has {len(ids)} bag numbers for {len(features)} instances.")
    return from_rows(ids, features, *_labels(path, variables, len(ids), hints))


def read_matlab(path: Path, hints: ColumnHints) -> Table:
    try:
        variables = {
            name: _dense(value)
            for name, value in scipy.io.loadmat(path, spmatrix=False).items()
            if not name.startswith("__")
        }
        return _read(path, variables, hints)
    except InputError:
        raise
    except NotImplementedError as error:
        raise InputError(f"{path} is in MATLAB's 7.3 format. Save it with -v7.") from error
    except (
        ValueError,
        TypeError,
        LookupError,
        OSError,
        zlib.error,
        scipy.io.matlab.MatReadError,
    ) as error:
        raise InputError(f"{path} is not a MATLAB file of bags: {error}.") from error
