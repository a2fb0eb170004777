"""Saves and loads a NamedTuple of arrays and kernels: arrays through Orbax, the rest as JSON.

Each save is a new numbered Orbax step. It is read back, and the JSON file is switched to it last,
so a kill at any moment leaves either the old value or the new one.
"""

import dataclasses
import json
import shutil
import tempfile
import typing
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Shaped

from miml_jax import kernels
from miml_jax.errors import InputError
from miml_jax.io.files import read_json, replacing

_KERNELS = {
    "linear": kernels.Linear,
    "polynomial": kernels.Polynomial,
    "rbf": kernels.RBF,
    "chi-squared": kernels.ChiSquared,
    "scaled": kernels.Scaled,
    "columns": kernels.Columns,
    "mixture": kernels.Mixture,
}


def _flatten(value: Any, arrays: dict[str, Shaped[np.ndarray, "..."]]) -> Any:
    """`value` as JSON, with its arrays moved into `arrays`."""
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        array = np.asarray(value)
        if array.size == 0:  # Orbax rejects these
            return {"empty": array.shape, "dtype": array.dtype.name}
        arrays[name := str(len(arrays))] = array
        return {"array": name}
    if isinstance(value, tuple):
        parts = [_flatten(part, arrays) for part in value]
        names = getattr(value, "_fields", None)
        return {"fields": dict(zip(names, parts, strict=True))} if names else parts
    for name, kind in _KERNELS.items():
        if type(value) is kind:
            parts = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(kind)]
            return {"kernel": name, "fields": {key: _flatten(part, arrays) for key, part in parts}}
    raise InputError(f"Only the built-in kernels can be saved, and the model holds {value!r}.")


def _rebuild(node: Any, kind: Any, arrays: dict[str, Shaped[np.ndarray, "..."]]) -> Any:
    if isinstance(node, list):
        return tuple(_rebuild(part, None, arrays) for part in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return jax.device_put(arrays[node["array"]])
    if "empty" in node:
        return np.zeros(node["empty"], node["dtype"])
    kind = _KERNELS[node["kernel"]] if "kernel" in node else kind
    kind = (*typing.get_args(kind), kind)[0]  # of `kind | None`
    hints = typing.get_type_hints(kind)
    return kind(**{key: _rebuild(part, hints[key], arrays) for key, part in node["fields"].items()})


def _copy(source: str, target: str) -> None:
    with Path(source).open("rb") as original, replacing(target) as file:
        shutil.copyfileobj(original, file)


def _restore(step: Path) -> dict[str, Shaped[np.ndarray, "..."]]:
    """Orbax globs its own path, and so fails below `Farm [2026]`. It only ever sees a copy."""
    import orbax.checkpoint as ocp  # slow to import

    handler = ocp.StandardCheckpointHandler(multiprocessing_options=(alone := _alone(ocp)))
    with (
        tempfile.TemporaryDirectory() as scratch,
        ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer,
    ):
        copy = shutil.copytree(step, Path(scratch, "step"))
        stored = checkpointer.metadata(copy).item_metadata.tree
        empty = {name: np.empty(item.shape, item.dtype) for name, item in stored.items()}
        return checkpointer.restore(copy, empty)


def _alone(ocp: Any) -> Any:
    """Without these options, Orbax would wait for every process of a distributed fit."""
    return ocp.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()}, "miml")


def save_value(path: Path, header: dict[str, Any], value: Any) -> None:
    """Writes `header` to the JSON file `path`, and a NamedTuple of arrays and kernels beside it."""
    import orbax.checkpoint as ocp

    steps = path.resolve().with_suffix(".orbax")
    steps.mkdir(parents=True, exist_ok=True)
    older = list(steps.iterdir())
    step = 1 + max((int(entry.name) for entry in older if entry.name.isdigit()), default=0)
    arrays: dict[str, Shaped[np.ndarray, "..."]] = {}
    tree, target = _flatten(value, arrays), steps / str(step)
    handler = ocp.StandardCheckpointHandler(multiprocessing_options=(alone := _alone(ocp)))
    try:
        with (
            tempfile.TemporaryDirectory() as scratch,
            ocp.Checkpointer(handler, multiprocessing_options=alone) as checkpointer,
        ):
            checkpointer.save(Path(scratch, "step"), arrays)
            shutil.copytree(Path(scratch, "step"), target, copy_function=_copy)
        restored = _restore(target)
        if any(restored[name].tobytes() != array.tobytes() for name, array in arrays.items()):
            raise ValueError("it does not read back as it was written")
    except Exception as error:  # TensorStore reports a full disk as a ValueError, among others
        shutil.rmtree(target, ignore_errors=True)
        cause = "the disk is full" if "No space left" in str(error) else error
        raise InputError(f"The model cannot be saved in {steps}: {cause}.") from error
    with replacing(path) as file:
        file.write(json.dumps({**header, "step": step, "value": tree}, indent=1).encode())
    for entry in older:
        shutil.rmtree(entry, ignore_errors=True)


def load_header(path: Path, name: str, version: int) -> dict[str, Any]:
    """The JSON file of `save_value`, checked to be of format `name` and no newer than `version`."""
    header = read_json(path)
    if (
        not isinstance(header, dict)
        or header.get("format") != name
        or type(header.get("version")) is not int
    ):
        raise InputError(f"{path} is not the file of a {name}.")
    if header["version"] > version:
        raise InputError(
            f"{path} has version {header['version']} of its format, and this miml-jax reads up to "
            f"{version}. Upgrade miml-jax."
        )
    return header


def load_value(path: Path, header: dict[str, Any], kind: type) -> Any:
    """The NamedTuple of `save_value`, rebuilt from the type hints of `kind`."""
    try:
        step = path.resolve().with_suffix(".orbax") / str(header["step"])
        return _rebuild(header["value"], kind, _restore(step))
    except Exception as error:  # TensorStore reports damage as a bare Exception, among others
        raise InputError(f"{path}, or the model that it names, is missing or damaged.") from error
