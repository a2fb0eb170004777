"""Runs a network over an image of any size, in windows that leave no seam.

A window has a margin as wide as the network can see, and begins on the grid of its last level. So
each pixel gets the outputs that it would get in the whole image.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from miml_jax.io.bands import Planes
from miml_jax.network.layers import REACH, STRIDE, TOKEN_STEP, Network, outputs_by_cell
from miml_jax.numerics.arrays import Array

PADDING = 16  # images are padded to a multiple of so many cells, so that few programs serve all
_SIDE, _OUTPUTS = 1536, 2**25  # of a window: the most pixels a side, and the most numbers

TokenPlanes = Float[np.ndarray, "row column axis"]


class Scene(NamedTuple):
    """What a network is given of an image."""

    planes: Planes  # with whatever is known of the image's surroundings
    tokens: TokenPlanes | None  # on an even grid over the image itself
    corner: tuple[int, int]  # where the image begins in the planes
    size: tuple[int, int]


class Stretch(NamedTuple):
    """One axis of a window, in the planes' pixels."""

    start: int
    length: int
    kept: range


def _stretches(length: int, network: Network) -> list[Stretch]:
    margin, step, unit = (network.cell * cells for cells in (REACH, STRIDE, PADDING))
    padded = -(-length // unit) * unit
    longest = max(3 * margin, min(_SIDE, math.isqrt(_OUTPUTS // network.outputs)))
    if padded <= longest:
        return [Stretch(0, padded, range(length))]
    inner = padded - 2 * margin
    count = -(-inner // (longest - 2 * margin))
    side = -(-inner // (count * unit)) * unit + 2 * margin
    starts = [step * round(at * (padded - side) / (count - 1) / step) for at in range(count)]
    ends = itertools.pairwise([0, *(start + margin for start in starts[1:]), length])
    return [Stretch(start, side, range(*kept)) for start, kept in zip(starts, ends, strict=True)]


def windows(network: Network, scene: Scene) -> Iterator[tuple[Stretch, Stretch]]:
    return itertools.product(*(_stretches(length, network) for length in scene.planes.shape[:2]))  # type: ignore[return-value]


def cut(array: np.ndarray, corner: Sequence[int], size: Sequence[int], mode: str) -> np.ndarray:
    """A box that may go on past the last row and column, by `np.pad`'s `mode`."""
    box = array[corner[0] :, corner[1] :][: size[0], : size[1]]
    spare = [(0, size[0] - box.shape[0]), (0, size[1] - box.shape[1]), (0, 0)]
    return box if box.shape[:2] == tuple(size) else np.pad(box, spare, mode)  # type: ignore[call-overload]


def tokens_in(
    scene: Scene, corner: Sequence[int], size: Sequence[int], cell: int
) -> TokenPlanes | None:
    """Those of a box of the planes, bilinear, on the network's own grid."""
    if (found := scene.tokens) is None:
        return None
    step, sides = TOKEN_STEP * cell, list[tuple]()
    for axis in (0, 1):
        centres = corner[axis] - scene.corner[axis] + step * (np.arange(size[axis] // step) + 0.5)
        count = found.shape[axis]
        places = (centres * count / scene.size[axis] - 0.5).clip(0, count - 1)
        first = places.astype(int)
        sides.append((first, np.minimum(first + 1, count - 1), (places - first).astype("f4")))
    (top, bottom, down), (left, right, across) = sides
    found = found[top[0] : bottom[-1] + 1, left[0] : right[-1] + 1].astype(np.float32)
    upper, lower = found[top - top[0]], found[bottom - top[0]]
    found = upper + down[:, None, None] * (lower - upper)
    before, after = found[:, left - left[0]], found[:, right - left[0]]
    return before + across[:, None] * (after - before)


@jax.jit
def _outputs(network: Network, planes: Array, tokens: Array | None) -> jax.Array:
    found = outputs_by_cell(network, planes[None], None if tokens is None else tokens[None])
    return found.reshape(len(found), -1)


def window_outputs(
    network: Network, scene: Scene, window: tuple[Stretch, Stretch]
) -> Float[jax.Array, "output pixel"]:
    """In the order that `pixel_numbers` gives."""
    corner, size = [one.start for one in window], [one.length for one in window]
    planes = cut(scene.planes, corner, size, "edge")
    return _outputs(network, planes, tokens_in(scene, corner, size, network.cell))


@functools.lru_cache(8)
def pixel_numbers(height: int, width: int, cell: int) -> Int[np.ndarray, "height width"]:
    """Where each pixel of a window stands among its outputs."""
    numbers = np.arange(height * width).reshape(cell, cell, height // cell, width // cell)
    return numbers.transpose(2, 0, 3, 1).reshape(height, width)
