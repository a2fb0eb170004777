"""What the learner expects of some instances. Each kind of question reads its gain from it.

`Σ` is the posterior covariance, and `M` weighs the pool, as `active.voi` explains.
"""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from miml_jax.bags import NO_CLASS, UNLABELLED
from miml_jax.numerics.arrays import Array, Scalar
from miml_jax.pixels import PixelBags


class Sight(enum.Enum):
    """What a kind's gain is read from."""

    REGIONS = enum.auto()  # the `BagOutlook` of one bag's regions
    INSTANCES = enum.auto()  # that of its instances, or of those in most doubt
    POOL = enum.auto()  # the `PoolOutlook`


def impurity(posteriors: Float[Array, "*batch outputs"]) -> Float[Array, "*batch"]:
    """Gini's: `1 − Σ p²`."""
    return jnp.maximum(1 - jnp.sum(posteriors**2, axis=-1), 1e-6)


class Outlook(NamedTuple):
    """Instances, each on its own."""

    variance: Float[Array, "instance"]  # φᵀ Σ φ
    effect: Float[Array, "instance"]  # φᵀ Σ M Σ φ
    posteriors: Float[Array, "instance outputs"]
    answerable: Float[Array, "instance"]  # the chance that asking gives an answer
    unasked: Bool[Array, "instance"]
    noise: Float[Array, "outputs"]  # variance of a further label of each class

    def surprise(self) -> Float[Array, "instance"]:
        """The expected squared error of the outputs, where an answer comes."""
        return impurity(self.posteriors) * self.answerable**2 * self.unasked

    def total_variance(self) -> Float[Array, "instance"]:
        """`φᵀ Σ φ + noise`."""
        return self.variance + jnp.sum(self.posteriors * self.noise, axis=-1)

    def gain(self) -> Float[Array, "instance"]:
        """Of one label: `surprise · φᵀ Σ M Σ φ / (φᵀ Σ φ + noise)²`."""
        return self.surprise() * self.effect / self.total_variance() ** 2


class Prospects(NamedTuple):
    """What an answer may bring beside its expected change."""

    discovery: Float[Array, "classes"]  # from a class's first example; 0 once it has one
    recovery: Float[Array, "classes"]  # from another, where other questions fail to meet it
    novelty: Scalar  # what any label is due for maybe being such an example
    tag_novelty: Float[Array, "classes"]  # the same for a tag, from each class that it may name
    tag_lift: Scalar  # how much tags have taught in this pool, from 0 to 1


class BagOutlook(NamedTuple):
    """The instances of one bag, together."""

    gram: Float[Array, "instance instance"]  # φᵀ φ
    variance: Float[Array, "instance instance"]
    effect: Float[Array, "instance instance"]
    posteriors: Float[Array, "instance outputs"]
    answerable: Float[Array, "instance"]
    unasked: Bool[Array, "instance"]
    areas: Float[Array, "instance"]
    tags: Int[Array, "classes"]
    noise: Float[Array, "outputs"]
    base_noise: Scalar  # of a class of typical count
    prospects: Prospects

    def singly(self) -> Outlook:
        own = jnp.diagonal(self.variance), jnp.diagonal(self.effect)
        return Outlook(*own, self.posteriors, self.answerable, self.unasked, self.noise)


class ObjectOutlook(NamedTuple):
    """Some hundreds of pixels that likely lie in objects."""

    drawn: tuple[Int[Array, "drawn"], ...]  # their bags and instances
    chances: Float[Array, "drawn"]  # that each is in an object, and may be asked about
    gains: Float[Array, "drawn"]  # the fall in the variance of all heights, from observing each
    outlined: Scalar  # the weight of the rows of outlines so far
    dots: Scalar  # and the number of dots


class PoolOutlook(NamedTuple):
    """All the instances of a pool, roughly, and some hundreds that were drawn, exactly."""

    posteriors: Float[Array, "bag instance outputs"]
    open: Float[Array, "bag instance"]  # the chance that it is not void, or 0 once it is known
    gains: Float[Array, "bag instance"]  # of a label
    drawn: tuple[Int[Array, "drawn"], ...]  # their bags and instances
    exactly: Outlook
    prospects: Prospects
    bags: PixelBags
    filter_share: Scalar  # of the kernel's distances
    fewest: Scalar  # labels of a class that has any
    objects: ObjectOutlook | None = None  # where some classes are counted


def behind(rough: Float[Array, "*shape"]) -> Float[jax.Array, "*shape"]:
    """Gains for questions that were not valued, which only keep their order."""
    return jnp.asarray(1e-12 * rough / (rough.max() + 1e-30))


class Expected(NamedTuple):
    """What the model makes of one bag, for guessing an answer."""

    instances: Float[Array, "instance outputs"]  # posteriors
    regions: Float[Array, "region outputs"]
    given: Int[Array, "instance"]  # the labels so far
    mask: Bool[Array, "instance"]
    region_mask: Bool[Array, "region"]
    tags: Int[Array, "classes"]

    def labels(self) -> Int[jax.Array, "instance"]:
        """The likeliest of each instance, where nobody has named it."""
        is_named = (self.given >= 0) | (self.given == NO_CLASS)
        return jnp.where(is_named, self.given, likeliest(self.instances))

    def unasked(self) -> Bool[Array, "instance"]:
        return self.mask & (self.given == UNLABELLED)


def likeliest(posteriors: Float[Array, "*batch outputs"]) -> Int[jax.Array, "*batch"]:
    best = jnp.argmax(posteriors, axis=-1)
    return jnp.where(best == posteriors.shape[-1] - 1, NO_CLASS, best)
