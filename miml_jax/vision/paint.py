"""From class probabilities to a mask that follows the picture's outlines."""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int, Real, Shaped, UInt8
from PIL import Image, ImageDraw
from scipy import ndimage

from miml_jax.arrays import Array
from miml_jax.bags import NO_CLASS
from miml_jax.io.images import LabelMap, Plane, RGBImage, resize
from miml_jax.vision.describe import Description
from miml_jax.vision.pooling import means, unit

Posteriors = Callable[[Float[Array, "row feature"]], Float[Array, "row classes"]]

_ROWS = 128  # the model always gets this many rows, so it compiles once
_BLUR = 0.012  # as a share of the picture's mean side


def _stretch(
    plane: Shaped[np.ndarray, "height width"], size: tuple[int, ...]
) -> Shaped[np.ndarray, "new_height new_width"]:
    image = Image.fromarray(np.ascontiguousarray(plane))
    return np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR))


def blend(
    coarse: Float[np.ndarray, "region label"],
    fine: Float[np.ndarray, "superpixel label"],
    parents: Int[np.ndarray, "layer superpixel"],
    tokens: bool,
) -> Float[np.ndarray, "superpixel label"]:
    """The posteriors of a picture's superpixels, tempered by those of their regions."""
    coarse = np.where(parents[..., None] >= 0, coarse[parents], fine)
    # A model of regions reads a superpixel's mean token well, and its sparse histograms less so.
    trust = 0.85 if tokens else 0.5
    return trust * fine + (1 - trust) * coarse.mean(axis=0)


def _ask(
    description: Description, posteriors: Posteriors
) -> tuple[Float[np.ndarray, "superpixel outputs"], Float[np.ndarray, "row column outputs"]]:
    """Probabilities, with "no class" last, of the superpixels and of the patches."""
    width, patches = description.features.shape[1], description.patches
    tokens = unit(patches.reshape(-1, width).astype(np.float32))
    rows = np.concatenate([description.features, description.fine_features, tokens])
    blocks = np.resize(rows, (-(-len(rows) // _ROWS), _ROWS, width))
    known = np.concatenate([posteriors(block) for block in blocks], dtype=np.float32)[: len(rows)]
    known = np.column_stack([known, 1 - known.sum(axis=1)])
    coarse, fine, gridded = np.split(known, [len(description.features), len(rows) - len(tokens)])
    fine = blend(coarse, fine, description.parents, tokens=patches.size > 0)
    return fine, gridded.reshape(*patches.shape[:2], known.shape[1])


def _planes(
    description: Description,
    fine: Float[np.ndarray, "superpixel outputs"],
    gridded: Float[np.ndarray, "row column outputs"],
    label: int,
) -> Plane:
    """One label's probability at each pixel. Superpixels know outlines, and patches thin things."""
    plane = fine[:, label][description.fine_map]
    return (plane + _stretch(gridded[..., label], plane.shape)) / 2 if gridded.size else plane


def superpixel_posteriors(
    description: Description, posteriors: Posteriors
) -> Float[np.ndarray, "superpixel classes"]:
    """What each superpixel, its patches and its regions say together."""
    fine, gridded = _ask(description, posteriors)
    planes = [_planes(description, fine, gridded, label) for label in range(fine.shape[1] - 1)]
    return means(np.stack(planes, axis=-1), description.fine_map)


def paint(
    description: Description, posteriors: Posteriors, picture: RGBImage | tuple[int, int]
) -> LabelMap:
    """Int16 classes or NO_CLASS, for a picture or for its height and width."""
    size = picture.shape[:2] if isinstance(picture, np.ndarray) else picture
    fine, gridded = _ask(description, posteriors)
    labels, best = np.zeros(size, np.int16), np.zeros(size, np.uint8)
    for label in np.union1d(fine.argmax(axis=-1), gridded.argmax(axis=-1)):
        plane = _planes(description, fine, gridded, label)
        plane = ndimage.gaussian_filter(plane, _BLUR * math.sqrt(plane.size))
        # Bytes keep a 50-megapixel mask within a few hundred megabytes.
        score = _stretch((1 + 254 * plane.clip(0, 1)).astype(np.uint8), size)
        labels[score > best] = label if label < fine.shape[1] - 1 else NO_CLASS
        np.maximum(best, score, out=best)
    return labels


def overlay(
    picture: RGBImage, labels: LabelMap, colours: UInt8[np.ndarray, "classes 3"]
) -> RGBImage:
    """The picture tinted by class, with light outlines. Negative labels leave it as it is."""
    picture = resize(picture, labels.shape)
    tint = np.where(labels[..., None] >= 0, np.asarray(colours)[np.maximum(labels, 0)], picture)
    shown = picture // 2 + tint // 2
    shown[1:][labels[1:] != labels[:-1]] = 255
    shown[:, 1:][labels[:, 1:] != labels[:, :-1]] = 255
    return shown


def crossed(picture: RGBImage, place: Real[np.ndarray, "2"] | tuple[float, ...]) -> RGBImage:
    """The picture with a cross that points at a row and column, and leaves that pixel bare."""
    image = Image.fromarray(picture)
    pen, centre = ImageDraw.Draw(image), np.asarray(place, float)[::-1]
    for colour, width, spare in (("black", 5, 1), ("#ffd74a", 3, 0)):
        for way in np.array([(1, 0), (-1, 0), (0, 1), (0, -1)]):
            pen.line([*centre + (6 - spare) * way, *centre + (20 + spare) * way], colour, width)
    return np.asarray(image)
