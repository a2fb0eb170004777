"""Turns what is known of pixels or patches into a row for each part of a map.

A map numbers its parts from 0 without a gap, and is negative at pixels that belong to none.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from jaxtyping import Float, Int, Real, Shaped

from miml_jax.io.images import Plane
from miml_jax.vision.tiles import unit

PartMap: TypeAlias = Int[np.ndarray, "height width"]
Pooling = Callable[[PartMap], Float[np.ndarray, "part feature"]]


def histograms(
    parts: Int[np.ndarray, "*layer height width"],
    bins: Shaped[np.ndarray, "height width"],
    length: int,
    weights: Plane | None = None,
) -> Real[np.ndarray, "part length"]:
    """Each part's counts of its pixels' bins."""
    cells = (np.maximum(parts, -1).astype(np.intp) + 1) * length + bins
    flat = None if weights is None else weights.ravel()
    counts = np.bincount(cells.ravel(), flat, minlength=(int(parts.max()) + 2) * length)
    return counts.reshape(-1, length)[1:]


def means(
    values: Float[np.ndarray, "height width channel"], parts: PartMap
) -> Float[np.ndarray, "part channel"]:
    """The mean of the values in each part of a map."""
    flat = parts.ravel()
    sums = [np.bincount(flat, channel) for channel in values.reshape(len(flat), -1).T]
    return np.stack(sums, axis=1) / np.maximum(np.bincount(flat), 1)[:, None]


def quantise(
    values: Float[np.ndarray, "*shape"], low: float, high: float, length: int
) -> Int[np.ndarray, "*shape"]:
    """Each value's bin among `length` equal ones; the outer bins take what lies beyond."""
    return np.clip((values - low) * (length / (high - low)), 0, length - 1).astype(np.intp)


def roots(counts: Real[np.ndarray, "part bin"]) -> Float[np.ndarray, "part bin"]:
    """Square roots of normalised histograms, whose Euclidean distance is Hellinger's."""
    return unit(np.sqrt(counts))


def patch_pooling(tokens: Float[np.ndarray, "row column channel"]) -> Pooling:
    """A part is the mean of the tokens, interpolated, at unit length."""
    rows, columns, width = tokens.shape

    def taps(
        pixels: int, patches: int
    ) -> list[tuple[Int[np.ndarray, "pixel"], Float[np.ndarray, "pixel"]]]:
        place = np.clip((np.arange(pixels) + 0.5) * patches / pixels - 0.5, 0, patches - 1)
        low = place.astype(np.intp)
        return [(low, 1 - place + low), (np.minimum(low + 1, patches - 1), place - low)]

    def pool(parts: PartMap) -> Float[np.ndarray, "part feature"]:
        shares = sum(
            histograms(
                parts, row[:, None] * columns + column, rows * columns, np.outer(down, across)
            )
            for row, down in taps(parts.shape[0], rows)
            for column, across in taps(parts.shape[1], columns)
        )
        return unit(np.asarray(shares, np.float32) @ tokens.reshape(-1, width))

    return pool
