"""Turns annotations into SVM examples, at fixed shapes.

A labelled region is a *single*. A tag is a *set*: the unlabelled regions of its bag, which the set
kernel weights. A tag that a labelled region already accounts for gives no example. The negative
class has the index after the last class; negative bags and NO_CLASS regions are its examples.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import Annotations, Bags, open_tags, region_classes
from miml_jax.numerics import arrays
from miml_jax.numerics.arrays import Array
from miml_jax.numerics.capacity import Capacity, checked_capacity
from miml_jax.numerics.tracing import is_concrete

MAX_EXAMPLES = 8192  # beyond this the largest classes are thinned, to bound the Gram matrix


class Sizes(NamedTuple):
    """The static sizes of a fit. Each must be at least what `count` gives."""

    singles: int
    sets: int
    points: int  # regions that belong to some set
    width: int  # examples of the two largest classes


class Examples(NamedTuple):
    """Singles, then sets. Points are the singles' regions, then the sets' regions."""

    labels: Int[Array, "example"]  # with the padding one past the negative class
    ranks: Int[Array, "example"]  # position within its class
    points: Int[Array, "point"]  # flat region indices
    bags: Int[Array, "set"]
    members: Int[Array, "set region"]  # index among the sets' points
    allowed: Bool[Array, "set region"]


def _slots(
    bags: Bags, annotations: Annotations
) -> tuple[Int[Array, "slot"], Int[Array, "slot"], Bool[Array, "slot"]]:
    """For every region, then every bag and class: its label, rank, and whether it is an example."""
    padding = annotations.tags.shape[1] + 1
    tags, _ = open_tags(annotations, bags.mask)
    singles = region_classes(annotations, bags.mask)
    labels = jnp.concatenate(
        [
            jnp.where(singles >= 0, singles, padding).ravel(),
            jnp.where(tags, jnp.arange(padding), padding).ravel(),
        ]
    )
    # Ranks follow a hash of the content, so neither order nor padding changes a calibration fold,
    # and the regions of one bag mostly share a fold.
    features = jax.lax.stop_gradient(bags.features).astype(jnp.float32)
    bits = jnp.sum(jax.lax.bitcast_convert_type(features, jnp.uint32), axis=-1, dtype=jnp.uint32)
    bits = jnp.where(bags.mask, bits, 0)
    bag_keys = jnp.sum(bits, axis=1, dtype=jnp.uint32) * jnp.uint32(2654435761)
    major = jnp.concatenate([jnp.repeat(bag_keys, bits.shape[1]), jnp.repeat(bag_keys, padding)])
    order = jnp.lexsort((jnp.pad(bits.ravel(), (0, tags.size)), major, labels))
    counts = jnp.bincount(labels, length=padding + 1)
    places = jnp.zeros_like(labels).at[order].set(jnp.arange(len(labels), dtype=labels.dtype))
    ranks = places - (jnp.cumsum(counts) - counts)[labels]
    totals = jnp.minimum(counts[:-1], jnp.arange(1, MAX_EXAMPLES + 1)[:, None]).sum(axis=1)
    return labels, ranks, (labels < padding) & (ranks < jnp.sum(totals <= MAX_EXAMPLES))


def _set_regions(
    bags: Bags, annotations: Annotations, kept: Bool[Array, "slot"]
) -> Bool[Array, "bag region"]:
    has_set = jnp.any(kept[bags.mask.size :].reshape(len(bags.mask), -1), axis=1)
    return open_tags(annotations, bags.mask)[1] & has_set[:, None]


@jax.jit
def count(bags: Bags, annotations: Annotations) -> Sizes:
    """The smallest capacity for these annotations."""
    labels, _, kept = _slots(bags, annotations)
    sizes = jnp.bincount(labels, kept.astype(jnp.int32), length=annotations.tags.shape[1] + 1)
    singles, sets = kept[: bags.mask.size].sum(), kept[bags.mask.size :].sum()
    points = _set_regions(bags, annotations, kept).sum()
    return Sizes(singles, sets, points, jnp.sort(sizes)[-2:].sum())  # type: ignore[arg-type]


def capacity_for(bags: Bags, known: Annotations, growing: bool = False) -> Sizes:
    """Room for these annotations, on the host.

    With `growing`, all sizes double together, so that a run of answers compiles a handful of times.
    """
    if not is_concrete(counted := count(bags, known)):  # within a `jit` that closes over them
        with jax.ensure_compile_time_eval():
            counted = count(bags, known)
    need = Sizes(*map(int, counted))
    if not growing:
        singles, sets, points, width = (arrays.capacity(size) if size else 0 for size in need)
        return Sizes(singles or (0 if sets else 16), sets, points, width or 16)
    pair_share = 4 if known.tags.shape[1] > 8 else 1
    size = 1 << (max(64, 2 * need.singles, need.sets, pair_share * need.width) - 1).bit_length()
    regions = int(np.sum(np.asarray(bags.mask)))
    sets = min(size, arrays.capacity(known.tags.size))
    points = min(sets * bags.mask.shape[1], regions)
    return Sizes(min(size // 2, regions), sets, points, size // pair_share)


def sizes_for(
    bags: Bags,
    annotations: Annotations,
    capacity: Sizes | int | Sequence[int] | None,
    growing: bool = False,
) -> Sizes:
    """The sizes that hold a `capacity`. Without one, the host counts, and a trace holds all."""
    if isinstance(capacity, Sizes):
        return capacity
    if capacity is None and is_concrete(bags, annotations):
        return capacity_for(bags, annotations, growing)
    everything = Capacity.of_everything(bags.mask, annotations.tags)
    labels, tags = everything.at_most(checked_capacity(capacity) or everything)
    labels, tags = min(labels, MAX_EXAMPLES), min(tags, MAX_EXAMPLES)
    # A bag gives two classes no more examples than it has regions, and one more for a tag.
    width = min(
        labels + min(tags, 2 * len(bags.mask)), bags.mask.size + len(bags.mask), MAX_EXAMPLES
    )
    points = min(tags * bags.mask.shape[1], bags.mask.size)
    return Sizes(labels or int(not tags), tags, points, max(width, 2))


def gather(bags: Bags, annotations: Annotations, capacity: Sizes) -> Examples:
    """The examples that `annotations` gives."""
    labels, ranks, kept = _slots(bags, annotations)
    regions, padding = bags.mask.size, annotations.tags.shape[1] + 1
    singles = jnp.flatnonzero(kept[:regions], size=capacity.singles, fill_value=-1)
    sets = jnp.flatnonzero(kept[regions:], size=capacity.sets, fill_value=-1)
    slots = jnp.concatenate([singles, regions + sets])
    real = jnp.concatenate([singles, sets]) >= 0
    used = _set_regions(bags, annotations, kept)
    points = jnp.concatenate([singles, jnp.flatnonzero(used, size=capacity.points, fill_value=-1)])
    places = jnp.maximum(jnp.cumsum(used).reshape(used.shape) - 1, 0)
    owners = jnp.maximum(sets, 0) // padding
    return Examples(
        labels=jnp.where(real, labels[slots], padding),
        ranks=ranks[slots],
        points=jnp.where(points >= 0, points, jnp.argmax(bags.mask)),
        bags=owners,
        members=places[owners],
        allowed=used[owners] & (sets >= 0)[:, None],
    )


def combine(
    examples: Examples, weights: Float[Array, "set region"], rows: Float[Array, "row column"]
) -> Float[Array, "example column"]:
    """`W @ rows`: from a row for each point to a row for each example, given the sets' weights."""
    singles = len(examples.labels) - len(examples.bags)
    if len(examples.bags) == 0:
        return rows

    def accumulate(
        total: Float[jax.Array, "set column"], region: tuple
    ) -> tuple[Float[jax.Array, "set column"], None]:
        return total + region[1][:, None] * rows[singles + region[0]], None

    empty = jnp.zeros((len(weights), rows.shape[1]), rows.dtype)
    sets, _ = jax.lax.scan(accumulate, empty, (examples.members.T, weights.T))
    return jnp.concatenate([rows[:singles], sets])


def spread(
    examples: Examples, weights: Float[Array, "set region"], rows: Float[Array, "row column"]
) -> Float[Array, "point column"]:
    """`Wᵀ @ rows`: from a row for each example to a row for each point."""
    singles = len(examples.labels) - len(examples.bags)
    if len(examples.bags) == 0:
        return rows
    points = jnp.zeros((len(examples.points) - singles, rows.shape[1]), rows.dtype)
    points = points.at[examples.members].add(weights[..., None] * rows[singles:, None])
    return jnp.concatenate([rows[:singles], points])
