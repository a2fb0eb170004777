"""What a state's learner expects of the pool, and of the next answer."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax import ridge
from miml_jax.active.state import State
from miml_jax.bags import NO_ANSWER, NO_CLASS, UNKNOWN, noisy_or
from miml_jax.numerics.arrays import Array, Integer, Scalar, map_blocks, matmul
from miml_jax.numerics.tracing import is_traced, namespace
from miml_jax.questions import KINDS, Question


def beliefs(
    state: State,
    embedded: Float[Array, "*batch instance rank"],
    tags: Int[Array, "*batch classes"],
    scale: Scalar = 1.0,
) -> Float[Array, "*batch instance outputs"]:
    """`ridge`'s probabilities for instances of bags with these `tags`, with logits times `scale`.

    Unlike the model's posteriors, these leave out absent classes and leave room for unseen ones.
    """
    logits = scale * state.settings.sharpness * matmul(embedded, state.weights)
    return ridge.among(logits, ridge.possible(state.belief.counts, tags)[..., None, :])


def _region_beliefs(
    state: State, bags: Any, scale: Scalar = 1.0
) -> Float[Array, "*batch region outputs"]:
    """`beliefs` for the regions of some `bags`, by whichever learner the state has."""
    tags = state.annotations.tags[bags]
    if state.learner is None:
        return beliefs(state, state.embedding[bags], tags, scale)
    classes = state.fitted.posteriors(state.bags.features[bags])
    none = jnp.maximum(1 - classes.sum(axis=-1, keepdims=True), 0.0)
    logits = scale * jnp.log(jnp.concatenate([classes, none], axis=-1) + 1e-6)
    return ridge.among(logits, ridge.possible(state.belief.counts, tags)[..., None, :])


@jax.jit
def pool_beliefs(state: State, scale: Scalar = 1.0) -> Float[Array, "bag region outputs"]:
    """Each region's probabilities, given the tags of its bag. The last is "none of the classes".

    A `scale` under 1 softens them.
    """
    if len(state.bags.mask) <= 1024:
        return _region_beliefs(state, slice(None), scale)
    bags = jnp.arange(len(state.bags.mask))
    return map_blocks(lambda block: _region_beliefs(state, block, scale), bags, 1024)


def answerable(state: State, embedded: Float[Array, "*batch rank"]) -> Float[Array, "*batch"]:
    """The estimated chance that asking about each instance gives an answer."""
    void = state.belief.void
    return jnp.clip(1 - matmul(embedded, void[:-1]) - void[-1], 0.02, 1.0)


@jax.jit
def _guesses(state: State, bag: Integer) -> tuple[Integer, Int[Array, "region"]]:
    """The next tag of a bag, and the labels of its regions."""
    tags, mask = state.annotations.tags[bag], state.bags.mask[bag]
    posteriors = _region_beliefs(state, bag)
    likeliest = jnp.argmax(posteriors, axis=-1)
    regions = jnp.where(likeliest == len(tags), NO_CLASS, likeliest)
    answered = state.annotations.regions[bag]
    regions = jnp.where((answered >= 0) | (answered == NO_CLASS), answered, regions)
    presence = jnp.where(tags == UNKNOWN, noisy_or(posteriors[:, :-1], mask), 0.0)
    shows_no_class = (regions == NO_CLASS).all(where=mask)
    nothing_more = (presence.max() < 0.5) & (tags > UNKNOWN).any() | shows_no_class
    tag = jnp.where(nothing_more, NO_CLASS, jnp.argmax(presence))
    return tag, jnp.where(mask, regions, NO_ANSWER)


@jax.jit
def _pixel_beliefs(
    state: State, pixels: Float[Array, "bag pixel rank"], bag: Integer
) -> Float[Array, "pixel outputs"]:
    return beliefs(state, pixels[bag], state.annotations.tags[bag])


def pixel_beliefs(state: State, bag: int) -> Float[np.ndarray, "pixel outputs"]:
    """`beliefs` for the sampled pixels of one image."""
    assert state.images is not None
    return np.asarray(_pixel_beliefs(state.of_regions(), state.images.space.regions, bag))


@jax.jit
def _over_pixels(
    state: State, pixels: Float[Array, "bag pixel rank"], covered: Bool[Array, "bag pixel"]
) -> tuple[Float[Array, "bag outputs"], Float[Array, "bag"]]:
    posteriors = beliefs(state, pixels, state.annotations.tags)
    return posteriors.mean(axis=1), jnp.mean((1 - posteriors.max(axis=-1)) * ~covered, axis=1)


def image_summaries(
    state: State,
) -> tuple[Float[np.ndarray, "bag outputs"], Float[np.ndarray, "bag"]]:
    """Each image's expected shares of the classes, and of wrong pixels."""
    assert state.images is not None
    rows = state.images.space.regions, state.images.marked.covered
    return jax.device_get(_over_pixels(state.of_regions(), *rows))


def _pixel_guess(state: State, question: Question) -> Any:
    assert state.images is not None
    posteriors = pixel_beliefs(state, question.bag)
    likeliest = posteriors.argmax(axis=1)
    labels = np.where(likeliest == posteriors.shape[1] - 1, NO_CLASS, likeliest)
    if question.kind == "point":
        return labels[question.region]
    closed = 2 * state.images.marked.covered[question.bag]
    if question.kind == "example":
        return np.argmax(posteriors[:, question.region] - closed)
    doubtful = np.argmin(posteriors.max(axis=1) + closed)
    return np.array([doubtful, labels[doubtful]])


def expected_answer(state: State, question: Question) -> Any:
    """For a question that has been checked. A kind of one's own is taken for the like built-in."""
    if state.images is not None and question.kind not in KINDS:
        return _pixel_guess(state, question)
    guesses = _guesses(state.of_regions(), question.bag)
    tag, regions = map(namespace(guesses, question).asarray, guesses)

    def of_kind(name: str) -> Any:
        if name == "region":
            return regions[question.region]
        return regions if state.kinds_by_name()[name].labels_every_region else tag

    if not is_traced(question.kind):
        return of_kind(question.kind)
    return jnp.stack([jnp.broadcast_to(of_kind(k), regions.shape) for k in state.kinds])[
        question.kind
    ]
