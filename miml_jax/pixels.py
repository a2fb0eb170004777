"""Pixels as the instances of a pool of images, and the pixels that people have named."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.numerics.arrays import Array

_PRESENCE_SHARE = 0.002  # the share of an image that a class must fill to be in it


class Pixels(NamedTuple):
    """An even sample of each image's pixels. They stand for the pool, and can be asked about."""

    features: Float[Array, "bag pixel feature"]  # float32
    regions: Int[Array, "bag pixel"]  # the region that each lies in
    neighbours: Float[Array, "bag pair feature"]  # of a pixel next to each of the first few
    totals: Float[Array, "bag"]  # how many pixels the image has
    is_filter: Bool[Array, "feature"]  # the other features are tokens


class Marks(NamedTuple):
    """Pixels with labels, anywhere in the images, in the order of their answers.

    An observation is the mean of a run of marks: a single one for a click, a stroke or a mask, and
    several for a region, whose label is only true of most of it.
    """

    features: Float[Array, "mark feature"]  # float32
    bags: Int[Array, "mark"]
    labels: Int[Array, "mark"]  # a class, NO_CLASS or NO_ANSWER
    weights: Float[Array, "mark"]  # what its observation counts for, where a click counts 1
    starts: Bool[Array, "mark"]  # whether it begins an observation


def make_marks(
    features: Float[Array, "mark feature"],
    bag: int,
    labels: Int[Array, "mark"],
    weight: float,
    pooled: bool,
) -> Marks:
    """The marks of one answer. If `pooled`, those with one label make one observation."""
    order = np.argsort(labels, kind="stable") if pooled else np.arange(len(labels))
    labels = np.asarray(labels, np.int32)[order]
    starts = np.diff(labels, prepend=labels[:1] - 1) != 0 if pooled else np.ones(len(labels), bool)
    bags, weights = np.full(len(labels), bag, np.int32), np.full(len(labels), weight, np.float32)
    return Marks(np.asarray(features, np.float32)[order], bags, labels, weights, starts)


def join_marks(parts: Sequence[Marks], width: int) -> Marks:
    """All the `parts` in turn. `width` is the number of features."""
    none = make_marks(np.zeros((0, width)), 0, np.zeros(0), 1.0, False)
    return Marks(*(np.concatenate(columns) for columns in zip(none, *parts, strict=True)))


class Marked(NamedTuple):
    """What is known of a pool's pixels."""

    marks: Marks
    covered: Bool[np.ndarray, "bag pixel"]  # the sampled pixels that need no asking any more


def unmarked(pixels: Pixels) -> Marked:
    return Marked(join_marks([], len(pixels.is_filter)), np.zeros(pixels.regions.shape, bool))


def presence(
    posteriors: Float[Array, "*batch pixel classes"],
) -> Float[np.ndarray, "*batch classes"]:
    """The probability that an image shows each class.

    It is the mean over the class's likeliest pixels. Noisy-OR would find every class everywhere.
    """
    count = max(1, round(_PRESENCE_SHARE * posteriors.shape[-2]))
    return np.partition(posteriors, -count, axis=-2)[..., -count:, :].mean(axis=-2)
