"""From the clusters' claims to one label for each instance, and how good those labels are."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import NO_CLASS, PRESENT, UNLABELLED, Bags
from miml_jax.kernels import Kernel
from miml_jax.mtml.pool import Column, InstancePool, annotated_bags, as_table, pad
from miml_jax.numerics.arrays import Array, Integer, capacity, einsum, map_blocks, matmul, normalise
from miml_jax.numerics.nystrom import embed, fit_feature_map

_LANDMARKS = 1024
_REGIONS = 65536  # the review is fitted on bags that hold about this many regions
_RIDGE = 3.0
_THRESHOLD = 1 / 3  # of a class's mean score, which an instance must reach to join the class


def settle(pool: InstancePool, claims: Sequence[Column]) -> Int[np.ndarray, "instance"]:
    """Gives each instance to the class with the strongest claim on it, or leaves it UNLABELLED.

    A class that loses every claim still gets its likeliest instance that another class can spare.
    """
    labels = np.array(pool.given_labels)
    strongest = np.where(labels == UNLABELLED, 0.0, np.inf)
    for label, (rows, values) in enumerate(claims):
        wins = values > strongest[rows]
        labels[rows[wins]], strongest[rows[wins]] = label, values[wins]
    for label in np.setdiff1d(np.arange(len(claims)), labels):
        rows, values = claims[label]
        spare = np.bincount(labels[labels >= 0], minlength=len(claims))[labels[rows]] > 1
        if spare.any():
            labels[rows[np.argmax(spare * values / strongest[rows])]] = label
    return labels


class _Table(NamedTuple):
    rows: Int[Array, "bag region"]  # indices into the pool
    mask: Bool[Array, "bag region"]
    labels: Int[Array, "bag region"]
    is_open: Bool[Array, "bag region"]  # whether the label may change
    options: Bool[Array, "bag classes"]  # the classes that it may change to


def _choose(
    scores: Float[jax.Array, "bag region classes"], table: _Table
) -> Int[jax.Array, "bag region"]:
    scores = jnp.where(table.options[:, None], scores, -jnp.inf)
    chosen = jnp.where(scores.max(axis=-1) > _THRESHOLD, scores.argmax(axis=-1), UNLABELLED)
    return jnp.where(table.is_open, chosen, table.labels)


@jax.jit
def _review(
    kernel: Kernel,
    features: Float[Array, "capacity feature"],
    sample: _Table,
    everything: _Table,
    rounds: Integer,
) -> tuple[Int[jax.Array, "sampled_bag region"], Int[jax.Array, "bag region"]]:
    classes, regions = sample.options.shape[1], sample.mask.shape[1]
    bags = Bags(features[sample.rows], sample.mask, normalise(sample.mask))
    feature_map = fit_feature_map(kernel, bags.features, bags.mask, _LANDMARKS, _LANDMARKS)
    mapped = embed(feature_map, bags.features) * sample.mask[..., None]
    identity = jnp.eye(mapped.shape[-1])
    factor = jnp.linalg.cholesky(einsum("bir,bis->rs", mapped, mapped) + _RIDGE * identity)
    whitening = jax.scipy.linalg.solve_triangular(factor, identity, lower=True).T
    mapped = matmul(mapped, whitening)
    # Ridge regression's residuals, times this, are those of a model that never saw the bag.
    held_out = jnp.linalg.inv(jnp.eye(regions) - einsum("bir,bjr->bij", mapped, mapped))

    def relabel(
        _: Integer, state: tuple[Int[Array, "bag region"], Float[jax.Array, "rank classes"]]
    ) -> tuple[Int[jax.Array, "bag region"], Float[jax.Array, "rank classes"]]:
        targets = jax.nn.one_hot(state[0], classes) * sample.mask[..., None]
        weights = einsum("bir,bic->rc", mapped, targets)
        scores = targets - matmul(held_out, targets - matmul(mapped, weights))
        typical = jnp.maximum(
            jnp.sum(normalise(targets.reshape(-1, classes), 0) * scores.reshape(-1, classes), 0),
            1e-3,
        )
        return _choose(scores / typical, sample), weights / typical

    start = (sample.labels, jnp.zeros((len(identity), classes)))
    labels, weights = jax.lax.fori_loop(0, rounds, relabel, start)
    weights = matmul(feature_map.projection, matmul(whitening, weights))

    def predict(table: _Table) -> Int[jax.Array, "bag region"]:
        scores = matmul(kernel(features[table.rows.ravel()], feature_map.landmarks), weights)
        return _choose(scores.reshape(-1, regions, classes), table)

    return labels, map_blocks(predict, everything, max(1, 2048 // regions))


def review(
    kernel: Kernel, pool: InstancePool, labels: Int[np.ndarray, "instance"], rounds: int
) -> Int[np.ndarray, "instance"]:
    """Gives each instance the tag of its bag that the other bags' labels predict, if any.

    A cluster is right or wrong as a whole. This mends its stray members, and finds those of a
    class's instances that fell in no relevant cluster. The predictor is kernel ridge regression.
    """
    chosen = annotated_bags(pool, _REGIONS)
    # No other bag can predict a class that is seen only once.
    rare = np.flatnonzero(np.sum(pool.tags[chosen] == PRESENT, axis=0) < 2)
    options = pool.tags == PRESENT
    options[:, rare] = False
    is_open = (pool.given_labels == UNLABELLED) & ~np.isin(labels, rare)
    columns = (np.arange(len(labels)), np.ones(len(labels), bool), labels, is_open)
    table = _Table(*(as_table(pool, column, 0) for column in columns), options)  # type: ignore[call-arg]
    sample = jax.tree.map(lambda leaf: pad(leaf[chosen], capacity(len(chosen))), table)
    everything = jax.tree.map(lambda leaf: pad(leaf, capacity(len(leaf))), table)
    inside, result = map(np.array, _review(kernel, pool.features, sample, everything, rounds))
    result[chosen] = inside[: len(chosen)]
    reviewed = result[: len(pool.mask)][pool.mask]
    lost = np.setdiff1d(labels[labels >= 0], reviewed)
    return np.where(np.isin(labels, lost), labels, reviewed)


def f_scores(
    labels: Int[np.ndarray, "*region"], truth: Int[Array, "*region"], classes: int
) -> Float[np.ndarray, "classes"]:
    """Each class's F-score over the regions whose truth is known; NaN if it never occurs."""
    has_truth = (truth >= 0) | (truth == NO_CLASS)
    found, true = (x[has_truth][:, None] == np.arange(classes) for x in (labels, truth))
    total = found.sum(axis=0) + true.sum(axis=0)
    return np.where(total > 0, 2 * (found & true).sum(axis=0) / np.maximum(total, 1), np.nan)
