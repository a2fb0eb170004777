"""Backbones that need no download: statistics of filters in and around each patch."""

import numpy as np
from jaxtyping import Float
from PIL import Image
from scipy import ndimage

from miml_jax.io.images import RGBImage
from miml_jax.sources.regions.multimodal import multimodal_pooling
from miml_jax.sources.regions.pooling import Pooling
from miml_jax.sources.regions.textons import texton_pooling
from miml_jax.vision import filters
from miml_jax.vision.backbones import PATCH

_CELL = PATCH // 2  # a patch's side in a halved tile


def _halved(tile: RGBImage) -> RGBImage:
    """Tiles are mostly enlarged for DINOv2's sake, and filters gain nothing from that."""
    return np.asarray(Image.fromarray(tile).reduce(2))


def _around(
    tokens: Float[np.ndarray, "row column channel"], patches: float
) -> Float[np.ndarray, "row column channel"]:
    return ndimage.gaussian_filter(tokens, (patches, patches, 0), mode="nearest")


def filter_tokens(tile: RGBImage) -> Float[np.ndarray, "row column channel"]:
    """The mean and spread of the local filters in each patch, and both over its surroundings."""
    half = _halved(tile)
    found = np.arcsinh(filters.responses_on(half, half.shape[:2])[..., :-3] / filters.TYPICAL)
    cells = found.reshape(len(found) // _CELL, _CELL, -1, _CELL, found.shape[-1])
    tokens = np.concatenate([cells.mean(axis=(1, 3)), cells.std(axis=(1, 3))], axis=-1)
    return np.concatenate([tokens, _around(tokens, 2.0)], axis=-1)


def _by_patch(pool: Pooling, tile: RGBImage) -> Float[np.ndarray, "row column channel"]:
    rows, columns = tile.shape[0] // PATCH, tile.shape[1] // PATCH
    patches = np.arange(rows * columns).reshape(rows, columns).repeat(_CELL, 0).repeat(_CELL, 1)
    # One patch holds too few pixels for a histogram.
    return _around(pool(patches).astype(np.float32).reshape(rows, columns, -1), 1.0)


def texton_tokens(
    dictionary: Float[np.ndarray, "texton filter"], tile: RGBImage
) -> Float[np.ndarray, "row column channel"]:
    """VG's histograms of textons and colours."""
    return _by_patch(texton_pooling(dictionary, _halved(tile)), tile)


def multimodal_tokens(tile: RGBImage) -> Float[np.ndarray, "row column channel"]:
    """SF's histograms of colour, edges, texture and place."""
    return _by_patch(multimodal_pooling(_halved(tile)), tile)
