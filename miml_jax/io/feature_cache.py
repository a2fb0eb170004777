"""Keeps what was computed from an image, under a key. It is only a cache, and may be deleted."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from miml_jax.io.bags_file import DAMAGE, ONE_READER
from miml_jax.io.files import replacing


def _path(cache: str | Path, key: bytes) -> Path:
    return Path(cache, f"{hashlib.sha256(key).hexdigest()[:32]}.npz")


def load_features(cache: str | Path | None, key: bytes, kind: Any) -> Any:
    """The NamedTuple of arrays that was stored under `key`, or None if it is missing or damaged."""
    if cache is None:
        return None
    try:
        with ONE_READER, _path(cache, key).open("rb") as file, np.load(file) as arrays:
            return kind(*(arrays[field] for field in kind._fields))
    except (OSError, *DAMAGE):
        return None


def store_features(cache: str | Path | None, key: bytes, value: Any, compress: bool = True) -> None:
    if cache is not None:
        with replacing(_path(cache, key)) as file:
            (np.savez_compressed if compress else np.savez)(file, **value._asdict())
