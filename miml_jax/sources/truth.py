"""What the masks and tags of a folder say of its pool of pixels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from miml_jax.bags import ABSENT, NO_ANSWER, PRESENT, UNKNOWN, unannotated
from miml_jax.io.labelled import LabelledFolder
from miml_jax.io.masks import report_unknown
from miml_jax.pixels import PixelTruth
from miml_jax.questions.segmentation import differing_pairs, outline_seconds
from miml_jax.sources.pool import Pool
from miml_jax.sources.regions.prepare import count_pixels, majority_classes
from miml_jax.sources.workers import each_image


class PoolTruth(NamedTuple):
    sampled: PixelTruth
    counts: Float[np.ndarray, "bag classes"]  # of all the pixels
    mask_seconds: Float[np.ndarray, "bag"]  # that it takes to draw each mask
    names: dict[int, str]  # by bag, of the images that have a mask


def read_truth(source: LabelledFolder, pool: Pool) -> PoolTruth:
    classes, unknown = len(source.classes.names), set[str]()
    tags, own = unannotated(pool.bags, classes)
    regions = unannotated(pool.bags.regions, 0).regions
    counts, seconds, masked = np.zeros(tags.shape), np.full(len(tags), outline_seconds(0)), {}
    bags = {name: bag for bag, image in enumerate(pool.images) for name in image.names}

    def read(name: str) -> None:
        bag = bags[name]
        labels = source.read_mask(name, pool.images[bag].size, unknown)
        if labels is not None or name in source.tags:
            tags[bag] = UNKNOWN if name in source.incomplete else ABSENT
            tags[bag, list(source.tags.get(name, ()))] = PRESENT
        if labels is not None:
            labels, masked[bag] = np.where(labels < 0, NO_ANSWER, labels), name
            counts[bag] = np.bincount(labels[labels >= 0], minlength=classes)
            tags[bag, counts[bag] > 0] = PRESENT
            own[bag, pool.bags.mask[bag]] = labels[*pool.points(bag)[pool.bags.mask[bag]].T]
            by_region = count_pixels(pool.region_maps[bag], labels.clip(-1), classes)
            regions[bag, : len(by_region)] = majority_classes(by_region)
            seconds[bag] = outline_seconds(differing_pairs(labels))

    list(each_image(read, pool.folder, list(bags)))
    report_unknown(unknown)
    return PoolTruth(PixelTruth(tags, own, regions, pool.sizes()), counts, seconds, masked)
