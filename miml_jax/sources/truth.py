"""What the masks and tags of a folder say of its pool of pixels."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from miml_jax.bags import ABSENT, NO_ANSWER, PRESENT, UNKNOWN, unannotated
from miml_jax.io.images import LabelMap, Places
from miml_jax.io.labelled import LabelledFolder
from miml_jax.io.masks import report_unknown
from miml_jax.pixels import Outlines, PixelTruth
from miml_jax.questions.segmentation import differing_pairs, outline_seconds, row_seconds
from miml_jax.questions.window import box_around
from miml_jax.sources.pool import Pool
from miml_jax.sources.regions.prepare import count_pixels, majority_classes
from miml_jax.sources.workers import each_image


class PoolTruth(NamedTuple):
    sampled: PixelTruth
    counts: Float[np.ndarray, "bag classes"]  # of all the pixels
    names: dict[int, str]  # by bag, of the images that have a mask


def _outlines(labels: LabelMap, places: Places) -> Outlines:
    """Of one mask."""
    around = places[:, :, None] + np.arange(-2, 3)
    rows, columns = (around[:, axis].clip(0, labels.shape[axis] - 1) for axis in (0, 1))
    by_row = row_seconds(labels).astype(np.float32)
    boxes = (box_around(place, labels.shape) for place in places)
    windows = np.array([outline_seconds(differing_pairs(labels[box])) for box in boxes], "f4")
    nearby = labels[rows[:, :, None], columns[:, None]].astype(np.int16)
    return Outlines(nearby, by_row[-1], by_row[places[:, 0]], windows)


def read_truth(source: LabelledFolder, pool: Pool) -> PoolTruth:
    classes, unknown = len(source.classes.names), set[str]()
    tags, own = unannotated(pool.bags, classes)
    regions = unannotated(pool.bags.regions, 0).regions
    counts, masked = np.zeros(tags.shape), {}
    outlines = [_outlines(np.zeros((1, 1), int), 0 * pool.points(0))] * len(tags)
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
            outlines[bag] = _outlines(labels, pool.points(bag))

    list(each_image(read, pool.folder, list(bags)))
    report_unknown(unknown)
    stacked = Outlines(*map(np.stack, zip(*outlines, strict=True)))
    return PoolTruth(PixelTruth(tags, own, regions, pool.sizes(), stacked), counts, masked)
