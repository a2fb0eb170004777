"""DINOv2 as a backbone, from the published safetensors file."""

import functools
import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from safetensors import SafetensorError
from safetensors.numpy import load_file

from miml_jax.errors import InputError
from miml_jax.io.images import RGBImage, resize
from miml_jax.numerics.platforms import has_bfloat16
from miml_jax.vision.backbones import transformer as layers
from miml_jax.vision.backbones.batching import Batcher
from miml_jax.vision.backbones.published import DEVIATION, FILES, MEAN, cubic, fetch

MODELS = {"dinov2": "facebook/dinov2-small", "dinov2-base": "facebook/dinov2-base"}
_TOKENS = 448  # of an image that is described by its regions
_PADDING = 64  # tokens are padded to a multiple of this, so that few programs serve all shapes


class Transformer:
    """Any thread may call it. Each device gets its copy of the weights when it is first used."""

    def __init__(
        self,
        weights: dict[str, Float[np.ndarray, "..."]],
        positions: Float[np.ndarray, "row column channel"],  # on the grid that it was trained on
        config: dict[str, Any],
    ) -> None:
        self.weights, self.positions, self.patch = weights, positions, config["patch_size"]
        self._heads, self._depth = config["num_attention_heads"], config["num_hidden_layers"]
        self._on_device = functools.cache(lambda device: jax.device_put(weights, device))
        self._grid = functools.lru_cache(8)(self._positions_of)
        self.batched = Batcher(self._run)

    def _positions_of(self, rows: int, columns: int) -> Float[np.ndarray, "patch channel"]:
        side = len(self.positions)
        grid = cubic(side, columns) @ np.tensordot(cubic(side, rows), self.positions, 1)
        return _padded(grid.reshape(rows * columns, -1))

    def _run(
        self, device: Any, tiles: Sequence[Float[np.ndarray, "row column input"]]
    ) -> Float[np.ndarray, "tile row column channel"]:
        (rows, columns, _), weights = tiles[0].shape, self._on_device(device)
        patches = np.stack([_padded(tile.reshape(rows * columns, -1)) for tile in tiles])
        patches = np.resize(patches, (1 << (len(tiles) - 1).bit_length(), *patches.shape[1:]))
        x = layers.embed(layers.part_of(weights, "embeddings."), patches, self._grid(rows, columns))
        for index in range(self._depth):
            own = layers.part_of(weights, f"encoder.layer.{index}.")
            x = layers.layer(own, x, rows * columns, heads=self._heads)
        x = np.asarray(layers.norm(layers.part_of(weights, "layer"), "norm", x))
        return x[: len(tiles), 1 : 1 + rows * columns].reshape(len(tiles), rows, columns, -1)


def _padded(patches: Float[np.ndarray, "patch channel"]) -> Float[np.ndarray, "padded channel"]:
    return np.pad(patches, ((0, -(len(patches) + 1) % _PADDING), (0, 0)))


def fetch_weights(name: str = "dinov2", revision: str | None = None) -> Path:
    """The folder of the published weights, which are downloaded on first use."""
    advice = "pass --weights FOLDER; or pass --features textons, which needs no download"
    return fetch(MODELS[name], advice, revision)


def _not_weights(folder: Path, error: Exception) -> InputError:
    return InputError(f"{folder} does not hold the {' and '.join(FILES)} of a DINOv2: {error}.")


def weights_hash(folder: Path) -> str:
    """The SHA-256 of the weights file, which Hugging Face shows beside it."""
    try:
        with (folder / FILES[1]).open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise _not_weights(folder, error) from error


def load_transformer(folder: str | Path | None = None, half: bool | None = None) -> Transformer:
    """The transformer in `folder`, or the published small one.

    With `half`, products are in bfloat16. By default they are wherever the hardware has that.
    """
    kind = jnp.bfloat16 if (has_bfloat16() if half is None else half) else np.float32
    folder = Path(folder) if folder else fetch_weights()
    try:
        config = json.loads((folder / FILES[0]).read_bytes())
        if config["model_type"] != "dinov2" or config.get("use_swiglu_ffn"):
            raise ValueError("it is not a small, base or large DINOv2")
        weights = {k: v.astype(np.float32) for k, v in load_file(folder / FILES[1]).items()}
        first, *positions = weights.pop("embeddings.position_embeddings")[0]
        weights["embeddings.cls_token"] = weights["embeddings.cls_token"][0] + first
        side = math.isqrt(len(positions))
        for name, value in weights.items():
            if name.endswith("weight") and value.ndim > 1:
                weights[name] = np.ascontiguousarray(value.reshape(len(value), -1).T, kind)
        return Transformer(weights, np.reshape(positions, (side, side, -1)), config)
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise _not_weights(folder, error) from error


def _whole_image_grid(height: int, width: int) -> tuple[int, int]:
    """The most rows and columns of patches that fit, in about the image's proportions."""
    short = max(4, round(math.sqrt((_TOKENS - 1) * min(height, width) / max(height, width))))
    long = (_TOKENS - 1) // short
    return (short, long) if height <= width else (long, short)


def tile_tokens(
    transformer: Transformer, tile: RGBImage
) -> Float[np.ndarray, "row column channel"]:
    """The last layer's token of each patch. Patches must fill the tile."""
    patch = transformer.patch
    rows, columns = tile.shape[0] // patch, tile.shape[1] // patch
    patches = tile.reshape(rows, patch, columns, patch, 3).transpose(0, 2, 4, 1, 3)
    standard = (
        patches.reshape(rows, columns, 3, -1) / np.float32(255) - MEAN[:, None]
    ) / DEVIATION[:, None]
    return transformer.batched((rows, columns), standard.reshape(rows, columns, -1))


def patch_tokens(
    transformer: Transformer, image: RGBImage
) -> Float[np.ndarray, "row column channel"]:
    """`tile_tokens` of a whole image, at the size that describes regions."""
    rows, columns = _whole_image_grid(*image.shape[:2])
    return tile_tokens(
        transformer, resize(image, (rows * transformer.patch, columns * transformer.patch))
    )
