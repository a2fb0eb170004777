"""VG's own setup on MSRC (sections 4.1 to 4.3).

Bags are ten Normalized Cuts segments with textons and colour, less the void ones. Once an image is
segmented, its true regions take their place. Scores are over the test images' true regions.
"""

import dataclasses
from functools import cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Int

from experiments.helpers import common
from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, PRESENT, UNLABELLED, Annotations, Bags, take
from miml_jax.io.dataset import Dataset
from miml_jax.kernels import Kernel, default_kernel
from miml_jax.msk import learner as msk
from miml_jax.numerics.arrays import Array

_V1_SCENES, _V1_IMAGES = 8, 30  # MSRC v1 is v2's first scenes; a class is in so many images or void


class Images(NamedTuple):
    """The same images in two forms, at one width."""

    segments: Bags
    segment_truth: Annotations
    outlines: Bags
    outline_truth: Annotations


def without_void(dataset: Dataset) -> Dataset:
    kept = dataset.bags.mask & (dataset.truth.regions >= 0)
    kept |= dataset.bags.mask & ~kept.any(axis=1, keepdims=True)
    return dataclasses.replace(dataset, bags=dataset.bags._replace(mask=kept))


def _of_classes(dataset: Dataset, classes: Int[np.ndarray, "kept"]) -> Dataset:
    tags, regions = dataset.truth
    matches = regions[..., None] == classes
    regions = np.where(matches.any(axis=-1), matches.argmax(axis=-1), NO_ANSWER).astype(np.int32)
    truth, names = Annotations(tags[:, classes], regions), np.array(dataset.classes)[classes]
    return dataclasses.replace(dataset, truth=truth, classes=tuple(names.tolist()))


def _widened(dataset: Dataset, width: int) -> tuple[Bags, Annotations]:
    def pad(rows: Any) -> Any:
        return np.pad(rows, [(0, 0), (0, width - rows.shape[1])] + [(0, 0)] * (rows.ndim - 2))

    bags = jax.tree.map(pad, dataset.bags)
    regions = np.where(bags.mask, pad(dataset.truth.regions), NO_ANSWER)
    return bags, dataset.truth._replace(regions=regions)


def _looked_up(gram: Array, x: Array, y: Array) -> jax.Array:
    return jnp.asarray(gram)[x.astype(int), y.astype(int).T]


class Problem(NamedTuple):
    names: tuple[str, ...]
    classes: tuple[str, ...]
    images: Images  # a region's one feature is its row of the kernel's table
    kernel: Kernel
    c: float
    photos: Dataset  # cut into the segments


@cache
def msrc(features: str = "textons", v1: bool = False) -> Problem:
    """Version 1 is the paper's smaller set, of 240 images and 11 classes."""
    both = [common.whole_set("msrc", features, regions) for regions in ("ncuts", "truth")]
    rows, classes = np.arange(len(both[0].names)), np.arange(len(both[0].classes))
    if v1 and not common.TINY.value:
        rows = np.flatnonzero([int(name.split("_")[0]) <= _V1_SCENES for name in both[0].names])
        classes = np.flatnonzero((both[0].truth.tags[rows] == PRESENT).sum(axis=0) >= _V1_IMAGES)
    both = [without_void(_of_classes(dataset.subset(rows), classes)) for dataset in both]
    width = max(dataset.bags.mask.shape[1] for dataset in both)
    (segments, segment_truth), (outlines, outline_truth) = (_widened(one, width) for one in both)
    kernel, masks = default_kernel(segments), np.stack([segments.mask, outlines.mask])
    points = np.stack([segments.features, outlines.features])[masks]
    numbers = (masks * (np.cumsum(masks).reshape(masks.shape) - 1.0)).astype("f4")[..., None]
    images = Images(
        *(segments._replace(features=numbers[0]), segment_truth),
        *(outlines._replace(features=numbers[1]), outline_truth),
    )
    table = jax.tree_util.Partial(_looked_up, kernel(points, points))
    c = float(msk.default_c(kernel, segments))
    return Problem(both[0].names, both[0].classes, images, table, c, both[0])


def one_against_the_rest(images: Images, label: int) -> Images:
    def binary(truth: Annotations) -> Annotations:
        others = np.where(truth.regions >= 0, NO_CLASS, truth.regions)
        return Annotations(truth.tags[:, [label]], np.where(truth.regions == label, 0, others))

    return images._replace(
        segment_truth=binary(images.segment_truth), outline_truth=binary(images.outline_truth)
    )


def fifth(count: int, seed: int) -> tuple[Int[np.ndarray, "fifth"], Int[np.ndarray, "rest"]]:
    """Five seeds in a row take the five folds in turn."""
    order = np.random.default_rng(seed // 5).permutation(count)[: count // 5 * 5].reshape(5, -1)
    return order[seed % 5], np.delete(order, seed % 5, axis=0).ravel()


def fully_tagged(pool: Images) -> Annotations:
    tags = np.where(pool.segment_truth.tags == PRESENT, PRESENT, ABSENT).astype(np.int8)
    return Annotations(tags, np.full(pool.segments.mask.shape, UNLABELLED, np.int32))


def split(images: Images, *parts: Int[np.ndarray, "part"]) -> list[Images]:
    return [take(images, part) for part in parts]
