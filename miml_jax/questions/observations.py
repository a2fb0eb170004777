"""The one table that every answer becomes rows of, and what those rows add up to."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from miml_jax.bags import (
    ABSENT,
    NO_ANSWER,
    PRESENT,
    UNKNOWN,
    UNLABELLED,
    Annotations,
    labelled_classes,
    take,
)
from miml_jax.counting import NO_HEIGHT
from miml_jax.numerics.arrays import Array, Flag, Integer, Scalar
from miml_jax.pixels import AnyBags

NOWHERE = -1  # the bag of a row of padding, the place of a tag, and the group of a row on its own

PLAIN, CROWDED, STROKE, BESIDE, SHAPE, DOT = range(6)  # the roles of rows


class Observations(NamedTuple):
    """Rows of labels. A click is one row, a mask is many, and a region is a group.

    A later row at a place replaces an earlier one. Rows in a run with one bag, group and label are
    observed through their mean. A row of weight 0 teaches nothing, and only closes its place to
    questions. A row at the place (−1, −1) is a tag: its weight says that its label is PRESENT in
    the bag, ABSENT or UNKNOWN.

    A CROWDED row is a PLAIN one that lies too near others to have a say in the kernel.
    A STROKE's group has its label for the most part. A group BESIDE it has the stroke's label too,
    and says that it likely is of some other class. Rows of an object's SHAPE, and the DOT in its
    middle, teach only what parts one object from the next.
    """

    features: Float[Array, "row feature"]  # ready-made bags need none: their places are given
    bags: Int[Array, "row"]  # −1 in the padding
    places: Int[Array, "row 2"]  # a pixel's row and column; (0, i) is region i of a ready-made bag
    groups: Int[Array, "row"]  # a region, or a piece of a stroke; −1 if the label is the row's own
    labels: Int[Array, "row"]  # a class, NO_CLASS or NO_ANSWER; UNLABELLED takes a label back
    weights: Float[Array, "row"]  # what its observation counts for, where a click counts 1
    roles: Int[Array, "row"]
    people: Int[Array, "row"]  # who gave it, counted from 0
    heights: Float[Array, "row"]  # as in `counting`: 0 around an object; NO_HEIGHT if unknown


class Known(NamedTuple):
    """What a pool's observations add up to. Each kind of question goes by this."""

    annotations: Annotations  # of the pool's own instances
    named: Int[Array, "bag classes"]  # the tags that were given, and not implied by a label
    located: Bool[Array, "bag classes"]  # the classes that some row of the bag has
    grouped: Bool[Array, "bag region"]  # the regions that a group of rows has labelled

    def open_regions(self, bags: AnyBags) -> Bool[jax.Array, "bag region"]:
        """Those with no label, of their own or for most of their instances."""
        tags, labels = self.annotations
        is_open = bags.by_region(2 * (bags.mask & (labels == UNLABELLED)) - bags.mask) > 0
        is_negative = jnp.all(tags == ABSENT, axis=1, keepdims=True)  # so it needs no asking
        return ~is_negative & is_open & ~self.grouped


def padding(count: int, width: int) -> Observations:
    """So many rows that say nothing, of features of this `width`."""
    nowhere, weights = np.full(count, NOWHERE, np.int32), np.zeros(count, np.float32)
    places, zeros = np.full((count, 2), NOWHERE, np.int32), np.zeros(count, np.int32)
    features, heights = np.zeros((count, width), np.float32), np.full(count, NO_HEIGHT, "f4")
    return Observations(features, nowhere, places, nowhere, nowhere, weights, zeros, zeros, heights)


def joined(*parts: Observations) -> Observations:
    return Observations(*map(jnp.concatenate, zip(*parts, strict=True)))


def only(rows: Observations, kept: Bool[Array, "row"] | Flag) -> Observations:
    """The other rows become padding."""
    return rows._replace(bags=jnp.where(kept, rows.bags, NOWHERE))


def instance_rows(
    bags: AnyBags,
    bag: Integer | Int[Array, "row"],
    instances: Int[Array, "row"],
    labels: Integer | Int[Array, "row"],
    weights: Scalar | Float[Array, "row"] = 1.0,
    group: Integer = NOWHERE,
) -> Observations:
    """Rows at some of the pool's own instances."""
    bag, labels, group = (jnp.full(instances.shape, x, jnp.int32) for x in (bag, labels, group))
    features = jnp.asarray(bags.features)[bag, instances, : bags.row_width]
    places, weights = jnp.asarray(bags.places)[bag, instances], jnp.full(bag.shape, weights, "f4")
    rows = Observations(features, bag, places, group, labels, weights, *padding(len(bag), 0)[-3:])
    return only(rows, jnp.asarray(bags.mask)[bag, instances])


def tag_rows(
    bags: AnyBags, bag: Integer | Int[Array, "bag"], tags: Int[Array, "*bag classes"]
) -> Observations:
    """Rows for the `tags` of one bag or several. Those that are UNKNOWN say nothing."""
    own, labels = jnp.broadcast_arrays(jnp.asarray(bag)[..., None], jnp.arange(tags.shape[-1]))
    rows = padding(tags.size, bags.row_width)._replace(
        bags=own.ravel(), labels=labels.ravel(), weights=tags.ravel().astype(jnp.float32)
    )
    return only(rows, tags.ravel() != UNKNOWN)


