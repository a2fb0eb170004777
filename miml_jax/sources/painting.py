"""From a model of pixels to an image's mask, in bounded memory."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from miml_jax.bags import NO_CLASS
from miml_jax.io.images import LabelMap, rescale_labels
from miml_jax.numerics.arrays import in_blocks
from miml_jax.pixels import presence
from miml_jax.quality import calibrated
from miml_jax.sources.describer import PixelDescriber
from miml_jax.sources.image_files import AnyImage
from miml_jax.sources.regions.paint import Painting, Probabilities, stretch

_JUST_UNDER = np.float32(0.999)
_KEPT = 16384  # pixels whose probabilities say which classes the image shows


def likeliest(posteriors: Float[np.ndarray, "*pixel classes"]) -> Int[np.ndarray, "*pixel"]:
    """`bags.labels` on the host, where the number of pixels varies."""
    none = 1 - posteriors.sum(axis=-1) > posteriors.max(axis=-1)
    return np.where(none, NO_CLASS, posteriors.argmax(axis=-1)).astype(np.int16)


def grid_features(
    describer: PixelDescriber,
    image: AnyImage,
    grid: Sequence[int],
    box: Sequence[slice] = (slice(None),) * 2,
) -> Float[np.ndarray, "row column feature"]:
    """Of the image at the size `grid`, or of a `box` in that."""
    centres = (
        ((np.arange(count) + 0.5) / count)[part] for count, part in zip(grid, box, strict=True)
    )
    places = np.dstack(np.meshgrid(*centres, indexing="ij")) * image.size - 0.5
    responses = describer.responses_on(image, grid, box)
    return describer.features(image, places.reshape(-1, 2), responses).reshape(
        *places.shape[:2], -1
    )


def unpainted(size: tuple[int, ...], classes: int, with_probabilities: bool) -> Painting:
    found = np.eye(classes + 1, dtype=np.float16)[None, -1:] if with_probabilities else None
    return Painting(np.full(size, NO_CLASS, np.int16), np.zeros(classes), found)


def paint_pixels(
    describer: PixelDescriber,
    image: AnyImage,
    model: Any,
    size: tuple[int, ...] | None = None,
    scale: float | None = None,
) -> Painting:
    """The mask at the image's own size, or at a smaller `size`, which is quicker.

    With the `scale` that calibrates them, the probabilities are kept too.
    """
    size, valid = size or image.size, describer.valid(image)
    if not describer.count_with_data(image):
        return unpainted(size, len(model.seen) - 1, scale is not None).only(valid)
    shape, planes = np.minimum(size, describer.filtered_size(image)), None
    labels, kept, step = np.empty(shape, np.int16), [], max(1, shape.prod() // _KEPT)
    for part, judged in describer.judged(image, model, shape.tolist()):
        nearest = judged.nearest_judged[: len(labels[part]), : labels[part].shape[1]]
        labels[part] = judged.labels[nearest]
        kept.append(judged.posteriors[nearest.flat[::step]])
        if scale is not None:
            own = in_blocks(
                lambda rows: calibrated(rows, scale), judged.posteriors[: nearest.max() + 1]
            )
            planes = np.empty((*shape, own.shape[1]), np.float16) if planes is None else planes
            planes[part] = own.astype(np.float16)[nearest]
    return Painting(rescale_labels(labels, size), presence(np.concatenate(kept)), planes).only(
        valid
    )


def probability_planes(
    labels: LabelMap, found: Probabilities
) -> Iterator[Float[np.ndarray, "height width"]]:
    """At the mask's size, in float32. They add up to 1, and the mask's class is the likeliest."""
    outputs = range(found.shape[-1])

    def stretched(label: int) -> Float[np.ndarray, "height width"]:
        return stretch(found[..., label].astype(np.float32), labels.shape)

    def agreeing(label: int) -> Float[np.ndarray, "height width"]:
        own = labels == label if label < outputs[-1] else labels < 0
        return np.where(own, best, np.minimum(stretched(label), _JUST_UNDER * best))

    best = functools.reduce(np.maximum, map(stretched, outputs))
    total = functools.reduce(np.add, map(agreeing, outputs))
    return (agreeing(label) / total for label in outputs)
