"""From a model of pixels to an image's single objects."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from miml_jax.io.classes import is_background
from miml_jax.io.images import resize_labels
from miml_jax.numerics.arrays import in_blocks
from miml_jax.sources.describer import PixelDescriber
from miml_jax.sources.image_files import AnyImage
from miml_jax.sources.painting import Painting, grid_features
from miml_jax.vision.filters import SIDE
from miml_jax.vision.objects import MaskObject, Separation, numbered_objects, objects_of
from miml_jax.vision.relief import Numbers, decode, renumbered


def relief_of(
    describer: PixelDescriber, image: AnyImage, model: Any, box: Sequence[slice] = ()
) -> Float[np.ndarray, "height width 2"]:
    """At the image's `filtered_size`, or in a `box` of that."""
    grid = describer.filtered_size(image)
    box = box or [slice(0, side) for side in grid]
    found = np.empty((*(part.stop - part.start for part in box), 2), np.float32)
    for corner in itertools.product(*(range(0, side, SIDE) for side in found.shape[:2])):
        tile = found[corner[0] :, corner[1] :][:SIDE, :SIDE]
        first = np.add(corner, [part.start for part in box])
        own = [*map(slice, first.tolist(), (first + tile.shape[:2]).tolist())]
        features = grid_features(describer, image, grid, own)
        tile[:] = in_blocks(model.relief, features.reshape(tile[..., 0].size, -1)).reshape(
            tile.shape
        )
    return found


def paint_objects(describer: PixelDescriber, image: AnyImage, model: Any) -> Numbers:
    """Those of the counted classes, at the image's own size."""
    assert model.shapes is not None
    if not describer.count_with_data(image):
        return np.zeros(image.size, np.int32)
    relief, decoder = relief_of(describer, image, model), model.shapes.decoder
    least = decoder.least * relief[..., 0].size / math.prod(image.size)
    numbers = resize_labels(decode(relief, decoder._replace(least=least)), image.size)
    return numbers if (valid := describer.valid(image)) is None else renumbered(numbers * valid)


def with_objects(
    painted: Painting, describer: PixelDescriber, image: AnyImage, model: Any
) -> Painting:
    """As it is, unless the model counts."""
    counts = model.shapes is not None
    return painted._replace(objects=paint_objects(describer, image, model)) if counts else painted


def objects_in(
    painted: Painting,
    classes: Sequence[str],
    counted: Sequence[int],
    separation: Separation = Separation(),  # noqa: B008
) -> Iterator[MaskObject]:
    """Those of the `counted` classes. Without any, the connected parts of all but a background."""
    if painted.objects is None:
        behind = [label for label, name in enumerate(classes) if is_background(name)]
        return objects_of(painted.labels, separation, behind)
    found = numbered_objects(painted.objects, painted.labels, counted)
    return (one for one in found if one.pixels.sum() >= separation.min_size)
