"""Local filters: what tells a pixel from its neighbours, where a backbone sees one patch.

They are computed in windows of one size, so memory is bounded, and images of any size share one
compiled program.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from miml_jax.bags import take
from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array
from miml_jax.numerics.one_kernel import each
from miml_jax.numerics.platforms import is_cpu
from miml_jax.numerics.tracing import to_host

SIGMAS = (0.8, 1.6, 3.2, 6.4)
COUNT = 1 + 6 * len(SIGMAS)
# A filter sees three sigmas, and two pixels more through its second differences.
RADIUS = round(3 * SIGMAS[-1]) + 2
SIDE, _SMALL_SIDE = 256, 16  # of a window, and of one around a click
_AT_ONCE = 16  # windows that an accelerator takes
# The rough size of each response in an image.
TYPICAL = np.array([50, *[50, 2, 1, 1, 10, 10] * len(SIGMAS)], np.float32)
COLOURS = np.flatnonzero(TYPICAL == 10)  # the filters of the two colour axes
# Linear sRGB to CIE XYZ, over the white D65.
_TO_XYZ = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
) / [[0.95047], [1.0], [1.08883]]

Image = Shaped[Array, "height width band"]  # red, green and blue from 0 to 255, then any others
Responses = Float[jax.Array, "filter+3 side side"]


class Window(NamedTuple):
    """A square of an image, and its wanted pixels. Each field has rows, and then columns."""

    reads: Int[Array, "2 side+2*RADIUS"]  # the image's own, mirrored at its edges
    ends: Int[Array, "2 2"]  # the image's first and last, counted from the square's corner
    picks: Int[Array, "2 side"]  # the wanted ones, counted likewise
    shares: Float[Array, "2 side"]  # how far down or across the image those lie, from 0 to 1
    wanted: Bool[Array, "2 side"]  # false in the padding of the last two


def _lab(rgb: Sequence[Float[Array, "row column"]]) -> list[Float[Array, "row column"]]:
    def power(values: Array, exponent: float) -> Array:
        return jnp.exp(exponent * jnp.log(jnp.maximum(values, 1e-3)))  # quicker than `**`

    shares = [plane / 255 for plane in rgb]
    linear = [jnp.where(x > 0.04045, power((x + 0.055) / 1.055, 2.4), x / 12.92) for x in shares]
    linear = jax.lax.optimization_barrier(linear)
    xyz = [sum(map(jnp.multiply, row.tolist(), linear), jnp.float32(0)) for row in _TO_XYZ]
    x, y, z = (jnp.where(v > 0.008856, power(v, 1 / 3), 7.787 * v + 16 / 116) for v in xyz)
    return [116 * y - 16, 500 * (x - y), 200 * (y - z)]


def _gaussian(planes: Float[Array, "plane row column"], sigma: float) -> Float[Array, "plane _ _"]:
    """Of the square and two pixels around it."""
    reach = int(3 * sigma + 0.5)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) / sigma) ** 2)
    for axis in (1, 2):
        length = planes.shape[axis] - 2 * (RADIUS - 2)
        starts = enumerate((weights / weights.sum()).tolist(), RADIUS - 2 - reach)
        parts = (w * jax.lax.slice_in_dim(planes, at, at + length, axis=axis) for at, w in starts)
        # XLA would otherwise compute the first pass again for every tap of the second.
        planes = jax.lax.optimization_barrier(sum(parts, jnp.float32(0)))
    return planes


def _curvature(slopes: Float[Array, "side+2 _"], ends: Int[Array, "2"]) -> Float[Array, "side _"]:
    """Central differences, and one-sided ones at the image's edges."""
    places = jnp.arange(len(slopes) - 2)[:, None]
    before = jnp.where(places == ends[0], slopes[1:-1], slopes[:-2])
    return (jnp.where(places == ends[1], slopes[1:-1], slopes[2:]) - before) / 2


