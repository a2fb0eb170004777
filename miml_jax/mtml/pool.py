"""The training instances as one table, and how work on them is split up by class."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from miml_jax.bags import ABSENT, NO_CLASS, PRESENT, UNKNOWN, Annotations, Bags
from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array, capacity
from miml_jax.numerics.devices import classes_at_once


class InstancePool(NamedTuple):
    """Every region of the training bags, in the order of `np.nonzero(bags.mask)`."""

    # Rows past the last instance are zero.
    features: Float[jax.Array, "capacity feature"]
    mask: Bool[np.ndarray, "bag region"]
    bag: Int[np.ndarray, "instance"]  # the bag that each comes from
    given_labels: Int[np.ndarray, "instance"]  # each one's entry of `Annotations.regions`
    tags: Int[np.ndarray, "bag classes"]  # with what the known region labels imply


class Column(NamedTuple):
    """One class's result: a value for each of some instances."""

    rows: Int[np.ndarray, "row"]
    values: Float[np.ndarray, "row"]


# Computes the columns of the given classes.
Work = Callable[[Sequence[int]], list[Column]]
# Takes a stage's name, its work and the number of classes, and returns every class's column. This
# is where a caller saves finished classes, or shares them among processes.
Schedule = Callable[[str, Work, int], list[Column]]


def in_groups(classes: Sequence[int]) -> list[Sequence[int]]:
    """Splits `classes` into groups that fill this process's devices."""
    size = classes_at_once()
    return [classes[start : start + size] for start in range(0, len(classes), size)]


def run_here(stage: str, work: Work, classes: int) -> list[Column]:
    """The plain schedule: all classes in this process, and nothing saved."""
    return [column for group in in_groups(range(classes)) for column in work(group)]


def pad(values: Shaped[Array, "row *rest"], size: int) -> Shaped[np.ndarray, "size *rest"]:
    """`values` followed by zeros, up to `size` rows."""
    return np.pad(values, [(0, size - len(values))] + [(0, 0)] * (values.ndim - 1))


def stack(items: Sequence[Any]) -> Any:
    """Pytrees of one shape as a single one, with a row for each."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *items)


def subsample(rows: Int[np.ndarray, "row"], size: int, *seed: int) -> Int[np.ndarray, "kept"]:
    """At most `size` of `rows`, in their order. The draw depends on nothing but `seed`."""
    if len(rows) <= size:
        return rows
    return rows[np.sort(np.random.default_rng(seed).choice(len(rows), size, replace=False))]


def gather(bags: Bags, annotations: Annotations) -> InstancePool:
    """Flattens the bags. A class that no bag is known to lack counts as absent unless tagged."""
    mask = np.asarray(bags.mask)
    bag, given_labels = np.nonzero(mask)[0], np.asarray(annotations.regions)[mask]
    tags = np.array(annotations.tags)
    tags[bag[given_labels >= 0], given_labels[given_labels >= 0]] = PRESENT
    if not (tags == PRESENT).any():
        raise InputError("No bag has a tag or a labelled region, so there is nothing to learn.")
    annotated = (tags != UNKNOWN).any(axis=1, keepdims=True)
    tags[annotated & (tags == UNKNOWN) & ~(tags == ABSENT).any(axis=0)] = ABSENT
    features = pad(np.asarray(bags.features)[mask], capacity(len(bag), 256))
    return InstancePool(jnp.asarray(features), mask, bag, given_labels, tags)


def annotated_bags(pool: InstancePool, regions: int) -> Int[np.ndarray, "sampled_bag"]:
    """A sample of the bags of which something is known, with room for about so many `regions`."""
    return subsample(
        np.flatnonzero(pool.tags.any(axis=1)), max(16, regions // pool.mask.shape[1]), 0
    )


def is_annotated(pool: InstancePool) -> Bool[np.ndarray, "instance"]:
    """Whether anything is known of each instance's bag."""
    return np.asarray(pool.tags.any(axis=1))[pool.bag]


def as_table(
    pool: InstancePool, values: Shaped[np.ndarray, "instance"], fill: int
) -> Shaped[np.ndarray, "bag region"]:
    """The instances' values laid out by bag, with `fill` in the padding."""
    table = np.full(pool.mask.shape, fill, values.dtype)
    table[pool.mask] = values
    return table


def negatives(
    pool: InstancePool, labels: Int[np.ndarray, "instance"], label: int
) -> Bool[np.ndarray, "instance"]:
    """Which instances are known, or have been found, to show something else."""
    other = (labels >= 0) | (labels == NO_CLASS) | (pool.tags[:, label] == ABSENT)[pool.bag]
    return other & (labels != label)
