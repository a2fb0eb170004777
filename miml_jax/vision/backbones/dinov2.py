"""DINOv2's forward pass (Oquab et al. 2023), over the published safetensors file."""

import hashlib
import json
import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from safetensors import SafetensorError
from safetensors.numpy import load_file

from miml_jax.arrays import Array, Integer, matmul
from miml_jax.errors import InputError
from miml_jax.io.images import RGBImage, resize

MODELS = {"dinov2": "facebook/dinov2-small", "dinov2-base": "facebook/dinov2-base"}
_FILES = ("config.json", "model.safetensors")
_TOKENS = 448  # of an image that is described by its regions
_PADDING = 64  # tokens are padded to a multiple of this, so that few programs serve all shapes
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


class Transformer(NamedTuple):
    # By their published names; matrices are [input, output].
    weights: dict[str, Float[jax.Array, "..."]]
    positions: Float[np.ndarray, "row column channel"]  # position embeddings of the training grid
    patch: int
    heads: int
    depth: int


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


def load_transformer(folder: str | Path | None = None) -> Transformer:
    """The transformer in `folder`, or the published small one."""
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
                weights[name] = np.ascontiguousarray(value.reshape(len(value), -1).T)
        return Transformer(
            jax.device_put(weights),
            np.reshape(positions, (side, side, -1)),
            config["patch_size"],
            config["num_attention_heads"],
            config["num_hidden_layers"],
        )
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


def _linear(
    weights: dict[str, Float[jax.Array, "..."]], name: str, x: Float[Array, "token input"]
) -> Float[jax.Array, "token output"]:
    return matmul(x, weights[f"{name}.weight"]) + weights[f"{name}.bias"]


def _norm(
    weights: dict[str, Float[jax.Array, "..."]], name: str, x: Float[jax.Array, "token channel"]
) -> Float[jax.Array, "token channel"]:
    standard = jax.nn.standardize(x, epsilon=1e-6)
    return standard * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _part(
    weights: dict[str, Float[jax.Array, "..."]], prefix: str
) -> dict[str, Float[jax.Array, "..."]]:
    return {name.removeprefix(prefix): x for name, x in weights.items() if name.startswith(prefix)}


@jax.jit
def _embed(
    weights: dict[str, Float[jax.Array, "..."]],
    patches: Float[Array, "patch input"],
    positions: Float[Array, "patch channel"],
) -> Float[jax.Array, "patch+1 channel"]:
    x = _linear(weights, "patch_embeddings.projection", patches) + positions
    return jnp.concatenate([weights["cls_token"], x])


@partial(jax.jit, static_argnames="heads")
def _layer(
    weights: dict[str, Float[jax.Array, "..."]],
    x: Float[jax.Array, "token channel"],
    count: Integer,
    heads: int,
) -> Float[jax.Array, "token channel"]:
    """One block of the transformer, on the class token, `count` patches and their padding."""
    padding = jnp.where(jnp.arange(len(x)) <= count, 0.0, -1e9)

    def attend(
        head: tuple[Float[jax.Array, "token head_channel"], ...],
    ) -> Float[jax.Array, "token head_channel"]:
        query, key, value = head
        scores = matmul(query / math.sqrt(query.shape[-1]), key.T) + padding
        odds = jnp.exp(scores - scores.max(axis=-1, keepdims=True))
        return matmul(odds, value) / odds.sum(axis=-1, keepdims=True)

    normed = _norm(weights, "norm1", x)
    by_head = tuple(
        _linear(weights, f"attention.attention.{part}", normed)
        .reshape(len(x), heads, -1)
        .swapaxes(0, 1)
        for part in ("query", "key", "value")
    )
    # One head at a time, as each has a square of scores.
    mixed = jax.lax.map(attend, by_head).swapaxes(0, 1).reshape(x.shape)
    x += weights["layer_scale1.lambda1"] * _linear(weights, "attention.output.dense", mixed)
    hidden = jax.nn.gelu(_linear(weights, "mlp.fc1", _norm(weights, "norm2", x)), False)
    return x + weights["layer_scale2.lambda1"] * _linear(weights, "mlp.fc2", hidden)


@jax.jit
def _final_norm(
    weights: dict[str, Float[jax.Array, "..."]], x: Float[jax.Array, "token channel"]
) -> Float[jax.Array, "token channel"]:
    return _norm(weights, "layernorm", x)


def _whole_image_grid(height: int, width: int) -> tuple[int, int]:
    """The most rows and columns of patches that fit, in about the image's proportions."""
    short = max(4, round(math.sqrt((_TOKENS - 1) * min(height, width) / max(height, width))))
    long = (_TOKENS - 1) // short
    return (short, long) if height <= width else (long, short)


def tile_tokens(
    transformer: Transformer, tile: RGBImage
) -> Float[np.ndarray, "row column channel"]:
    """The last layer's token of each patch. Patches must fill the tile."""
    patch, side, weights = transformer.patch, len(transformer.positions), transformer.weights
    rows, columns = tile.shape[0] // patch, tile.shape[1] // patch
    pixels, count = (tile / np.float32(255) - _MEAN) / _DEVIATION, rows * columns
    patches = pixels.reshape(rows, patch, columns, patch, 3).transpose(0, 2, 4, 1, 3)
    positions = _cubic(side, columns) @ np.tensordot(_cubic(side, rows), transformer.positions, 1)
    padded = [
        np.pad(part.reshape(count, -1), ((0, -(count + 1) % _PADDING), (0, 0)))
        for part in (patches, positions)
    ]
    x = _embed(_part(weights, "embeddings."), *padded)
    for index in range(transformer.depth):
        x = _layer(_part(weights, f"encoder.layer.{index}."), x, count, heads=transformer.heads)
    x = _final_norm({name: weights[name] for name in ("layernorm.weight", "layernorm.bias")}, x)
    return np.asarray(x)[1 : 1 + count].reshape(rows, columns, -1)


def patch_tokens(
    transformer: Transformer, image: RGBImage
) -> Float[np.ndarray, "row column channel"]:
    """`tile_tokens` of a whole image, at the size that describes regions."""
    rows, columns = _whole_image_grid(*image.shape[:2])
    return tile_tokens(
        transformer, resize(image, (rows * transformer.patch, columns * transformer.patch))
    )
