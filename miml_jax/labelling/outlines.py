"""How long the outlines in each image of a pool are, by the model's masks and by people's."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int
from scipy.spatial import KDTree

from miml_jax.active.state import State
from miml_jax.labelling.knowledge import is_named
from miml_jax.numerics import nystrom
from miml_jax.numerics.arrays import Array, matmul
from miml_jax.questions.segmentation import differing_pairs
from miml_jax.sources.pool import Pool
from miml_jax.store.drawings import unpack_drawing

USUAL_PAIRS = 10.0  # differing pairs in a mask, over the root of its area
_NEAR = 3  # sampled pixels with which each is compared
# An image's outlines go by its clutter to this power, and by half that given a model.
_CLUTTER = 1.5


class Surroundings(NamedTuple):
    """What a pool's sampled pixels say before any answer."""

    nearest: Int[np.ndarray, "bag pixel near"]
    clutter: Float[np.ndarray, "bag"]  # how sharply the tokens of near pixels differ; 1 is usual


def surroundings_of(pool: Pool) -> Surroundings:
    nearest, jumps = [], np.zeros(len(pool.images), np.float32)
    for bag, features in enumerate(pool.bags.features):
        places, tokens = pool.points(bag), features[:, : pool.bags.groups.tokens]
        nearest.append(KDTree(places).query(places, range(2, 2 + _NEAR))[1])
        # Squared again, a few jumps between objects outweigh the many small ones of a texture.
        jumps[bag] = np.mean(np.sum((tokens[:, None] - tokens[nearest[-1]]) ** 2, axis=-1) ** 2)
    floor = 0.05 * jumps.mean() + 1e-12
    return Surroundings(np.stack(nearest), (jumps + floor) / (jumps.mean() + floor))


@jax.jit
def _pairs(
    state: State,
    neighbours: Float[Array, "bag pair rank"],
    surroundings: Surroundings,
    totals: Float[Array, "bag"],
) -> Float[jax.Array, "bag"]:
    seen = state.belief.counts > 0

    def labels(instances: Float[Array, "bag pixel rank"]) -> Int[jax.Array, "bag pixel"]:
        return jnp.argmax(matmul(instances, state.belief.weights) - 9 * ~seen, axis=-1)

    own = labels(state.instances)
    adjacent = jnp.mean(own[:, : neighbours.shape[1]] != labels(neighbours))
    # An image has too few adjacent pairs to be judged by, so near ones share out the pool's rate.
    parted = jnp.mean(own[..., None] != jax.vmap(jnp.take)(own, surroundings.nearest), axis=(1, 2))
    shares = (parted + 0.5 * parted.mean() + 1e-6) / (1.5 * parted.mean() + 1e-6)
    # While classes are unseen, the model's masks lack their outlines.
    trust = jnp.mean(seen[:-1]) ** 2 * (seen.sum() > 1)
    usual = trust * adjacent * 2 * totals + (1 - trust) * USUAL_PAIRS * jnp.sqrt(totals)
    known = jnp.sqrt(jnp.mean(seen[:-1])) * (seen.sum() > 1)
    return usual * shares**known * surroundings.clutter ** (_CLUTTER * (1 - known / 2))


class OutlinePredictor:
    """It keeps what the answers seldom change."""

    def __init__(self, pool: Pool) -> None:
        self._neighbours, self._sizes = pool.neighbours, pool.sizes()
        self._surroundings = surroundings_of(pool)
        self._mapped: tuple[nystrom.FeatureMap, Float[Array, "bag pair rank"]] | None = None

    def pairs(self, state: State) -> Float[np.ndarray, "bag"]:
        """The adjacent pixels that differ in each image's mask, judged by its sampled pixels."""
        feature_map = state.space.feature_map
        if (kept := self._mapped) is None or kept[0] is not feature_map:
            self._mapped = kept = feature_map, nystrom.embed(feature_map, self._neighbours)
        return np.asarray(_pairs(state.without_rows(), kept[1], self._surroundings, self._sizes))


@functools.lru_cache(4096)
def drawn_pairs(pixels: bytes, size: tuple[int, int]) -> tuple[float, float] | None:
    """The same in a person's drawing, for an image of this `size`. None if it names no pixel.

    With them comes the share of its rows that were begun, as a mask may have been given up.
    """
    drawing = unpack_drawing(pixels)
    if not (begun := is_named(drawing.labels).any(axis=1)).any():
        return None
    scale = np.sqrt(np.prod(size) / np.prod(drawing.size))
    return differing_pairs(drawing.labels[begun]) * float(scale), float(begun.mean())
