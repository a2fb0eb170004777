"""The bags file: a NumPy zip archive with a JSON header, and nothing pickled."""

import base64
import io
import json
import threading
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Int, Shaped

from miml_jax.bags import Annotations, Bags
from miml_jax.errors import InputError
from miml_jax.io.dataset import Dataset, Recipe, Superpixels
from miml_jax.io.files import replacing

FORMAT, VERSION = "miml-jax bags", 1
# What NumPy raises for an archive that is cut short, altered, or something else altogether.
# NumPy parses each array's header with `ast`, which can fail in two threads at once in Python 3.11.
ONE_READER = threading.Lock()
DAMAGE = (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile, zlib.error, RuntimeError)


def _to_bytes(array: Shaped[np.ndarray, "..."]) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return zlib.compress(buffer.getvalue())


def _from_bytes(data: bytes) -> Shaped[np.ndarray, "..."]:
    with ONE_READER:
        return np.load(io.BytesIO(zlib.decompress(data)))


def recipe_to_json(recipe: Recipe) -> dict[str, Any]:
    """The whole recipe, its arrays too, as a value for `json.dumps`."""
    arrays = {k: base64.b64encode(_to_bytes(v)).decode() for k, v in recipe.arrays.items()}
    return {
        "features": recipe.features,
        "regions": recipe.regions,
        "options": dict(recipe.options),
        "arrays": arrays,
        "groups": list(recipe.groups),
    }


def recipe_from_json(value: Mapping[str, Any]) -> Recipe:
    arrays = {k: _from_bytes(base64.b64decode(v)) for k, v in value["arrays"].items()}
    return Recipe(
        value["features"], value["regions"], value["options"], arrays, tuple(value["groups"])
    )


class PackedMaps(Sequence[Int[np.ndarray, "layer height width"]]):
    """Region maps that stay compressed until one is asked for, as most commands need none."""

    def __init__(self, packed: Sequence[bytes] = ()) -> None:
        self.packed = list(packed)

    def append(self, region_map: Int[np.ndarray, "layer height width"]) -> None:
        self.packed.append(_to_bytes(region_map))

    def __len__(self) -> int:
        return len(self.packed)

    def __getitem__(self, index: int) -> Int[np.ndarray, "layer height width"]:  # type: ignore[override]
        return _from_bytes(self.packed[index])


def save_dataset(path: str | Path, dataset: Dataset) -> None:
    """Writes the file whole or not at all."""
    header = {
        "format": FORMAT,
        "version": VERSION,
        "names": dataset.names,
        "classes": dataset.classes,
        "recipe": recipe_to_json(dataset.recipe),
        "folder": dataset.folder,
    }
    arrays = {**dataset.bags._asdict(), **dataset.truth._asdict()}
    arrays |= {"pixels": dataset.pixels, "colours": dataset.colours}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    if dataset.superpixels is not None:
        arrays |= {f"superpixel_{k}": v for k, v in dataset.superpixels._asdict().items()}
    if (maps := dataset.region_maps) is not None:
        packed = maps.packed if isinstance(maps, PackedMaps) else [_to_bytes(m) for m in maps]
        arrays["maps"] = np.frombuffer(b"".join(packed), np.uint8)
        arrays["map_ends"] = np.cumsum([len(data) for data in packed], dtype=np.int64)
    with replacing(path) as file:
        np.savez(file, **arrays)


def _dataset(header: Mapping[str, Any], arrays: Mapping[str, Shaped[np.ndarray, "..."]]) -> Dataset:
    maps = superpixels = None
    if "superpixel_features" in arrays:
        superpixels = Superpixels(*(arrays[f"superpixel_{field}"] for field in Superpixels._fields))
    if "maps" in arrays:
        parts = np.split(arrays["maps"], arrays["map_ends"])[:-1]
        maps = PackedMaps([part.tobytes() for part in parts])
    dataset = Dataset(
        names=tuple(header["names"]),
        classes=tuple(header["classes"]),
        bags=Bags(*(arrays[field] for field in Bags._fields)),
        truth=Annotations(*(arrays[field] for field in Annotations._fields)),
        pixels=arrays["pixels"],
        recipe=recipe_from_json(header["recipe"]),
        colours=arrays["colours"],
        folder=header["folder"],
        region_maps=maps,
        superpixels=superpixels,
    )
    if dataset.pixels.shape != (
        len(dataset.names),
        dataset.bags.mask.shape[1],
        len(dataset.classes),
    ):
        raise ValueError("its parts do not fit together")
    return dataset


def load_dataset(path: str | Path) -> Dataset:
    if not Path(path).is_file():
        raise InputError(f"There is no bags file {path}. `miml prepare` makes one.")
    try:
        with Path(path).open("rb") as file, np.load(file) as arrays:
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != FORMAT:
                raise ValueError("another format")
            if header["version"] <= VERSION:
                return _dataset(header, arrays)
    except DAMAGE as error:
        raise InputError(
            f"{path} is damaged or is not a bags file. `miml prepare` makes one."
        ) from error
    raise InputError(
        f"{path} has version {header['version']} of the bags format, and this miml-jax reads up "
        f"to {VERSION}. Upgrade miml-jax."
    )
