"""Which clusters of a class's positive bags show the class (SF section 3)."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import PRESENT, UNLABELLED
from miml_jax.kernels import Kernel
from miml_jax.mtml.affinity import affinity_propagation
from miml_jax.mtml.own_weights import base_parts, likeness, own_weights
from miml_jax.mtml.pool import Column, InstancePool, negatives, pad, stack, subsample
from miml_jax.numerics.arrays import Array, capacity, einsum, map_blocks, matmul, normalise
from miml_jax.numerics.devices import map_classes

_CLUSTERS = 96  # the largest ones are kept
_PREFERENCE = 0.8  # a quantile of the similarities; the usual median merges small classes away


class Sample(NamedTuple):
    rows: Int[Array, "point"]  # indices into the pool
    mask: Bool[Array, "point"]


class Clusters(NamedTuple):
    exemplars: Int[jax.Array, "cluster"]  # indices into the sample
    members: Float[jax.Array, "cluster point"]  # each row sums to one, or to zero in the padding
    sizes: Float[jax.Array, "cluster"]


def cluster(gram: Float[Array, "point point"], mask: Bool[Array, "point"]) -> Clusters:
    """Affinity propagation on a kernel matrix, with a high quantile of it as the preference."""
    # Any few rows tell the quantile well enough, and sorting them all costs more than clustering.
    few = min(len(mask), 32)
    pairs = mask[:few, None] & mask & ~jnp.eye(few, len(mask), dtype=bool)
    preference = jnp.nanquantile(jnp.where(pairs, gram[:few], jnp.nan), _PREFERENCE)
    exemplars = affinity_propagation(gram, mask, jnp.nan_to_num(preference)).exemplars
    counts = jnp.zeros(len(mask)).at[exemplars].add(1.0 * mask)
    sizes, kept = jax.lax.top_k(counts, min(_CLUSTERS, len(mask)))
    return Clusters(kept, normalise(1.0 * (exemplars == kept[:, None])), sizes)


def cluster_similarity(
    first: Clusters, gram: Float[Array, "*part point other_point"], second: Clusters
) -> Float[jax.Array, "*part cluster other_cluster"]:
    """The mean kernel value between the members of each two clusters."""
    return matmul(matmul(first.members, gram), second.members.T)


def otsu(values: Float[Array, "cluster"], weights: Float[Array, "cluster"]) -> Float[Array, ""]:
    """The value that best splits weighted `values` in two: those at or above it, and the rest."""
    above = (values >= values[:, None]) * normalise(weights)
    share = above.sum(axis=1)
    excess = matmul(above, values - matmul(normalise(weights), values))
    between = excess**2 / jnp.maximum(share * (1 - share), 1e-6)
    return values[jnp.argmax(jnp.where(weights > 0, between, -1.0))]


def relevance(
    kernel: Kernel,
    x: Float[Array, "point feature"],
    x_mask: Bool[Array, "point"],
    z: Float[Array, "other_point feature"],
    z_mask: Bool[Array, "other_point"],
    cluster_weights: bool = True,
) -> tuple[Clusters, Float[jax.Array, "cluster"]]:
    """The clusters of the positive bags' instances `x`, and their relevance: zero if irrelevant.

    Relevance is a cluster's distance from the best-matched cluster of the negative bags' instances
    `z` (Eq. 2), measured against its own coherence, times the root of its share of `x`.
    """
    parts, common = base_parts(kernel, cluster_weights)

    def clustered(points: Array, mask: Array) -> tuple[Clusters, Array, Array]:
        """With each cluster's weights, and its likeness to itself under them."""
        grams = jnp.stack([part(points, points) for part in parts])
        found = cluster(einsum("l,lij->ij", common, grams), mask)
        between = cluster_similarity(found, grams, found)
        weights = own_weights(common, between, found.sizes)
        return found, weights, jnp.diagonal(likeness(weights, between, weights))

    own, weights, coherence = clustered(x, x_mask)
    other, others_weights, _ = clustered(z, z_mask)
    across = cluster_similarity(own, jnp.stack([part(x, z) for part in parts]), other)
    best_match = jnp.max(likeness(weights, across, others_weights), axis=1)
    distance = jnp.maximum(1 - best_match / jnp.maximum(coherence, 1e-9), 1e-6)
    values = distance * jnp.sqrt(normalise(own.sizes))
    return own, jnp.where(values >= otsu(values, own.sizes), values, 0.0)


def _claims(
    item: tuple[Sample, Sample, Int[jax.Array, "candidate"]],
    kernel: Kernel,
    features: Float[jax.Array, "capacity feature"],
    cluster_weights: bool,
) -> Float[jax.Array, "candidate"]:
    positive, negative, candidates = item
    x = features[positive.rows]
    z = features[negative.rows]
    own, values = relevance(kernel, x, positive.mask, z, negative.mask, cluster_weights)

    def join_nearest(rows: Int[jax.Array, "block"]) -> Float[jax.Array, "block"]:
        alike = kernel(features[rows], x[own.exemplars])
        return values[jnp.argmax(jnp.where(own.sizes > 0, alike, -jnp.inf), axis=1)]

    return map_blocks(join_nearest, candidates, 2048)


def claims(
    kernel: Kernel, pool: InstancePool, sample: int, cluster_weights: bool, classes: Sequence[int]
) -> list[Column]:
    """For each class, the instances in its relevant clusters, with their clusters' relevance.

    At most `sample` instances a side are clustered. The others join their nearest exemplar.
    """
    lengths = np.bincount(pool.bag, minlength=len(pool.tags))
    room = capacity(np.einsum("b,bc->c", lengths, pool.tags == PRESENT).max(), sample)
    size = min(sample, len(pool.features))

    def draw(rows: Int[np.ndarray, "instance"], label: int) -> Sample:
        rows = np.random.default_rng(label).permutation(subsample(rows, size, label))
        return Sample(pad(rows, size), np.arange(size) < len(rows))

    items, candidates = [], []
    for label in classes:
        could_be = (pool.given_labels == UNLABELLED) | (pool.given_labels == label)
        rows = np.flatnonzero((pool.tags[:, label] == PRESENT)[pool.bag] & could_be)
        others = np.flatnonzero(negatives(pool, pool.given_labels, label))
        candidates.append(rows)
        items.append((draw(rows, label), draw(others, label), pad(rows, room)))
    found = map_classes(
        _claims, stack(items), kernel, pool.features, cluster_weights=cluster_weights
    )
    claimed = map(
        np.flatnonzero, (row[: len(rows)] for row, rows in zip(found, candidates, strict=True))
    )
    return [
        Column(rows[at], row[at]) for rows, row, at in zip(candidates, found, claimed, strict=True)
    ]