def window_responses(crop: Image, window: Window) -> Responses:
    """`filters` in the whole square. `crop` has the pixels that the window reads."""
    bands = jnp.moveaxis(crop.astype(jnp.float32), -1, 0)
    planes = jax.lax.optimization_barrier(jnp.stack([*_lab(list(bands[:3])), *bands[3:]]))
    plain = planes[:, RADIUS:-RADIUS, RADIUS:-RADIUS]
    found, of_bands = [plain[0]], [*plain[3:]]
    for sigma in SIGMAS:
        smooth = _gaussian(planes, sigma)
        light, (own, *others) = smooth[0], smooth[:, 2:-2, 2:-2]
        down, across = (light[2:] - light[:-2]) / 2, (light[:, 2:] - light[:, :-2]) / 2
        yy = _curvature(down[:, 2:-2], window.ends[0])
        xx = _curvature(across[2:-2].T, window.ends[1]).T
        xy = (down[1:-1, 3:-1] - down[1:-1, 1:-3]) / 2
        mean, half_gap = (yy + xx) / 2, jnp.sqrt((yy - xx) ** 2 / 4 + xy**2 + 1e-20)
        slope = jnp.sqrt(down[1:-1, 2:-2] ** 2 + across[2:-2, 1:-1] ** 2 + 1e-20)
        found += [own, sigma * slope, sigma**2 * (mean + half_gap), sigma**2 * (mean - half_gap)]
        found, of_bands = found + others[:2], of_bands + others[2:]
    return jnp.stack([*found, *of_bands, *plain[:3]])


def _mirrored(places: Int[np.ndarray, "*shape"], length: int) -> Int[np.ndarray, "*shape"]:
    return np.minimum(places % (2 * length), (-1 - places) % (2 * length))


def _stretch(length: int, places: Int[np.ndarray, "place"], shares: Array, side: int) -> tuple:
    """One axis of the `Window` that begins at the first of these rising `places`."""
    start, spare = places[0], (0, side - len(places))
    reads = _mirrored(np.arange(start - RADIUS, start + side + RADIUS), length)
    ends, wanted = np.array([0, length - 1]) - start, np.arange(side) < len(places)
    picks = np.pad(places - start, spare), np.pad(shares, spare).astype(np.float32)
    return reads, ends, *picks, wanted


