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

MODELS = {"dinov2": "facebook/dinov2-small", "dinov2-base": "facebook/dinov2-base"}
_FILES = ("config.json", "model.safetensors")
_TOKENS = 448  # of an image that is described by its regions
_PADDING = 64  # tokens are padded to a multiple of this, so that few programs serve all shapes
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)[:, None]
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)[:, None]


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
        grid = _cubic(side, columns) @ np.tensordot(_cubic(side, rows), self.positions, 1)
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
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    def fetch(file: str) -> str:
        cached = try_to_load_from_cache(MODELS[name], file, revision=revision)
        if isinstance(cached, str):
            return cached
        return hf_hub_download(MODELS[name], file, revision=revision)

    try:
        return Path([fetch(file) for file in _FILES][-1]).parent
    except Exception as error:  # the hub's client raises those of its HTTP library, which varies
        raise InputError(
            f"{MODELS[name]} could not be fetched from Hugging Face ({type(error).__name__}). "
            f"Connect once; or copy its {' and '.join(_FILES)} to a folder and pass --weights "
            "FOLDER; or pass --features textons, which needs no download."
        ) from error


def _not_weights(folder: Path, error: Exception) -> InputError:
    return InputError(f"{folder} does not hold the {' and '.join(_FILES)} of a DINOv2: {error}.")


def weights_hash(folder: Path) -> str:
    """The SHA-256 of the weights file, which Hugging Face shows beside it."""
    try:
        with (folder / _FILES[1]).open("rb") as file:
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
        config = json.loads((folder / _FILES[0]).read_bytes())
        if config["model_type"] != "dinov2" or config.get("use_swiglu_ffn"):
            raise ValueError("it is not a small, base or large DINOv2")
        weights = {k: v.astype(np.float32) for k, v in load_file(folder / _FILES[1]).items()}
        first, *positions = weights.pop("embeddings.position_embeddings")[0]
        weights["embeddings.cls_token"] = weights["embeddings.cls_token"][0] + first
        side = math.isqrt(len(positions))
        for name, value in weights.items():
            if name.endswith("weight") and value.ndim > 1:
                weights[name] = np.ascontiguousarray(value.reshape(len(value), -1).T, kind)
        return Transformer(weights, np.reshape(positions, (side, side, -1)), config)
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise _not_weights(folder, error) from error


def _cubic(old: int, new: int) -> Float[np.ndarray, "new old"]:
    """The weights of PyTorch's bicubic resize, whose kernel is not Pillow's or JAX's."""
    a = -0.75
    centres = (np.arange(new) + 0.5) * old / new - 0.5
    taps = np.floor(centres)[:, None] + np.arange(-1, 3)
    x = np.abs(taps - centres[:, None])
    values = np.where(x <= 1, ((a + 2) * x - (a + 3)) * x**2 + 1, a * (((x - 5) * x + 8) * x - 4))
    weights = np.zeros((new, old), np.float32)
    np.add.at(weights, (np.arange(new)[:, None], taps.clip(0, old - 1).astype(int)), values)
    return weights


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
    standard = (patches.reshape(rows, columns, 3, -1) / np.float32(255) - _MEAN) / _DEVIATION
    return transformer.batched((rows, columns), standard.reshape(rows, columns, -1))


def patch_tokens(
    transformer: Transformer, image: RGBImage
) -> Float[np.ndarray, "row column channel"]:
    """`tile_tokens` of a whole image, at the size that describes regions."""
    rows, columns = _whole_image_grid(*image.shape[:2])
    return tile_tokens(
        transformer, resize(image, (rows * transformer.patch, columns * transformer.patch))
    )
