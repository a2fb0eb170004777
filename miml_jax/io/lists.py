"""Lists of images or bags, one a line."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Int

from miml_jax.errors import InputError
from miml_jax.io.files import read_text
from miml_jax.io.names import Names
from miml_jax.io.rows import IMAGE_COLUMNS, column_key


def read_list(path: str | Path, names: Sequence[str]) -> Int[np.ndarray, "listed"]:
    """The indices in `names` of the listed ones, in the list's order and once each."""
    image_names, found = Names(names), list[int]()
    for number, line in enumerate(read_text(path).split("\n"), 1):
        text = line.strip()
        if not image_names.matches(text):
            text = text.rstrip(",;").strip("\"'")
            is_header = not found and column_key(text) in IMAGE_COLUMNS
            if not text or text.startswith("#") or is_header:
                continue
        found.append(image_names.find(text, f"{path}, line {number}"))
    if not found:
        raise InputError(f"{path} names no image.")
    return np.array(list(dict.fromkeys(found)))