def windows(
    shape: Sequence[int], grid: Sequence[int], box: Sequence[slice] = (slice(None),) * 2
) -> Iterator[tuple[tuple[slice, slice], Window]]:
    """Those that cover an image of this `shape` at the size `grid`, or a `box` of that.

    Each comes with the part of that box which its wanted pixels fill.
    """

    def along(length: int, count: int, part: slice) -> Iterator[tuple[slice, tuple]]:
        shares = ((np.arange(count) + 0.5) / count)[part]
        places = (shares * length).astype(int)
        starts = np.flatnonzero(np.diff((places - places[0]) // SIDE, prepend=-1, append=-1))
        for own in itertools.starmap(slice, itertools.pairwise(starts.tolist())):
            yield own, _stretch(length, places[own], shares[own], SIDE)

    for (rows, down), (columns, across) in itertools.product(*map(along, shape[:2], grid, box)):
        yield (rows, columns), Window(*map(np.stack, zip(down, across, strict=True)))


@jax.jit
def _responses_in(crops: Array, batch: Window) -> Float[jax.Array, "window filter+3 side side"]:
    return each(window_responses, crops, batch)


@partial(jax.jit, static_argnums=0)
def _in_each(function: Callable[..., Any], responses: Array, batch: Window, *shared: Any) -> Any:
    return each(lambda own, window: function(own, window, *shared), responses, batch)


def over_windows(
    function: Callable[..., Any] | None,
    image: Image,
    placed: Sequence[tuple[Any, Window]],
    *shared: Any,
) -> Iterator[tuple[Any, Any]]:
    """`function(responses, window, *shared)` of each window, with whatever came with that window.

    A CPU takes one window after another, and an accelerator several at once. The filters are slow
    to compile, so they are a program of their own, which serves every function and model.
    """
    size = 1 if is_cpu() else min(_AT_ONCE, 1 << (len(placed) - 1).bit_length())
    for start in range(0, len(placed), size):
        parts, some = zip(*placed[start : start + size], strict=True)
        batch = Window(*map(np.stack, zip(*some, *some[:1] * (size - len(some)), strict=True)))
        crops = image[batch.reads[:, 0, :, None], batch.reads[:, 1, None]]
        found = _responses_in(crops, batch)
        results = to_host(_in_each(function, found, batch, *shared) if function else found)
        yield from ((part, take(results, index)) for index, part in enumerate(parts))


def assembled(function: Callable[..., Any], image: Image, *shared: Any) -> Any:
    """The whole image's arrays, where `function` gives those of a window as `[side, side, ...]`."""
    if image.ndim != 3 or image.shape[2] < 3 or not image.size:
        raise InputError(
            f"An image is [height, width, band], with 3 bands or more, not {image.shape}."
        )
    (height, width), every = image.shape[:2], windows(image.shape, image.shape)
    batch = Window(*map(np.stack, zip(*(window for _, window in every), strict=True)))
    crops = jnp.asarray(image)[batch.reads[:, 0, :, None], batch.reads[:, 1, None]]

    def joined(squares: Array) -> Array:
        rows = squares.reshape(-(-height // SIDE), -1, *squares.shape[1:]).swapaxes(1, 2)
        return rows.reshape(len(rows) * SIDE, -1, *squares.shape[3:])[:height, :width]

    def of_crop(crop: Image, window: Window) -> Any:
        return function(window_responses(crop, window), window, *shared)

    return jax.tree.map(joined, each(of_crop, crops, batch))


def _picked(responses: Responses, window: Window) -> Float[Array, "side side filter+3"]:
    return jnp.moveaxis(responses[:, window.picks[0, :, None], window.picks[1]], 0, -1)


@jax.jit
def filters(image: Image) -> Float[jax.Array, "height width filter+3"]:
    """A pixel's lightness, six responses at each of the `SIGMAS`, those of further bands, and Lab.

    The six are the Gaussian of the lightness, the size of its gradient, the two eigenvalues of its
    Hessian, and the Gaussians of the two colour axes. Derivatives are in units of sigma. A band
    after the third has its value and its Gaussians.
    """
    return assembled(_picked, image)


def responses_on(
    image: Image, grid: Sequence[int], box: Sequence[slice] = (slice(None),) * 2
) -> Float[np.ndarray, "row column filter+3"]:
    """`filters` on the host, for the pixels of `windows`."""
    placed = list(windows(image.shape, grid, box))
    found = np.empty((*(part.stop for part in placed[-1][0]), _width(image)), np.float32)
    for part, square in over_windows(_picked, image, placed):
        found[part] = square[: len(found[part]), : found[part].shape[1]]
    return found


def _width(image: Image) -> int:
    return COUNT + (1 + len(SIGMAS)) * (image.shape[2] - 3) + 3


def responses_at(
    image: Image, places: Int[np.ndarray, "pixel 2"]
) -> Float[np.ndarray, "pixel filter+3"]:
    """`filters` on the host, at some rows and columns. A click costs a millisecond."""
    found, placed = np.empty((len(places), _width(image)), np.float32), []
    blocks = places // SIDE @ (image.shape[1], 1)
    side = _SMALL_SIDE if len(places) and np.ptp(places, axis=0).max() < _SMALL_SIDE else SIDE
    for inside in (np.flatnonzero(blocks == block) for block in np.unique(blocks)):
        corner = places[inside].min(axis=0)
        axes = (_stretch(image.shape[at], corner[[at]], np.zeros(1), side) for at in (0, 1))
        placed.append(((inside, corner), Window(*map(np.stack, zip(*axes, strict=True)))))
    for (inside, corner), planes in over_windows(None, image, placed):
        found[inside] = planes[:, *(places[inside] - corner).T].T
    return found


def lone_responses(
    image: Image, places: Int[np.ndarray, "pixel 2"]
) -> Float[np.ndarray, "pixel filter+3"]:
    """`responses_at` of a few pixels that lie far apart, from a mosaic of what each one sees."""
    side, across = 2 * RADIUS + 1, math.isqrt(len(places) - 1) + 1
    every = np.resize(places, (across, across, 2))[..., None] + np.arange(-RADIUS, RADIUS + 1)
    rows, columns = (_mirrored(every[:, :, axis], image.shape[axis]) for axis in (0, 1))
    squares = image[rows[..., None], columns[:, :, None]].swapaxes(1, 2)
    middles = np.column_stack(np.divmod(np.arange(len(places)), across)) * side + RADIUS
    return responses_at(squares.reshape(across * side, across * side, -1), middles)
