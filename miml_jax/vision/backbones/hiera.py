"""SAM 2.1's image encoder: a Hiera of the tiny size (Ryali et al. 2023), and its pyramid."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, UInt8

from miml_jax.numerics.arrays import Array, einsum
from miml_jax.vision.backbones.published import DEVIATION, MEAN, cubic
from miml_jax.vision.backbones.transformer import Weights, attend, gelu, linear, norm, part_of

SIDE = 1024  # of the image that it takes
BLOCKS = (1, 2, 7, 2)  # of each stage
_WINDOWS, _GLOBAL_BLOCKS = (8, 4, 14, 7), (5, 7, 9)
_HEAD = 96  # channels
_QUERIES = 512  # of global attention, whose scores stay in a CPU's cache

Grid = Float[jax.Array, "*batch row column channel"]


class Encoded(NamedTuple):
    """An image at three sizes."""

    fine: Float[Array, "256 256 32"]
    middle: Float[Array, "128 128 64"]
    coarse: Float[Array, "64 64 256"]


@jax.jit
def _embed(weights: Weights, image: UInt8[Array, "side side 3"]) -> Grid:
    """Overlapping patches of 7 pixels, at every fourth."""
    padded = jnp.pad((image / 255 - MEAN) / DEVIATION, ((3, 3), (3, 3), (0, 0)))
    taps = [padded[y : y + SIDE : 4, x : x + SIDE : 4] for y in range(7) for x in range(7)]
    patches = jnp.stack(taps, axis=-1).reshape(SIDE // 4, SIDE // 4, -1)
    whole, each = weights["pos_embed"][0], weights["pos_embed_window"][0].transpose(1, 2, 0)
    enlarge, count = cubic(whole.shape[1], len(patches)), len(patches) // len(each)
    places = einsum("yi,cij,xj->yxc", enlarge, whole, enlarge) + jnp.tile(each, (count, count, 1))
    return linear(weights, "patch_embed.projection", patches) + places


def _pooled(x: Grid) -> Grid:
    *batch, side, _, channels = x.shape
    return x.reshape(*batch, side // 2, 2, side // 2, 2, channels).max(axis=(-4, -2))


def _attention(weights: Weights, windows: Grid, pools: bool) -> Grid:
    """Within each of the `windows`. One that `pools` has a query for every four tokens."""
    query, key, value = jnp.split(linear(weights, "attn.qkv", windows), 3, axis=-1)
    query, kind = _pooled(query) if pools else query, weights["attn.qkv.weight"].dtype

    def by_head(x: Grid) -> Float[jax.Array, "window head token channel"]:
        return x.reshape(len(x), x.shape[1] ** 2, -1, _HEAD).swapaxes(1, 2)

    def of_head(head: tuple) -> Float[jax.Array, "block token channel"]:
        blocks = head[0].reshape(-1, _QUERIES, _HEAD)
        return jax.lax.map(lambda block: attend(0.0, block, *head[1:]), blocks)

    parts = by_head(query), by_head(key).astype(kind), by_head(value).astype(kind)
    if len(windows) == 1:
        mixed = jax.lax.map(of_head, tuple(x[0] for x in parts)).reshape(parts[0].shape)
    else:
        mixed = attend(0.0, *parts)
    return linear(weights, "attn.proj", mixed.swapaxes(1, 2).reshape(query.shape))


@partial(jax.jit, static_argnames="window")
def _block(weights: Weights, x: Grid, window: int) -> Grid:
    """The first of a stage halves the grid, and doubles the channels."""
    normed, pools = norm(weights, "layer_norm1", x), "proj.weight" in weights
    count, spare = -(-len(x) // window), (0, -len(x) % window)
    windows = jnp.pad(normed, (spare, spare, (0, 0))).reshape(count, window, count, window, -1)
    mixed = _attention(weights, windows.swapaxes(1, 2).reshape(count**2, window, window, -1), pools)
    mixed = mixed.reshape(count, count, *mixed.shape[1:]).swapaxes(1, 2)
    side = count * mixed.shape[1]
    x = _pooled(linear(weights, "proj", normed)) if pools else x
    x += mixed.reshape(side, side, -1)[: len(x), : len(x)]
    hidden = gelu(linear(weights, "mlp.proj_in", norm(weights, "layer_norm2", x)))
    return x + linear(weights, "mlp.proj_out", hidden)


@jax.jit
def _pyramid(weights: Weights, stages: list[Grid]) -> Encoded:
    top, coarse, middle, fine = (
        linear(weights, f"vision_encoder.neck.convs.{at}", x) for at, x in enumerate(stages[::-1])
    )
    coarse += top.repeat(2, axis=0).repeat(2, axis=1)
    return Encoded(
        linear(weights, "mask_decoder.conv_s0", fine),
        linear(weights, "mask_decoder.conv_s1", middle),
        coarse + weights["no_memory_embedding"] + weights["prompt_encoder.no_mask_embed.weight"],
    )


def encode(weights: Weights, image: UInt8[Array, "side side 3"]) -> Encoded:
    backbone = part_of(weights, "vision_encoder.backbone.")
    x, stages, number = _embed(backbone, image), [], 0
    for stage, blocks in enumerate(BLOCKS):
        for block in range(blocks):
            window = _WINDOWS[max(stage - (block == 0), 0)]
            own = part_of(backbone, f"blocks.{number}.")
            x, number = _block(own, x, len(x) if number in _GLOBAL_BLOCKS else window), number + 1
        stages.append(x)
    return _pyramid(weights, stages)
