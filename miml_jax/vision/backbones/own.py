"""A user's own function as a backbone. Its answer to a fixed tile stands in for a hash."""

import pkgutil
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from miml_jax.errors import InputError
from miml_jax.io.images import RGBImage
from miml_jax.vision.backbones import PATCH

Backbone = Callable[[RGBImage], Float[np.ndarray, "row column channel"]]


def load(name: str) -> Backbone:
    """The function `module:function`, `guarded`."""
    try:
        function = pkgutil.resolve_name(name)
    except Exception as error:  # importing runs the user's code
        raise InputError(
            f"The backbone {name} cannot be imported ({error!r}). Install its module, or put its "
            "folder on PYTHONPATH."
        ) from error
    return guarded(name, function)


def guarded(name: str, function: Backbone) -> Backbone:
    """With its failures and its output checked."""

    def backbone(tile: RGBImage) -> Float[np.ndarray, "row column channel"]:
        try:
            tokens = np.asarray(function(tile), np.float32)
        except Exception as error:
            raise InputError(
                f"The backbone {name} failed on a tile of shape {tile.shape}: {error!r}."
            ) from error
        if tokens.ndim != 3 or tokens.size == 0 or not np.isfinite(tokens).all():
            raise InputError(
                f"The backbone {name} must return finite numbers [row, column, width]. It returned "
                f"the shape {tokens.shape}, with {np.sum(~np.isfinite(tokens))} that are not."
            )
        return tokens

    return backbone


def probe(backbone: Backbone) -> Float[np.ndarray, "number"]:
    """Up to 1,024 of the numbers that `backbone` gives for a patterned tile."""
    y, x = np.mgrid[: 16 * PATCH, : 16 * PATCH]
    tile = np.stack([x * 7 % 256, y * 5 % 256, (x // 40 + y // 30) % 2 * 255], axis=-1)
    numbers = backbone(tile.astype(np.uint8)).ravel()
    return numbers[np.linspace(0, len(numbers) - 1, min(len(numbers), 1024)).astype(int)]


def checked(name: str, expected: Float[np.ndarray, "number"]) -> Backbone:
    """`load`, unless the function has changed by more than another machine's rounding would."""
    backbone = load(name)
    found = probe(backbone)
    allowed = 0.02 * np.linalg.norm(expected)
    if found.shape != expected.shape or np.linalg.norm(found - expected) > allowed:
        raise InputError(
            f"The backbone {name} no longer gives the tokens that the run was learned on. Restore "
            "the function and its weights, or learn again with --features."
        )
    return backbone
