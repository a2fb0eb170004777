"""Padded bags, and what is known of them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from miml_jax.arrays import Array
from miml_jax.errors import InputError

# What is known of a class in a bag.
PRESENT, UNKNOWN, ABSENT = 1, 0, -1

# What is known of a region, where it is not a class index.
UNLABELLED = -1  # not asked yet
NO_ANSWER = -2  # asked, and nothing came of it: void in a mask, mixed, or "can't tell"
NO_CLASS = -3  # shows none of the classes, so it is an example of the negative class

Rows = TypeVar("Rows")


class Bags(NamedTuple):
    """Bags of regions, padded to one length."""

    features: Array  # [bag, region, feature] float32, zero in the padding
    mask: Array  # [bag, region] bool, false in the padding
    areas: Array  # [bag, region] float32, each region's share of its bag


class Annotations(NamedTuple):
    """What is known so far. A bag in which every class is absent is a negative bag."""

    tags: Array  # [bag, class] int8: PRESENT, ABSENT or UNKNOWN
    regions: Array  # [bag, region] int32: a class, UNLABELLED, NO_ANSWER or NO_CLASS


def pack(
    instances: Sequence[Array],
    areas: Sequence[Array] | None = None,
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
        name = f"Bag {names[index]!r}" if names is not None else f"Bag {index}"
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
        shares[mask] = np.concatenate(areas)
    return Bags(features, mask, shares / shares.sum(axis=1, keepdims=True))


def unannotated(bags: Bags, num_classes: int) -> Annotations:
    """Nothing known yet."""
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
    known = unannotated(bags, num_classes)
    known.tags[:] = ABSENT if complete else UNKNOWN
    for index, present in enumerate(map(list, tags)):
        if not all(0 <= label < num_classes for label in present):
            raise InputError(f"Bag {index} has tags {present}; classes are 0 to {num_classes - 1}.")
        known.tags[index, present] = PRESENT
    return known


def take(rows: Rows, indices: Array) -> Rows:
    """The given bags of `Bags`, `Annotations` or any other pytree with a row for each bag."""
    return jax.tree.map(lambda leaf: leaf[indices], rows)


def region_classes(known: Annotations, mask: Array) -> Array:
    """Each region's class, with the negative class after the last; negative where it has none."""
    regions = jnp.where(known.regions == NO_CLASS, known.tags.shape[-1], known.regions)
    return jnp.where(mask, regions, UNLABELLED)


def unanswered_regions(bags: Bags, known: Annotations) -> Array:
    """`[bag, region]`, on the host. The regions of a negative bag need no asking."""
    negative = (np.asarray(known.tags) == ABSENT).all(axis=1, keepdims=True)
    return np.asarray(bags.mask) & (np.asarray(known.regions) == UNLABELLED) & ~negative


def open_tags(known: Annotations, mask: Array) -> tuple[Array, Array]:
    """The tags that no labelled region accounts for, and the regions that could carry them.

    Returns `[bag, class + 1]`, whose last column marks negative bags, and `[bag, region]`.
    """
    num_classes = known.tags.shape[-1]
    carriers = mask & (known.regions == UNLABELLED)
    located = (region_classes(known, mask)[..., None] == jnp.arange(num_classes)).any(axis=-2)
    negative = (known.tags == ABSENT).all(axis=-1, keepdims=True)
    tags = jnp.concatenate([(known.tags == PRESENT) & ~located, negative], axis=-1)
    return tags & carriers.any(axis=-1, keepdims=True), carriers


def noisy_or(posteriors: Array, mask: Array) -> Array:
    """The probability that a bag shows each class: `1 − Π (1 − p(class | region))` (VG Eq. 3).

    Takes `[..., region, class]` and `[..., region]`; returns `[..., class]`.
    """
    absent = jnp.log1p(-jnp.minimum(posteriors, 1 - 1e-6))
    return -jnp.expm1(jnp.sum(jnp.where(mask[..., None], absent, 0.0), axis=-2))


def labels(posteriors: Array) -> Array:
    """The likeliest class of each region, or NO_CLASS where "none of them" is likelier still."""
    none = 1 - jnp.sum(posteriors, axis=-1)
    return jnp.where(none > jnp.max(posteriors, axis=-1), NO_CLASS, jnp.argmax(posteriors, axis=-1))
