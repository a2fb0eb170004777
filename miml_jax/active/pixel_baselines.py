"""The baselines in a pool of images. Each values pixels, and the kinds compete per second.

A point has its pixel's value, and a region, a tag and a fix the mean of theirs. A segmentation has
the sum of its regions'. An example has its class's mean, and goes first while the class is unseen.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, PRNGKeyArray

from miml_jax.active.beliefs import answerable, beliefs
from miml_jax.active.state import State
from miml_jax.numerics.arrays import Array, einsum, matmul, normalise
from miml_jax.questions import PerPixelQuestion
from miml_jax.questions.values import Either, like

_CANDIDATES = _REFERENCE = 1024  # pixels among which `herding` chooses, and whose coverage it sums
# Their φ, their regions, and whether they need no asking.
_Pixels = tuple[Float[Array, "bag pixel rank"], Int[Array, "bag pixel"], Bool[Array, "bag pixel"]]


def margin_uncertainty(posteriors: Float[Array, "*batch outputs"]) -> Float[Array, "*batch"]:
    """One minus the lead of the likeliest class over the second."""
    first = jnp.argmax(posteriors, axis=-1, keepdims=True) == jnp.arange(posteriors.shape[-1])
    return 1 - posteriors.max(axis=-1) + jnp.where(first, 0.0, posteriors).max(axis=-1)


def coverage_gain(
    similarity: Float[Array, "*batch reference"],
    covered: Float[Array, "reference"],
    weights: Float[Array, "reference"],
) -> Float[Array, "*batch"]:
    """MaxHerding's gain (Bae et al., 2024): how far each `similarity` lifts the coverage."""
    return jnp.sum(weights * jnp.maximum(similarity - covered, 0.0), axis=-1)


def _from_pixels(
    state: State,
    values: Float[Array, "bag pixel"],
    valued: Float[Array, "bag pixel"],
    regions: Int[Array, "bag pixel"],
    posteriors: Float[Array, "bag pixel outputs"],
) -> PerPixelQuestion:
    """`valued` marks the pixels that the means are taken over."""
    values, members = values * valued, jax.nn.one_hot(regions, state.bags.mask.shape[1])
    by_region = einsum("bp,bpr->br", values, members) / (
        einsum("bp,bpr->br", valued, members) + 1e-9
    )
    by_bag = values.sum(axis=1) / (valued.sum(axis=1) + 1e-9)
    by_class = einsum("bp,bpk->k", values, posteriors) / (
        einsum("bp,bpk->k", valued, posteriors) + 1e-9
    )
    by_class = jnp.where(state.belief.counts > 0, by_class, 100 * values.max())[:-1]
    examples = jnp.broadcast_to(by_class, state.annotations.tags.shape)
    return PerPixelQuestion(by_bag, by_region, by_region.sum(axis=1), values, examples, by_bag)


@partial(jax.jit, static_argnames=("balanced", "discount"))
def _margin(
    state: State, rows: _Pixels, key: PRNGKeyArray, balanced: bool, discount: bool
) -> PerPixelQuestion:
    pixels, regions, covered = rows
    posteriors = beliefs(state, pixels, state.annotations.tags)
    keys = jax.random.split(key)
    values = margin_uncertainty(posteriors) + 1e-6 * jax.random.uniform(keys[0], covered.shape)
    if discount:
        values *= jnp.minimum(2 * answerable(state, pixels), 1.0)
    if balanced:
        predicted = jnp.argmax(posteriors, axis=-1)
        present = jnp.zeros(posteriors.shape[-1], bool).at[predicted].max(~covered)
        turn = jnp.argmax(present * (1 + jax.random.uniform(keys[1], present.shape)))
        values *= jnp.where(predicted == turn, 1.0, 1e-3)
    return _from_pixels(state, values, 1.0 * ~covered, regions, posteriors)


@partial(jax.jit, static_argnames="discount")
def _herding(
    state: State,
    rows: _Pixels,
    labelled: Float[Array, "mark rank"],
    key: PRNGKeyArray,
    discount: bool,
) -> PerPixelQuestion:
    pixels, regions, covered = rows
    flat, keys = pixels.reshape(covered.size, -1), jax.random.split(key)
    useful = answerable(state, flat) if discount else jnp.ones(covered.size)
    offered = jax.random.randint(keys[0], (_CANDIDATES,), 0, covered.size)
    reference = jax.random.randint(keys[1], (_REFERENCE,), 0, covered.size)
    nearest = matmul(labelled, flat[reference].T).max(axis=0)
    similarity = matmul(flat[offered], flat[reference].T)
    gains = useful[offered] * coverage_gain(similarity, nearest, normalise(useful[reference]))
    values, valued = (jnp.zeros(covered.size).at[offered].set(x) for x in (gains, 1.0))
    posteriors = beliefs(state, pixels, state.annotations.tags)
    values, valued = values.reshape(covered.shape), valued.reshape(covered.shape) * ~covered
    return _from_pixels(state, values, valued, regions, posteriors)


def _rows(state: State) -> _Pixels:
    assert state.images is not None
    return state.images.space.regions, state.images.pixels.regions, state.images.marked.covered


def _per_second(values: PerPixelQuestion, seconds: Either) -> Either:
    own = like(seconds, jax.device_get(values))
    return jax.tree.map(lambda value, price: (value + 1e-12) / price, own, seconds)


def margin(
    state: State, seconds: Either, key: PRNGKeyArray, discount: bool, balanced: bool = False
) -> Either:
    """The least margin; if `balanced`, among the pixels of one predicted class, drawn at random."""
    return _per_second(_margin(state.of_regions(), _rows(state), key, balanced, discount), seconds)


def herding(state: State, seconds: Either, key: PRNGKeyArray, discount: bool) -> Either:
    """MaxHerding under the learner's kernel, between fresh draws of pixels."""
    assert state.images is not None
    mapped = state.images.mapped
    room = max(256, 1 << (len(mapped) - 1).bit_length())
    labelled = np.pad(mapped, ((0, room - len(mapped)), (0, 0)))
    return _per_second(_herding(state.of_regions(), _rows(state), labelled, key, discount), seconds)
