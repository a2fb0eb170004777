"""Affinity propagation (Frey and Dueck, 2007) over a padded similarity matrix."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float, Int

from miml_jax.numerics.arrays import Array, Flag, Integer, Scalar, matmul

_FAR = -1e9  # the similarity of padding to anything


class Clustering(NamedTuple):
    exemplars: Int[jax.Array, "point"]  # the index of each point's exemplar, and −1 in the padding
    converged: Flag  # whether the exemplars had stopped changing


class _Messages(NamedTuple):
    responsibility: Float[jax.Array, "point point"]
    availability: Float[jax.Array, "point point"]
    chosen: Bool[jax.Array, "point"]  # whether it is an exemplar so far
    steady: Integer  # iterations since `chosen` changed
    iteration: Integer


def _assign(
    similarity: Float[Array, "point point"], chosen: Bool[Array, "point"]
) -> Int[jax.Array, "point"]:
    nearest = jnp.argmax(jnp.where(chosen, similarity, -jnp.inf), axis=1)
    return jnp.where(chosen, jnp.arange(len(chosen)), nearest)


@jax.jit
def affinity_propagation(
    similarity: Float[Array, "point point"],
    mask: Bool[Array, "point"],
    preference: Scalar,
    damping: Scalar = 0.7,
    patience: Integer = 15,
    iterations: Integer = 200,
) -> Clustering:
    """Clusters the points where `mask` holds. A higher `preference` gives more clusters.

    It stops when the exemplars have not changed for `patience` iterations. If none has emerged
    by the end, as among identical points, all the points make one cluster.
    """
    index = jnp.arange(len(mask))
    diagonal = index[:, None] == index
    # Duplicates would otherwise tie for ever. Earlier points win, by a hair.
    scale = jnp.max(jnp.where(mask & mask[:, None], jnp.abs(similarity), 0.0))
    similarity = jnp.where(diagonal, preference, similarity) - 1e-5 * scale * index / len(index)
    similarity = jnp.where(mask & mask[:, None], similarity, jnp.where(diagonal, 0.0, _FAR))

    def step(old: _Messages) -> _Messages:
        offers = old.availability + similarity
        best = jnp.max(offers, axis=1, keepdims=True)
        is_best = offers == best
        second = jnp.max(jnp.where(is_best, _FAR, offers), axis=1, keepdims=True)
        alone = jnp.sum(is_best.astype(jnp.float32), axis=1, keepdims=True) == 1
        update = similarity - jnp.where(is_best & alone, second, best)
        responsibility = damping * old.responsibility + (1 - damping) * update
        support = jnp.where(diagonal, responsibility, jnp.maximum(responsibility, 0.0))
        others = matmul(jnp.ones(len(mask)), support) - support
        update = jnp.where(diagonal, others, jnp.minimum(others, 0.0))
        availability = damping * old.availability + (1 - damping) * update
        chosen = mask & (jnp.diagonal(availability) + jnp.diagonal(responsibility) > 0)
        steady = jnp.where(jnp.all(chosen == old.chosen) & chosen.any(), old.steady + 1, 1)
        return _Messages(responsibility, availability, chosen, steady, old.iteration + 1)

    zeros = jnp.zeros_like(similarity)
    last = jax.lax.while_loop(
        lambda state: mask.any() & (state.steady < patience) & (state.iteration < iterations),
        step,
        _Messages(zeros, zeros, jnp.zeros_like(mask), 0, 0),
    )
    # Each cluster's most central member takes over as its exemplar, as in Frey and Dueck's code.
    first = _assign(similarity, last.chosen)
    together = (first[:, None] == first) & mask & mask[:, None]
    centrality = jnp.sum(jnp.where(together, similarity, 0.0), axis=0)
    chosen = mask & (jnp.argmax(jnp.where(together, centrality, -jnp.inf), axis=1) == index)
    return Clustering(jnp.where(mask, _assign(similarity, chosen), -1), last.steady >= patience)
