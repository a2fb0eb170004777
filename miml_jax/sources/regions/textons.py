"""VG's region features (section 4.1): histograms of 420 textons, and of 3 × 40 LUV values."""

import functools
from collections.abc import Iterable

import numpy as np
from jaxtyping import Complex, Float, Int
from scipy import fft
from skimage.color import rgb2luv  # type: ignore[attr-defined]

from miml_jax.io.images import Plane, RGBImage
from miml_jax.sources.regions.pooling import PartMap, Pooling, histograms, quantise, roots
from miml_jax.vision.tiles import unit

TEXTONS, COLOUR_BINS = 420, 40
_RADIUS = 24
_LUV_RANGES = ((0, 100), (-60, 100), (-80, 80))
_SAMPLES = 24_000  # filter responses that the dictionary is learned from


@functools.cache
def filter_bank() -> Float[np.ndarray, "filter side side"]:
    """Varma and Zisserman's 38 filters: edges and bars at 3 scales and 6 angles, and two spots."""
    y, x = np.mgrid[-_RADIUS : _RADIUS + 1, -_RADIUS : _RADIUS + 1].astype(float)
    filters = []
    for scale in (0.7, 1.4, 2.8):
        for angle in np.arange(6) * np.pi / 6:
            across = (x * np.cos(angle) + y * np.sin(angle)) / scale
            along = (y * np.cos(angle) - x * np.sin(angle)) / (3 * scale)
            bell = np.exp(-(across**2 + along**2) / 2)
            filters += [across * bell, (across**2 - 1) * bell]
    squares = (x**2 + y**2) / 5**2
    filters += [np.exp(-squares / 2), (squares - 2) * np.exp(-squares / 2)]
    bank = np.array(filters)
    bank -= bank.mean(axis=(1, 2), keepdims=True)
    return (bank / np.abs(bank).sum(axis=(1, 2), keepdims=True)).astype(np.float32)


@functools.lru_cache(maxsize=4)
def _spectra(shape: tuple[int, int]) -> Complex[np.ndarray, "filter row column"]:
    return fft.rfft2(filter_bank(), shape)


def responses(light: Plane) -> Float[np.ndarray, "row column filter"]:
    """The 38 filters' responses at every second row and column."""
    padded = np.pad(light.astype(np.float32), _RADIUS, "symmetric")
    height, width = (-(-length // 32) * 32 for length in padded.shape)
    product = _spectra((height, width)) * fft.rfft2(padded, (height, width))
    # Adding the spectrum's halves keeps every second row, for half the work.
    halved = (product[:, : height // 2] + product[:, height // 2 :]) / 2
    full = fft.irfft2(halved, (height // 2, width))
    rows, columns = slice(_RADIUS, (len(padded) + 1) // 2), slice(2 * _RADIUS, padded.shape[1], 2)
    values = np.moveaxis(full[:, rows, columns], 0, -1)
    # Weber's law, so that a few strong edges do not take all the textons.
    length = np.linalg.norm(values, axis=-1, keepdims=True) + 1e-6
    return values * (np.log1p(length / 3) / length)


def _nearest(
    points: Float[np.ndarray, "point filter"], centres: Float[np.ndarray, "texton filter"]
) -> Int[np.ndarray, "point"]:
    lifted = np.vstack([centres.T, -np.sum(centres**2, axis=1) / 2])
    points = np.column_stack([points, np.ones(len(points), np.float32)])
    blocks = np.array_split(points, len(points) // 1024 + 1)  # these stay in the processor's cache
    return np.concatenate([(block @ lifted).argmax(axis=1) for block in blocks])


def _luv(image: RGBImage) -> Float[np.ndarray, "height width 3"]:
    return rgb2luv(image / np.float32(255))


def learn_dictionary(images: Iterable[RGBImage]) -> Float[np.ndarray, "texton filter"]:
    """The 420 k-means centres of the images' filter responses."""
    random = np.random.default_rng(0)
    samples = [
        random.choice(responses(_luv(image)[..., 0]).reshape(-1, len(filter_bank())), 1000)
        for image in images
    ]
    points = random.permutation(np.concatenate(samples))[:_SAMPLES]
    centres = points[:TEXTONS].copy()
    for _ in range(12):
        nearest = _nearest(points, centres)
        counts = np.bincount(nearest, minlength=TEXTONS)
        sums = np.stack([np.bincount(nearest, column, TEXTONS) for column in points.T], axis=1)
        centres[counts > 0] = sums[counts > 0] / counts[counts > 0, None]
    return centres


def texton_pooling(dictionary: Float[np.ndarray, "texton filter"], image: RGBImage) -> Pooling:
    """Rows are the roots of the four histograms, at unit length."""
    luv = _luv(image)
    found = responses(luv[..., 0])
    coarse = _nearest(found.reshape(-1, found.shape[-1]), dictionary).reshape(found.shape[:2])
    textons = coarse.repeat(2, axis=0).repeat(2, axis=1)[: luv.shape[0], : luv.shape[1]]
    colours = [quantise(luv[..., i], *span, COLOUR_BINS) for i, span in enumerate(_LUV_RANGES)]

    def pool(parts: PartMap) -> Float[np.ndarray, "part feature"]:
        colour = np.hstack([histograms(parts, bins, COLOUR_BINS) for bins in colours])
        return unit(np.hstack([roots(histograms(parts, textons, len(dictionary))), roots(colour)]))

    return pool
