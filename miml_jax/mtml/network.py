"""The object network: which classes look alike or occur together (SF section 4)."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import xlogy

from miml_jax.bags import PRESENT
from miml_jax.kernels import Kernel, set_kernel
from miml_jax.mtml.own_weights import base_parts, likeness, own_weights
from miml_jax.mtml.pool import InstancePool, pad, subsample
from miml_jax.numerics.arrays import Array, normalise

_SAMPLE = 64  # instances that stand for a class


class Network(NamedTuple):
    """The first three matrices lie between 0 and 1, with ones on the diagonal."""

    visual: Float[Array, "classes classes"]  # Eq. 3
    cooccurrence: Float[Array, "classes classes"]  # Eq. 4
    correlation: Float[Array, "classes classes"]  # Eq. 5
    # Whether the column is among the row's most correlated classes.
    neighbours: Bool[Array, "classes classes"]


@partial(jax.jit, static_argnames="own")
def _mean_kernel(
    kernel: Kernel,
    features: Float[Array, "capacity feature"],
    rows: Int[Array, "classes sample"],
    mask: Bool[Array, "classes sample"],
    own: bool,
) -> Float[jax.Array, "classes classes"]:
    (parts, common), members = base_parts(kernel, own), (features[rows], normalise(1.0 * mask))
    between = jnp.stack([set_kernel(part, *members, *members) for part in parts])
    weights = own_weights(common, between, jnp.float32(mask.any(axis=1)))
    return likeness(weights, between, weights)


def visual_similarity(
    kernel: Kernel, pool: InstancePool, labels: Int[np.ndarray, "instance"], own: bool = True
) -> Float[np.ndarray, "classes classes"]:
    """The mean kernel between the instances of each two classes, by their `own` weights (Eq. 3)."""
    classes = range(pool.tags.shape[1])
    samples = [subsample(np.flatnonzero(labels == label), _SAMPLE, label) for label in classes]
    rows = np.stack([pad(sample, _SAMPLE) for sample in samples])
    mask = np.arange(_SAMPLE) < np.array([[len(sample)] for sample in samples])
    return np.asarray(_mean_kernel(kernel, pool.features, rows, mask, own))


def cooccurrence(tags: Int[Array, "bag classes"]) -> Float[np.ndarray, "classes classes"]:
    """`−P(i, j) log(P(i, j) / (P(i) + P(j)))` over the bags that have a tag (Eq. 4)."""
    present = (np.asarray(tags) == PRESENT).astype(np.float32)
    joint = present.T @ present / max(1, present.any(axis=1).sum())
    either = np.diagonal(joint) + np.diagonal(joint)[:, None]
    return -xlogy(joint, joint / np.maximum(either, 1e-12))


def object_network(
    kernel: Kernel,
    pool: InstancePool,
    labels: Int[np.ndarray, "instance"],
    neighbours: int,
    visual_share: float,
    cluster_weights: bool = True,
) -> Network:
    """Links each class to its `neighbours` most correlated ones. `visual_share` is SF's η."""
    itself = np.eye(pool.tags.shape[1], dtype=bool)
    seen = np.isin(np.arange(len(itself)), labels)
    pairs = seen & seen[:, None] & ~itself

    def rescale(
        values: Float[np.ndarray, "classes classes"],
    ) -> Float[np.ndarray, "classes classes"]:
        low, high = values[pairs].min(initial=np.inf), values[pairs].max(initial=0)
        scaled = (values - min(low, high)) / max(high - low, 1e-12)
        return np.where(pairs, scaled, itself).astype(np.float32)

    visual = rescale(visual_similarity(kernel, pool, labels, cluster_weights))
    together = rescale(cooccurrence(pool.tags))
    correlation = visual_share * visual + (1 - visual_share) * together
    ranks = np.argsort(np.argsort(np.where(pairs, -correlation, np.inf), kind="stable"))
    return Network(visual, together, correlation, pairs & (ranks < neighbours))


def lending(
    network: Network, tags: Int[Array, "bag classes"], strength: float
) -> Float[np.ndarray, "classes classes"]:
    """How much of each classifier (a row) goes into each class's score (a column).

    A class adds the mean of its neighbours' classifiers to its own, as if it were `strength` more
    tagged bags. So it borrows much while it has few, and next to nothing once it has many.
    """
    links = np.asarray(normalise(network.correlation * network.neighbours))
    share = strength / np.maximum(strength + np.sum(tags == PRESENT, axis=0), 1)
    return np.eye(len(links), dtype=np.float32) + np.float32(share * links.T)
