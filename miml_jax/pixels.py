"""Images as bags of sampled pixels."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from miml_jax.bags import Bags
from miml_jax.numerics.arrays import Array

_PRESENCE_SHARE = 0.002  # the share of an image that a class must fill to be in it


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class FeatureGroups:
    """How many of a pixel's features come from the backbone, and how many filters follow them."""

    tokens: int
    filters: int


class PixelBags(NamedTuple):
    """An even sample of each image's pixels. They stand for the pool, and can be asked about.

    It serves wherever `Bags` do. Annotations then have a label for each of these pixels.
    """

    features: Float[Array, "bag pixel feature"]
    mask: Bool[Array, "bag pixel"]  # false where a pixel was drawn a second time
    areas: Float[Array, "bag pixel"]
    places: Int[Array, "bag pixel 2"]  # rows and columns, at the image's own size
    regions: Bags  # each has the mean features of its pixels
    members: Int[Array, "bag pixel layer"]  # the regions that a pixel lies in
    lots: Float[Array, "bag"]  # drawn from an image's content, so that its name never matters
    groups: FeatureGroups
    sizes: Int[Array, "bag 2"]  # heights and widths

    @property
    def order(self) -> Int[jax.Array, "bag"]:
        """The bags, in the order in which anything is drawn from them."""
        return jnp.argsort(self.lots)

    @property
    def row_width(self) -> int:
        """An observation may be of any pixel, so it brings its own features."""
        return self.features.shape[-1]

    def instance_at(
        self, bags: Int[Array, "row"], places: Int[Array, "row 2"]
    ) -> Int[Array, "row"]:
        """The sampled pixel at each place, or −1."""
        same = (jnp.asarray(self.places)[bags] == places[:, None]).all(axis=-1)
        return jnp.where(same.any(axis=1), same.argmax(axis=1), -1)

    def by_region(self, values: Shaped[Array, "bag pixel"]) -> Shaped[jax.Array, "bag region"]:
        """The sum of the `values` in each region."""
        inside = (self.members[..., None] == jnp.arange(self.regions.mask.shape[1])).any(axis=2)
        return jnp.sum(inside * values[..., None], axis=1)


class Outlines(NamedTuple):
    """What the true masks say of the work of answering."""

    nearby: Int[Array, "bag pixel 5 5"]  # the labels around each sampled pixel
    mask_seconds: Float[Array, "bag"]  # to draw each mask
    row_seconds: Float[Array, "bag pixel"]  # to draw it from the top, down to each pixel's row
    window_seconds: Float[Array, "bag pixel"]  # to draw the window around each pixel


class PixelTruth(NamedTuple):
    """What is true of `PixelBags`. It serves wherever `Annotations` do."""

    tags: Int[Array, "bag classes"]
    regions: Int[Array, "bag pixel"]  # each sampled pixel's class, or NO_ANSWER where it is void
    region_labels: Int[Array, "bag region"]  # the commonest class, or NO_ANSWER if most is void
    totals: Float[Array, "bag"]  # how many pixels each image has
    outlines: Outlines | None = None


AnyBags = Bags | PixelBags


def first_instances(bags: AnyBags, count: int) -> tuple[Int[Array, "count"], Int[Array, "count"]]:
    """An even sample of a pool of pixels: the first of every image, then the second, and so on."""
    size, width = bags.mask.shape
    ranks, turns = np.divmod(np.arange(count), size)
    return jnp.asarray(bags.order)[turns * size // min(size, count)], ranks % width


def presence(
    posteriors: Float[Array, "*batch pixel classes"],
) -> Float[np.ndarray, "*batch classes"]:
    """The probability that an image shows each class.

    It is the mean over the class's likeliest pixels. Noisy-OR would find every class everywhere.
    """
    count = max(1, round(_PRESENCE_SHARE * posteriors.shape[-2]))
    return np.partition(posteriors, -count, axis=-2)[..., -count:, :].mean(axis=-2)
