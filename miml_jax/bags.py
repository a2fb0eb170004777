"""Padded bags, and what is known of them."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from numpy.typing import ArrayLike

from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array

# What is known of a class in a bag.
PRESENT, UNKNOWN, ABSENT = 1, 0, -1

# What is known of a region, where it is not a class index.
UNLABELLED = -1  # not asked yet
NO_ANSWER = -2  # asked, and nothing came of it: void in a mask, mixed, or "can't tell"
NO_CLASS = -3  # shows none of the classes, so it is an example of the negative class

Rows = TypeVar("Rows")


class Bags(NamedTuple):
    """Bags of regions, padded to one length."""

    features: Float[Array, "bag region feature"]  # float32, zero in the padding
    mask: Bool[Array, "bag region"]  # false in the padding
    areas: Float[Array, "bag region"]  # each region's share of its bag

    # The loop reads any pool through what follows. Here, the instances are the regions.

    @property
    def regions(self) -> "Bags":
        return self

    @property
    def places(self) -> Int[jax.Array, "bag region 2"]:
        """Region `i` is at the place `(0, i)`."""
        return jnp.moveaxis(jnp.indices(self.mask.shape).at[0].set(0), 0, -1)

    @property
    def order(self) -> Int[np.ndarray, "bag"]:
        return np.arange(len(self.mask))

    @property
    def row_width(self) -> int:
        """An observation needs no features, as every place is that of an instance."""
        return 0

    def instance_at(
        self, bags: Int[Array, "row"], places: Int[Array, "row 2"]
    ) -> Int[Array, "row"]:
        return places[:, 1]

    def by_region(self, values: Shaped[Array, "bag region"]) -> Shaped[Array, "bag region"]:
        return values


class Annotations(NamedTuple):
    """What is known so far. A bag in which every class is absent is a negative bag."""

    tags: Int[Array, "bag classes"]  # int8: PRESENT, ABSENT or UNKNOWN
    regions: Int[Array, "bag region"]  # int32: a class, UNLABELLED, NO_ANSWER or NO_CLASS

    @property
    def region_labels(self) -> Int[Array, "bag region"]:
        return self.regions


def _name(index: int, names: Sequence[str] | None) -> str:
    return f"Bag {names[index]!r}" if names is not None else f"Bag {index}"


def _shares(
    areas: Sequence[ArrayLike], lengths: Sequence[int], names: Sequence[str] | None
) -> Float[np.ndarray, "instance"]:
    if len(areas) != len(lengths):
        raise InputError(f"There are {len(lengths)} bags, but areas for {len(areas)}.")
    rows = [np.asarray(row, np.float64) for row in areas]
    for index, (row, length) in enumerate(zip(rows, lengths, strict=True)):
        name = _name(index, names)
        if row.shape != (length,):
            raise InputError(f"{name} has {length} instances, but areas of shape {row.shape}.")
        if not (np.isfinite(row).all() and (row >= 0).all() and row.any()):
            raise InputError(f"{name} needs areas that are finite, 0 or more, and not all 0.")
    return np.concatenate([row / row.sum() for row in rows])


def pack(
    instances: Sequence[ArrayLike] | Shaped[Array, "bag region feature"],
    areas: Sequence[ArrayLike] | None = None,
    names: Sequence[str] | None = None,
) -> Bags:
    """Pads a list of `[region, feature]` arrays into `Bags`. `names` serve the error messages.

    >>> pack([np.zeros((2, 4)), np.zeros((3, 4))]).mask.sum(axis=1).tolist()
    [2, 3]
    """
    if len(instances) == 0:
        raise InputError("There are no bags.")
    with np.errstate(over="ignore"):
        arrays = [np.asarray(bag, np.float32) for bag in instances]
    for index, bag in enumerate(arrays):
        name = _name(index, names)
        if bag.ndim != 2 or bag.size == 0:
            raise InputError(f"{name} has shape {bag.shape}; a bag is [instance, feature].")
        if bag.shape[1] != arrays[0].shape[1]:
            raise InputError(
                f"{name} has {bag.shape[1]} features, but the first has {arrays[0].shape[1]}."
            )
        if not np.isfinite(bag).all():
            raise InputError(f"{name} has a feature that is NaN, infinite or beyond float32.")
    lengths = np.array([len(bag) for bag in arrays])
    mask = np.arange(lengths.max()) < lengths[:, None]
    features = np.zeros((*mask.shape, arrays[0].shape[1]), np.float32)
    features[mask] = np.concatenate(arrays)
    shares = mask.astype(np.float32)
    if areas is not None:
        shares[mask] = _shares(areas, lengths.tolist(), names)
    return Bags(features, mask, shares / shares.sum(axis=1, keepdims=True))


def unannotated(bags: Any, num_classes: int) -> Annotations:
    """Nothing known yet, of `Bags` or `PixelBags`."""
    return Annotations(
        np.full((len(bags.mask), num_classes), UNKNOWN, np.int8),
        np.full(bags.mask.shape, UNLABELLED, np.int32),
    )


def tagged(
    bags: Bags, tags: Sequence[Iterable[int]], num_classes: int, complete: bool = True
) -> Annotations:
    """Annotations from each bag's class indices. Unless `complete`, the others stay unknown."""
    if len(tags) != len(bags.mask):
        raise InputError(f"There are {len(bags.mask)} bags, but tags for {len(tags)}.")
    annotations = unannotated(bags, num_classes)
    table = np.full(annotations.tags.shape, ABSENT if complete else UNKNOWN, np.int8)
    for index, present in enumerate(map(list, tags)):
        if not all(0 <= label < num_classes for label in present):
            raise InputError(f"Bag {index} has tags {present}; classes are 0 to {num_classes - 1}.")
        table[index, present] = PRESENT
    return annotations._replace(tags=table)


