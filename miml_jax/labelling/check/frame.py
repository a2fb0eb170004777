"""The many even pixels of a pool that stand for all of it. A check's points are drawn from them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from miml_jax.io.images import Places
from miml_jax.sources.describer import SAMPLE, PixelDescriber
from miml_jax.sources.image_files import ImageFile
from miml_jax.sources.workers import each_image
from miml_jax.vision.gaps import nth_places

PIXELS = 160_000
_UNASKED = SAMPLE // 2  # the last of an image's surveyed pixels, which no question is about


class Frame(NamedTuple):
    """Its pixels are in the order of their images."""

    images: Int[np.ndarray, "pixel"]
    places: Places
    features: Float[np.ndarray, "pixel feature"]  # float16
    areas: Float[np.ndarray, "pixel"]  # the share of the pool that each stands for


def frame_of(describer: PixelDescriber, images: Sequence[ImageFile], pixels: int = PIXELS) -> Frame:
    """Each image gives pixels by its size. Where its survey has enough, it is not decoded again."""
    sizes = np.array([describer.count_with_data(image) for image in images], float)
    by_name = {str(one.path): at for at, one in enumerate(images) if sizes[at]}
    shares = sizes / sizes.sum()

    def part(name: str) -> Frame:
        image, share = images[index := by_name[name]], shares[index]
        count = int(np.ceil(min(pixels * share, sizes[index])))
        if count <= _UNASKED:
            own, (places, responses) = slice(SAMPLE - count, SAMPLE), describer.sample(image)
            places, responses = places[own], None if responses is None else responses[own]
        else:
            random = np.random.default_rng([int(image.content[:16], 16), 1])
            flat = random.choice(int(sizes[index]), count, replace=False)
            places, responses = nth_places(describer.valid(image), image.size, flat), None
        features = describer.features(image, places, responses).astype(np.float16)
        return Frame(np.full(count, index), places, features, np.full(count, share / count))

    parts = each_image(part, images[0].path.parent, list(by_name), "Sampling")
    return Frame(*map(np.concatenate, zip(*parts, strict=True)))
