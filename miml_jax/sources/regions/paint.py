"""From class probabilities to a mask that follows the image's outlines."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from PIL import Image
from scipy import ndimage

from miml_jax.bags import NO_CLASS, Bags
from miml_jax.io.images import LabelMap, Plane, RGBImage, resize_labels
from miml_jax.io.tiff_values import Valid
from miml_jax.numerics.arrays import Array, capacity
from miml_jax.sources.regions.describe import Description
from miml_jax.vision.tiles import unit

Posteriors = Callable[[Float[Array, "row feature"]], Float[Array, "row classes"]]
# Float16, with "none of the classes" last, at the mask's size or a smaller one.
Probabilities = Float[np.ndarray, "height width outputs"]

_ROWS = 128  # the model always gets this many rows, so it compiles once
_BLUR = 0.012  # as a share of the image's mean side


class Painting(NamedTuple):
    labels: LabelMap  # int16: classes or NO_CLASS
    presence: Float[np.ndarray, "classes"]  # the probability that the image shows each
    probabilities: Probabilities | None = None
    objects: Int[np.ndarray, "height width"] | None = None  # of the counted classes, from 1
    valid: Valid | None = None  # where the image has data, unless that is everywhere
    oddities: Bool[np.ndarray, "3"] | None = None  # see `sources.oddities`

    def only(self, valid: Valid | None) -> "Painting":
        """With no class and no object where the image has no data."""
        if valid is None:
            return self
        own, found = resize_labels(valid, self.labels.shape), self.probabilities
        if found is not None:
            nothing = np.eye(found.shape[-1], dtype=found.dtype)[-1]
            found = np.where(resize_labels(valid, found.shape[:2])[..., None], found, nothing)
        labels = np.where(own, self.labels, np.int16(NO_CLASS))
        objects = None if self.objects is None else self.objects * own
        return self._replace(labels=labels, probabilities=found, objects=objects, valid=own)


def stretch(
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
    """The posteriors of an image's superpixels, tempered by those of their regions."""
    coarse = np.where(parents[..., None] >= 0, coarse[parents], fine)
    # A model of regions reads a superpixel's mean token well, and its sparse histograms less so.
    trust = 0.85 if tokens else 0.5
    return trust * fine + (1 - trust) * coarse.mean(axis=0)


def _part_posteriors(
    description: Description, posteriors: Posteriors
) -> tuple[Float[np.ndarray, "superpixel outputs"], Float[np.ndarray, "row column outputs"]]:
    """Probabilities, with "no class" last, of the superpixels and of the patches."""
    width, patches = description.features.shape[1], description.patches
    tokens = unit(patches.reshape(-1, width).astype(np.float32))
    rows = np.concatenate([description.features, description.fine_features, tokens])
    blocks = np.resize(rows, (-(-len(rows) // _ROWS), _ROWS, width))
    named = np.concatenate([posteriors(block) for block in blocks], dtype=np.float32)[: len(rows)]
    outputs = np.column_stack([named, 1 - named.sum(axis=1)])
    coarse, fine, gridded = np.split(outputs, [len(description.features), len(rows) - len(tokens)])
    fine = blend(coarse, fine, description.parents, tokens=patches.size > 0)
    return fine, gridded.reshape(*patches.shape[:2], outputs.shape[1])


def _label_plane(
    description: Description,
    fine: Float[np.ndarray, "superpixel outputs"],
    gridded: Float[np.ndarray, "row column outputs"],
    label: int,
) -> Plane:
    """One label's probability at each pixel. Superpixels give outlines, patches thin things."""
    plane = fine[:, label][description.fine_map]
    return (plane + stretch(gridded[..., label], plane.shape)) / 2 if gridded.size else plane


def paint(
    description: Description, posteriors: Posteriors, image: RGBImage | tuple[int, int]
) -> LabelMap:
    """Int16 classes or NO_CLASS, for an image or for its height and width."""
    size = image.shape[:2] if isinstance(image, np.ndarray) else image
    fine, gridded = _part_posteriors(description, posteriors)
    labels, best = np.zeros(size, np.int16), np.zeros(size, np.uint8)
    for label in np.union1d(fine.argmax(axis=-1), gridded.argmax(axis=-1)):
        plane = _label_plane(description, fine, gridded, label)
        plane = ndimage.gaussian_filter(plane, _BLUR * math.sqrt(plane.size))
        # Bytes keep a 50-megapixel mask within a few hundred megabytes.
        score = stretch((1 + 254 * plane.clip(0, 1)).astype(np.uint8), size)
        labels[score > best] = label if label < fine.shape[1] - 1 else NO_CLASS
        np.maximum(best, score, out=best)
    return labels


def region_probabilities(description: Description, posteriors: Posteriors) -> Probabilities:
    """Those that `paint` chooses by."""
    fine, gridded = _part_posteriors(description, posteriors)
    planes = (_label_plane(description, fine, gridded, label) for label in range(fine.shape[1]))
    smooth = [ndimage.gaussian_filter(plane, _BLUR * math.sqrt(plane.size)) for plane in planes]
    return np.dstack(smooth).clip(0, 1).astype(np.float16)


def image_posteriors(model: Any, description: Description) -> Float[np.ndarray, "classes"]:
    """The probability that the image shows each class."""
    count = len(description.areas)
    padding = capacity(count) - count
    bag = Bags(
        np.pad(description.features, ((0, padding), (0, 0)))[None],
        (np.arange(count + padding) < count)[None],
        np.pad(description.areas, (0, padding))[None],
    )
    return np.asarray(model.bag_posteriors(bag))[0]


def region_painting(
    description: Description, model: Any, size: tuple[int, int], with_probabilities: bool
) -> Painting:
    found = region_probabilities(description, model.posteriors) if with_probabilities else None
    labels = paint(description, model.posteriors, size)
    return Painting(labels, image_posteriors(model, description), found)