def take(rows: Rows, indices: Any) -> Rows:
    """The given bags of `Bags`, `Annotations` or any other pytree with a row for each bag."""
    return jax.tree.map(lambda leaf: leaf[indices], rows)


def region_classes(
    annotations: Annotations, mask: Bool[Array, "bag region"]
) -> Int[Array, "bag region"]:
    """Each region's class, with the negative class after the last; negative where it has none."""
    regions = jnp.where(
        annotations.regions == NO_CLASS, annotations.tags.shape[-1], annotations.regions
    )
    return jnp.where(mask, regions, UNLABELLED)


def labelled_classes(
    annotations: Annotations, mask: Bool[Array, "bag region"]
) -> Bool[Array, "bag classes"]:
    """The classes that some region of each bag is labelled with."""
    classes = jnp.arange(annotations.tags.shape[-1])
    return (region_classes(annotations, mask)[..., None] == classes).any(axis=-2)


def open_tags(
    annotations: Annotations, mask: Bool[Array, "bag region"]
) -> tuple[Bool[Array, "bag outputs"], Bool[Array, "bag region"]]:
    """The tags that no labelled region accounts for, and the regions that could carry them.

    The last column of the first marks negative bags.
    """
    carriers = mask & (annotations.regions == UNLABELLED)
    located = labelled_classes(annotations, mask)
    negative = (annotations.tags == ABSENT).all(axis=-1, keepdims=True)
    tags = jnp.concatenate([(annotations.tags == PRESENT) & ~located, negative], axis=-1)
    return tags & carriers.any(axis=-1, keepdims=True), carriers


def noisy_or(
    posteriors: Float[Array, "*batch region classes"], mask: Bool[Array, "*batch region"]
) -> Float[Array, "*batch classes"]:
    """The probability that a bag shows each class: `1 − Π (1 − p(class | region))` (VG Eq. 3)."""
    absent = jnp.log1p(-jnp.minimum(posteriors, 1 - 1e-6))
    return -jnp.expm1(jnp.sum(jnp.where(mask[..., None], absent, 0.0), axis=-2))


def labels(posteriors: Float[Array, "*batch classes"]) -> Int[Array, "*batch"]:
    """The likeliest class of each region, or NO_CLASS where "none of them" is likelier still."""
    none = 1 - jnp.sum(posteriors, axis=-1)
    return jnp.where(none > jnp.max(posteriors, axis=-1), NO_CLASS, jnp.argmax(posteriors, axis=-1))