def label_rows(
    bags: AnyBags,
    annotations: Annotations,
    bag: Integer,
    instances: Int[Array, "row"],
    labels: Integer | Int[Array, "row"],
    weights: Scalar | Float[Array, "row"] = 1.0,
) -> Observations:
    """`instance_rows` of an answer. "Can't tell" replaces no label, and UNLABELLED nothing."""
    rows = instance_rows(bags, bag, instances, labels, weights)
    is_new = jnp.asarray(annotations.regions)[bag, instances] == UNLABELLED
    return only(rows, (rows.labels != UNLABELLED) & (is_new | (rows.labels != NO_ANSWER)))


def _latest(
    shape: tuple[int, ...], first: Int[Array, "row"], second: Int[Array, "row"], counts: Flag
) -> Int[jax.Array, "first second"]:
    """The index of the last row that `counts` at each entry of a table, or −1."""
    index = jnp.where(counts, jnp.arange(len(first)), -1)
    return jnp.full(shape, -1).at[first, second].max(index, mode="drop")


def _last_at_their_places(rows: Observations) -> Bool[jax.Array, "row"]:
    columns = jnp.asarray(rows.bags), *jnp.asarray(rows.places).T, jnp.arange(len(rows.bags))
    *keys, order = jax.lax.sort(columns, num_keys=3)
    differs = jnp.stack([key[1:] != key[:-1] for key in keys]).any(axis=0)
    return jnp.append(differs, True)[jnp.argsort(order)]


def known_from(
    bags: AnyBags,
    labels: Int[Array, "bag instance"],
    named: Int[Array, "bag classes"],
    table: Observations | None = None,
) -> Known:
    """From the `labels` of the instances, the tags that were `named`, and any rows beside them.

    A tag that only a label has brought lasts as long as that label does.
    """
    located = labelled_classes(Annotations(named, labels), bags.mask)
    grouped = jnp.zeros(bags.regions.mask.shape, bool)
    if table is not None and bags.row_width:

        def has_row(shape: tuple[int, ...], index: Int[Array, "row"]) -> Bool[Array, "bag _"]:
            return _latest(shape, table.bags, index, (table.bags >= 0) & (index >= 0)) >= 0

        located |= has_row(located.shape, table.labels)
        grouped |= has_row(grouped.shape, jnp.where(table.roles == PLAIN, table.groups, NOWHERE))
    named = jnp.where(located & (named == ABSENT), UNKNOWN, named).astype(jnp.int8)
    tags = jnp.where(located, PRESENT, named)
    return Known(Annotations(tags, labels), named, located, grouped)


def known_of(bags: AnyBags, annotations: Annotations) -> Known:
    """What these `annotations` amount to, without any other row."""
    labels = jnp.where(bags.mask, annotations.regions, UNLABELLED).astype(jnp.int32)
    implied = labelled_classes(annotations, bags.mask)
    return known_from(bags, labels, jnp.where(implied, UNKNOWN, annotations.tags))


@jax.jit
def recorded(
    bags: AnyBags, known: Known, table: Observations, new: Observations
) -> tuple[Known, Observations, Integer]:
    """What is known after the `new` rows, the `table` of those that teach, and how many those are.

    The table keeps its length and its order. Rows that do not fit it are left out.
    """

    def over(before: Shaped[Array, "bag _"], latest: Int[Array, "bag _"], values: Array) -> Array:
        return jnp.where(latest >= 0, values[latest].astype(before.dtype), before)

    is_tag = new.places[:, 0] == NOWHERE
    tags = _latest(known.named.shape, new.bags, new.labels, (new.bags >= 0) & is_tag)
    named, new = over(known.named, tags, new.weights), only(new, ~is_tag)
    instances = jnp.where(new.roles >= BESIDE, -1, bags.instance_at(new.bags, new.places))
    latest = _latest(bags.mask.shape, new.bags, instances, (new.bags >= 0) & (instances >= 0))
    own_labels = jnp.where((new.groups == NOWHERE) | (new.roles == STROKE), new.labels, UNLABELLED)
    labels = over(known.annotations.regions, latest, own_labels)

    rows = joined(table, new._replace(features=new.features[:, : bags.row_width]))
    if bags.row_width:
        stands = _last_at_their_places(rows)
    else:  # every row is at an instance, so a large table needs no sorting
        turns = jnp.maximum(jnp.arange(len(rows.bags)) - len(table.bags), -1)
        stands = latest[rows.bags, rows.places[:, 1]] == turns
    stands &= (rows.bags >= 0) & (rows.weights > 0) & (rows.labels != UNLABELLED)
    slots, count = jnp.arange(len(table.bags)), stands.sum()
    kept = take(rows, jnp.searchsorted(jnp.cumsum(stands), slots + 1).clip(max=len(stands) - 1))
    table = only(kept, slots < count)
    return known_from(bags, labels, named, table), table, count


def group_starts(table: Observations) -> Bool[Array, "row"]:
    """Whether each row begins an observation, rather than going on with the group before it."""
    keys = jnp.stack([table.bags, table.groups, table.labels, table.roles, table.people])
    goes_on = (keys[:, 1:] == keys[:, :-1]).all(axis=0) & (table.groups[1:] != NOWHERE)
    return (table.bags >= 0) & ~jnp.append(False, goes_on)[: len(table.bags)]
