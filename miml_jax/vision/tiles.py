"""Runs a backbone over an image of any size, in overlapping tiles."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from PIL import Image

from miml_jax.errors import InputError
from miml_jax.io.images import RGBImage, to_lab
from miml_jax.vision.backbones import PATCH
from miml_jax.vision.backbones.own import Backbone

MAX_PATCHES = 2**18
USUAL_PATCHES = 2025  # the most that an image gets by default, unless it is large
LARGE_SHRINK, LARGE_PATCHES = 3, 16384
_ONE_TILE = 2111  # the most patches that a backbone is given at once
_SIDE, _OVERLAP = 44, 8  # of the tiles of a larger image, in patches
_PLAIN_BYTES, _AXES = 420_000, 160  # tokens of more bytes are kept on so many axes
_LIKENESS, _NEARNESS = 0.2, 3.0  # in `_smoothed`: a drop in cosine, and a distance in patches


class Tokens(NamedTuple):
    """A backbone's tokens on an even grid over an image."""

    codes: Int[np.ndarray, "row column code"]  # int8
    steps: Float[np.ndarray, "row column"]  # float32: a token is its codes times its step
    colours: Float[np.ndarray, "row column 3"]  # float32: the Lab of each patch's mean colour
    # Where the codes are coordinates on the image's own principal axes: their origin, and those.
    axes: Float[np.ndarray, "1+code channel"] = np.zeros((0, 0), np.float16)

    def values(self, places: Any = ...) -> Float[np.ndarray, "*place channel"]:
        codes = self.codes[places] * self.steps[places][..., None]
        axes = self.axes.astype(np.float32)
        return axes[0] + codes @ axes[1:] if len(axes) else codes


def default_scale(size: tuple[int, ...]) -> float:
    """How much an image is enlarged for the backbone, unless `--scale` says.

    It is 1.5, within 784 to 2,025 patches an image and a scale of 4. Large images keep a third of
    their resolution, up to 16,384 patches.
    """
    patches = size[0] * size[1] / PATCH**2
    small = min(max(1.5**2 * patches, 784), USUAL_PATCHES, 4**2 * patches)
    return math.sqrt(max(small, min(patches / LARGE_SHRINK**2, LARGE_PATCHES)) / patches)


def patch_grid(size: tuple[int, ...], scale: float) -> tuple[int, int]:
    rows, columns = (max(1, round(side * scale / PATCH)) for side in size[:2])
    if rows * columns > MAX_PATCHES:
        raise InputError(
            f"At --scale {scale:g}, an image of {size[1]} x {size[0]} pixels is past the limit of "
            f"{MAX_PATCHES:,} patches. Choose a smaller scale."
        )
    return rows, columns


def _spans(length: int, side: int) -> list[slice]:
    """Evenly spaced stretches of `side` that cover `length`, and overlap by `_OVERLAP` or more."""
    if length <= side:
        return [slice(0, length)]
    count = math.ceil((length - _OVERLAP) / (side - _OVERLAP))
    starts = np.linspace(0, length - side, count).round().astype(int).tolist()
    return [slice(start, start + side) for start in starts]


def _fade(span: slice, length: int) -> Float[np.ndarray, "patch"]:
    """A tile's weight in each of its rows or columns. It falls to nothing towards a cut edge."""
    places = np.arange(span.start, span.stop) + 0.5
    before = places - span.start if span.start else np.full(len(places), np.inf)
    after = span.stop - places if span.stop < length else np.inf
    return np.minimum(np.minimum(before, after) / _OVERLAP, 1).astype(np.float32) ** 2


def _regridded(
    tokens: Float[np.ndarray, "_ _ channel"], rows: int, columns: int
) -> Float[np.ndarray, "rows columns channel"]:
    if tokens.shape[:2] == (rows, columns):
        return tokens
    planes = (Image.fromarray(np.ascontiguousarray(plane)) for plane in np.moveaxis(tokens, -1, 0))
    resized = (plane.resize((columns, rows), Image.Resampling.BILINEAR) for plane in planes)
    return np.dstack([np.asarray(plane) for plane in resized])


def unit(rows: Float[np.ndarray, "*batch feature"]) -> Float[np.ndarray, "*batch feature"]:
    """Rows of length 1; zeros stay zeros."""
    return rows / np.maximum(np.linalg.norm(rows, axis=-1, keepdims=True), 1e-12)


def _smoothed(
    tokens: Float[np.ndarray, "row column channel"],
) -> Float[np.ndarray, "row column channel"]:
    """Each token moved half way to the mean of like tokens near it, which share its object."""
    flat = tokens.reshape(-1, tokens.shape[-1])
    places = np.indices(tokens.shape[:2], np.float32).reshape(2, -1).T / _NEARNESS
    cues = np.hstack([unit(flat - flat.mean(axis=0)) / math.sqrt(_LIKENESS), places])
    lengths = np.sum(cues**2, axis=1) / 2
    # Denormal numbers would slow the product down many times.
    affinity = np.exp(np.maximum(cues @ cues.T - lengths - lengths[:, None], -30))
    return (flat + affinity @ flat / affinity.sum(axis=1, keepdims=True)).reshape(tokens.shape) / 2


def _on_own_axes(
    tokens: Float[np.ndarray, "row column channel"],
) -> tuple[Float[np.ndarray, "row column code"], Float[np.ndarray, "1+code channel"]]:
    """Many tokens are kept on their leading principal axes, for which one image needs few."""
    flat = tokens.reshape(-1, tokens.shape[-1])
    if flat.size <= _PLAIN_BYTES or flat.shape[1] <= _AXES or np.abs(flat).max() > 6e4:
        return tokens, np.zeros((0, 0), np.float16)
    origin = flat.mean(axis=0).astype(np.float16)
    flat -= origin
    axes = np.linalg.eigh(flat.T @ flat)[1][:, -_AXES:].T.astype(np.float16)
    return tokens @ axes.T.astype(np.float32), np.vstack([origin, axes])


def image_tokens(backbone: Backbone, image: RGBImage, grid: tuple[int, int]) -> Tokens:
    """Only one tile is ever enlarged, so memory follows the tokens and not the scaled image."""
    rows, columns = grid
    source, side = Image.fromarray(image), _SIDE if rows * columns > _ONE_TILE else _ONE_TILE
    height, width = source.height / rows, source.width / columns
    sums, weights = np.zeros(0, np.float32), np.zeros((rows, columns, 1), np.float32)
    for down, across in itertools.product(_spans(rows, side), _spans(columns, side)):
        right, bottom = min(across.stop * width, source.width), min(down.stop * height, len(image))
        shape = down.stop - down.start, across.stop - across.start
        tile = source.resize(
            (shape[1] * PATCH, shape[0] * PATCH),
            Image.Resampling.BICUBIC,
            (across.start * width, down.start * height, right, bottom),
        )
        tokens = _smoothed(_regridded(backbone(np.array(tile)), *shape))
        if not sums.size:
            sums = np.zeros((rows, columns, tokens.shape[-1]), np.float32)
        weight = np.outer(_fade(down, rows), _fade(across, columns))[..., None]
        sums[down, across] += weight * tokens
        weights[down, across] += weight
    sums /= weights
    sums, axes = _on_own_axes(sums)
    steps = np.maximum(np.maximum(sums.max(axis=-1), -sums.min(axis=-1)), 1e-12) / 127
    sums /= steps[..., None]
    colours = to_lab(np.asarray(source.resize((columns, rows), Image.Resampling.BOX)))
    return Tokens(np.round(sums, out=sums).astype(np.int8), steps, colours, axes)
