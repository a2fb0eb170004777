"""The length of an object, along its bends."""

import math

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from skimage import draw, measure

from miml_jax.questions.segmentation import differing_pairs
from miml_jax.vision.objects import Pixels

_ENOUGH, _MOST = 20_000, 1_000_000  # pixels in which a length is found: as a rule, and at most
_KEPT_OUTLINE = 0.9  # a coarser object with less of it may have closed the gaps between its bends


def _outline(pixels: Pixels) -> int:
    return differing_pairs(np.pad(pixels, 1))


def _coarse(pixels: Pixels) -> tuple[Pixels, int]:
    """With the side of its pixels."""
    count = np.count_nonzero(pixels)
    step, least = (math.ceil(math.sqrt(count / most)) for most in (_ENOUGH, _MOST))
    while step > 1:
        coarse = measure.block_reduce(pixels, step, np.max)
        if step == least or step * _outline(coarse) >= _KEPT_OUTLINE * _outline(pixels):
            return coarse, step
        step = max(step // 2, least)
    return pixels, 1


def _ways(places: Int[np.ndarray, "pixel 2"], sides: Float[np.ndarray, "2"]) -> sparse.csr_array:
    """From each of the `places`, which come row by row, to its eight neighbours."""
    stride = places[:, 1].max() + 2
    steps = np.array(
        [(down, across) for down in (-1, 0, 1) for across in (-1, 0, 1) if down or across]
    )
    codes = places @ (stride, 1)
    wanted = codes[:, None] + steps @ (stride, 1)
    found = np.searchsorted(codes, wanted).clip(max=len(codes) - 1).astype(np.int32)
    is_inside = codes[found] == wanted
    lengths = np.broadcast_to(np.linalg.norm(steps * sides, axis=1), found.shape)[is_inside]
    starts = np.append(0, np.cumsum(is_inside.sum(axis=1))).astype(np.int32)
    return sparse.csr_array((lengths, found[is_inside], starts), shape=(len(codes),) * 2)


def length_of(pixels: Pixels, sides: tuple[float, float] = (1.0, 1.0)) -> float:
    """The way between an object's two farthest ends, inside it. It follows a crack's bends.

    `sides` are a pixel's height and width.
    """
    coarse, step = _coarse(pixels)
    ways, end = _ways(places := np.argwhere(coarse), np.divide(sides, max(sides))), 0
    for _ in range(2):
        distances, before = dijkstra(ways, indices=(start := end), return_predecessors=True)
        end = int(np.where(np.isfinite(distances), distances, -1).argmax())
    path = places[[start, end]]
    if coarse[draw.line(*path.ravel())].mean() < 0.95:
        way = [end]
        while way[-1] != start:
            way.append(before[way[-1]])
        path = measure.approximate_polygon(places[way[::-1]], 1.5)
    return float(
        step * np.linalg.norm(np.diff(path, axis=0) * sides, axis=1).sum() + np.mean(sides)
    )
