"""SAM 2.1 tiny (Ravi et al. 2024): from an encoded image and some clicks to masks."""

import json
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from safetensors import SafetensorError
from safetensors.numpy import load_file

from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array, einsum, matmul
from miml_jax.numerics.platforms import has_bfloat16
from miml_jax.vision.backbones import hiera
from miml_jax.vision.backbones.published import FILES, fetch
from miml_jax.vision.backbones.transformer import Weights, attend, gelu, linear, norm, part_of

MODEL = "facebook/sam2.1-hiera-tiny"
EXCLUDES, INCLUDES, NO_CLICK = 0, 1, -1
_HEADS, _EPSILON = 8, 1e-5
_PARTS = ("vision_encoder", "prompt_encoder", "mask_decoder", "shared_image", "no_memory_embedding")

Tokens = Float[jax.Array, "token channel"]


class Masks(NamedTuple):
    """The first is meant for several clicks. The others are a part, a whole and more, for one."""

    logits: Float[Array, "4 256 256"]
    qualities: Float[Array, "4"]  # the IoU that it expects of each


def load_weights(folder: str | Path | None = None, half: bool | None = None) -> Weights:
    """Those in `folder`, or the published ones. With `half`, the encoder's are bfloat16."""
    kind = jnp.bfloat16 if (has_bfloat16() if half is None else half) else np.float32
    folder = Path(folder) if folder else fetch(MODEL, "pass --sam FOLDER")
    try:
        config = json.loads((folder / FILES[0]).read_bytes())["vision_config"]["backbone_config"]
        if tuple(config["blocks_per_stage"]) != hiera.BLOCKS:
            raise ValueError("it is not the tiny one")
        weights = {k: x for k, x in load_file(folder / FILES[1]).items() if k.startswith(_PARTS)}
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        raise InputError(
            f"{folder} does not hold the {' and '.join(FILES)} of {MODEL}: {error}."
        ) from error
    for name, value in weights.items():
        is_table = name.endswith(("embed.weight", "token.weight", "tokens.weight"))
        if name.endswith("weight") and value.ndim > 1 and not (is_table or "upscale" in name):
            own = kind if name.startswith("vision_encoder") else np.float32
            weights[name] = np.ascontiguousarray(value.reshape(len(value), -1).T, own)
    return jax.device_put(weights)


def _waves(weights: Weights, shares: Float[Array, "place 2"]) -> Tokens:
    """Of places that lie so far down and across the image."""
    rates = weights["shared_image_embedding.positional_embedding"]
    angles = 2 * np.pi * matmul(2 * shares[:, ::-1] - 1, rates)
    return jnp.hstack([jnp.sin(angles), jnp.cos(angles)])


def _attention(
    weights: Weights, name: str, *inputs: Tokens, padding: jax.Array | float = 0.0
) -> Tokens:
    """The `inputs` give the queries, the keys and the values."""
    heads = (
        linear(weights, f"{name}.{part}_proj", x).reshape(len(x), _HEADS, -1).swapaxes(0, 1)
        for part, x in zip("qkv", inputs, strict=True)
    )
    mixed = attend(padding, *heads).swapaxes(0, 1)
    return linear(weights, f"{name}.o_proj", mixed.reshape(len(mixed), -1))


def _perceptron(weights: Weights, name: str, x: Array) -> jax.Array:
    x = jax.nn.relu(linear(weights, f"{name}.proj_in", x))
    if f"{name}.layers.0.weight" in weights:
        x = jax.nn.relu(linear(weights, f"{name}.layers.0", x))
    return linear(weights, f"{name}.proj_out", x)


def _both_ways(
    weights: Weights, prompt: Tokens, padding: jax.Array, image: Tokens, places: Tokens
) -> tuple[Tokens, Tokens]:
    """The prompt's tokens and the image's attend to each other, twice."""
    tokens = prompt
    for layer in range(2):
        own, asking = part_of(weights, f"layers.{layer}."), tokens + layer * prompt
        among = _attention(own, "self_attn", asking, asking, tokens, padding=padding)
        tokens = norm(own, "layer_norm1", layer * tokens + among, _EPSILON)
        placed = image + places
        tokens += _attention(own, "cross_attn_token_to_image", tokens + prompt, placed, image)
        tokens = norm(own, "layer_norm2", tokens, _EPSILON)
        tokens = norm(own, "layer_norm3", tokens + _perceptron(own, "mlp", tokens), _EPSILON)
        inputs = placed, tokens + prompt, tokens
        image += _attention(own, "cross_attn_image_to_token", *inputs, padding=padding)
        image = norm(own, "layer_norm4", image, _EPSILON)
    inputs = tokens + prompt, image + places, image
    tokens += _attention(weights, "final_attn_token_to_image", *inputs)
    return norm(weights, "layer_norm_final_attn", tokens, _EPSILON), image


def _doubled(weights: Weights, name: str, x: hiera.Grid) -> hiera.Grid:
    blocks = einsum("yxc,cdij->yixjd", x, weights[f"{name}.weight"])
    return blocks.reshape(2 * len(x), 2 * len(x), -1) + weights[f"{name}.bias"]


@jax.jit
def decode(
    weights: Weights,
    image: hiera.Encoded,
    shares: Float[Array, "click 2"],
    meanings: Int[Array, "click"],
) -> Masks:
    """Each click lies so far down and across the image, and INCLUDES, EXCLUDES or is NO_CLICK."""
    own, side = part_of(weights, "mask_decoder."), len(image.coarse)
    clicks = _waves(weights, shares) + weights["prompt_encoder.point_embed.weight"][meanings]
    first = [own[f"{name}.weight"] for name in ("obj_score_token", "iou_token", "mask_tokens")]
    prompt = jnp.vstack([*first, weights["prompt_encoder.not_a_point_embed.weight"], clicks])
    padding = jnp.pad(-1e9 * (meanings == NO_CLICK), (len(prompt) - len(clicks), 0))
    places = _waves(weights, (jnp.indices((side, side)).reshape(2, -1).T + 0.5) / side)
    flat = jnp.reshape(image.coarse, (side**2, -1)).astype(jnp.float32)
    tokens, flat = _both_ways(part_of(own, "transformer."), prompt, padding, flat, places)
    x = _doubled(own, "upscale_conv1", flat.reshape(side, side, -1)) + image.middle
    x = gelu(norm(own, "upscale_layer_norm", x))
    x = gelu(_doubled(own, "upscale_conv2", x) + image.fine)
    rules = [_perceptron(own, f"output_hypernetworks_mlps.{at}", tokens[2 + at]) for at in range(4)]
    qualities = jax.nn.sigmoid(_perceptron(own, "iou_prediction_head", tokens[1]))
    return Masks(einsum("mc,yxc->myx", jnp.stack(rules), x), qualities)
