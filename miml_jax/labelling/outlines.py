"""How long the outlines in each image of a pool are, by the model's masks and by people's."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from miml_jax.active.state import State
from miml_jax.arrays import Array, matmul
from miml_jax.labelling.knowledge import is_named
from miml_jax.labelling.pool import Pool
from miml_jax.questions.segmentation import differing_pairs
from miml_jax.store.drawings import unpack_labels

_USUAL = 10.0  # differing pairs in a mask, over the root of its area
_NEAR = 3  # sampled pixels with which each is compared


def nearest_samples(pool: Pool) -> Int[np.ndarray, "bag pixel near"]:
    places = (pool.points(bag) for bag in range(len(pool.images)))
    return np.stack([KDTree(own).query(own, range(2, 2 + _NEAR))[1] for own in places])


@jax.jit
def _pairs(
    state: State,
    pixels: Float[Array, "bag pixel rank"],
    neighbours: Float[Array, "bag pair rank"],
    nearest: Int[Array, "bag pixel near"],
    totals: Float[Array, "bag"],
) -> Float[jax.Array, "bag"]:
    seen = state.belief.counts > 0

    def labels(instances: Float[Array, "bag pixel rank"]) -> Int[jax.Array, "bag pixel"]:
        return jnp.argmax(matmul(instances, state.belief.weights) - 9 * ~seen, axis=-1)

    own = labels(pixels)
    adjacent = jnp.mean(own[:, : neighbours.shape[1]] != labels(neighbours))
    # An image has too few adjacent pairs to be judged by, so near ones share out the pool's rate.
    parted = jnp.mean(own[..., None] != jax.vmap(jnp.take)(own, nearest), axis=(1, 2))
    shares = (parted + 0.5 * parted.mean() + 1e-6) / (1.5 * parted.mean() + 1e-6)
    # While classes are unseen, the model's masks lack their outlines.
    trust = jnp.mean(seen[:-1]) ** 2 * (seen.sum() > 1)
    usual = trust * adjacent * 2 * totals + (1 - trust) * _USUAL * jnp.sqrt(totals)
    return usual * shares ** jnp.sqrt(jnp.mean(seen[:-1]))


def predicted_pairs(
    state: State, nearest: Int[np.ndarray, "bag pixel near"]
) -> Float[np.ndarray, "bag"]:
    """The adjacent pixels that differ in each image's mask, estimated from its sampled pixels."""
    assert state.images is not None
    rows = state.images.space.regions, state.images.neighbours, nearest, state.images.pixels.totals
    return np.asarray(_pairs(state.of_regions(), *rows))


@functools.lru_cache(4096)
def drawn_pairs(pixels: bytes, size: tuple[int, int]) -> float | None:
    """The same in a person's mask, for an image of this `size`. None if it names no pixel."""
    labels = unpack_labels(pixels)
    scale = np.sqrt(size[0] * size[1] / labels.size)
    return differing_pairs(labels) * float(scale) if is_named(labels).any() else None
