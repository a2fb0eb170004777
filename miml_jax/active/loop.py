"""Ask and tell: the one loop behind the simulation, the page and the batch exchange."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from miml_jax import ridge
from miml_jax.active import pixel_pool
from miml_jax.active.pixel_pool import PixelPool, PixelSettings
from miml_jax.arrays import Array, map_blocks, matmul
from miml_jax.bags import NO_ANSWER, NO_CLASS, UNKNOWN, Annotations, Bags, noisy_or
from miml_jax.pixels import Marked, Pixels, unmarked
from miml_jax.questions import (
    KINDS,
    MODULES,
    PerPixelQuestion,
    PerQuestion,
    Question,
    best,
    open_pixel_questions,
    open_questions,
    with_answer,
    with_marks,
)
from miml_jax.questions.values import Values


class State(NamedTuple):
    """A pool, its answers so far, and what the learner makes of them. It holds no ground truth.

    It is a function of the pool and its answers alone, so a run that is stopped and started again
    asks the same next question.
    """

    bags: Bags
    annotations: Annotations
    settings: ridge.Settings
    space: ridge.Space
    belief: ridge.Belief
    # In a pool of images the instances are pixels. `bags` then has the mean features of regions.
    images: PixelPool | None = None

    def model(self) -> ridge.Model:
        if self.images is None:
            return ridge.as_model(self.space, self.belief, self.settings)
        return pixel_pool.refined_model(
            self.images.space,
            self.belief,
            self.settings,
            self.images.settings,
            self.annotations.tags,
        )

    def of_regions(self) -> "State":
        """Without the marks, whose number would have compiled code compile again."""
        return self._replace(images=None)


# (state, seconds, allowed, key) -> a score for every question. The highest allowed score is asked,
# and a score of zero or less means that the question is not worth its cost. All three are a
# `PerQuestion`, unless the caller has asked for the kinds that only images have.
Strategy = Callable[[State, Any, Any, Array], Any]


def start(
    bags: Bags,
    annotations: Annotations,
    settings: ridge.Settings = ridge.Settings(),  # noqa: B008
) -> State:
    """Embeds the pool and learns from `annotations`, which may be empty."""
    bags = jax.device_put(bags)
    space, settings = ridge.embed(bags, settings.kernel), settings._replace(kernel=None)
    return _learned(bags, annotations, settings, space)


def start_on_pixels(
    bags: Bags,
    pixels: Pixels,
    annotations: Annotations,
    marked: Marked | None = None,
    settings: PixelSettings = PixelSettings(),  # noqa: B008
) -> State:
    """`start` for a pool of images."""
    bags, pixels = jax.device_put((bags, pixels))
    images = pixel_pool.mapped_pool(pixels, settings, marked or unmarked(pixels))
    return _learned_on_pixels(bags, annotations, images)


def revise(state: State, annotations: Annotations, marked: Marked | None = None) -> State:
    """The same pool under other answers: after several at once, or an undo."""
    if (before := state.images) is None:
        return _learned(state.bags, annotations, state.settings, state.space)
    images = pixel_pool.mapped_pool(before.pixels, before.settings, marked or before.marked, before)
    space = state.space if images.space is before.space else None
    return _learned_on_pixels(state.bags, annotations, images, space)


def _learned_on_pixels(
    bags: Bags, known: Annotations, images: PixelPool, space: ridge.Space | None = None
) -> State:
    space = space or ridge.embed_in(bags, images.space.feature_map)
    settings = ridge.Settings(noise=images.settings.noise)
    belief = pixel_pool.infer(images, known.tags, settings)
    return State(bags, jax.device_put(known), settings, space, belief, images)


def _learned(bags: Bags, known: Annotations, settings: ridge.Settings, space: ridge.Space) -> State:
    known = jax.device_put(known)
    belief = ridge.infer(space, known, settings, ridge.capacity_for(bags.mask, known))
    return State(bags, known, settings, space, belief)


def tell(state: State, question: Question, answer: Array) -> State:
    """Takes in an answer. See `questions.with_answer`."""
    known = with_answer(state.annotations, question, answer)
    if (images := state.images) is None:
        return revise(state, known)
    return revise(state, known, with_marks(images.marked, images.pixels, question, answer))


def candidates(state: State, kinds: Collection[str] = KINDS) -> Values:
    """The open questions. Those that only images have appear when `kinds` names one of them."""
    if state.images is None or set(kinds) <= set(KINDS):
        return open_questions(state.bags, state.annotations, kinds)
    return open_pixel_questions(state.bags, state.annotations, state.images.marked.covered, kinds)


def flat_prices(like: Values) -> Any:
    """Each kind's own `SECONDS`, in the shapes of `like`."""
    pairs = zip(like._fields, like, strict=True)
    return type(like)(*(np.full(np.shape(x), MODULES[kind].SECONDS, "f4") for kind, x in pairs))


def ask(
    state: State,
    strategy: Strategy,
    key: Array,
    seconds: Values | None = None,
    kinds: Collection[str] = KINDS,
    allowed: Values | None = None,
) -> Question | None:
    """The best open question of these `kinds` among the `allowed`, or None if none is worth it.

    A kind for which `seconds` or `allowed` has no values is not asked.
    """
    still_open = candidates(state, kinds)
    seconds = flat_prices(still_open) if seconds is None else seconds
    rows = list(map(np.logical_and, still_open, still_open if allowed is None else allowed))
    count = min(len(rows), len(seconds))
    values = PerQuestion if count == len(KINDS) else PerPixelQuestion
    may = values(*rows[:count])
    if not any(mask.any() for mask in may):
        return None
    return best(strategy(state, values(*seconds[:count]), may, key), may)


def beliefs(state: State, regions: Array, tags: Array) -> Array:
    """`[..., region, class + 1]` for embedded `regions` of bags with these `tags`.

    Unlike the model's posteriors, these leave out absent classes and leave room for unseen ones.
    """
    logits = state.settings.sharpness * matmul(regions, state.belief.weights)
    return ridge.among(logits, ridge.possible(state.belief.counts, tags)[..., None, :])


def answerable(state: State, regions: Array) -> Array:
    """The estimated chance that asking about each of the embedded `regions` gives an answer."""
    void = state.belief.void
    return jnp.clip(1 - matmul(regions, void[:-1]) - void[-1], 0.02, 1.0)


@jax.jit
def pool_beliefs(state: State) -> Array:
    """`beliefs` for the whole pool, `[bag, region, class + 1]`, the negative class last."""
    rows = state.space.regions, state.annotations.tags
    return map_blocks(lambda block: beliefs(state, *block), rows, 1024)


@jax.jit
def _guesses(state: State, bag: Array) -> tuple[Array, Array]:
    tags, mask = state.annotations.tags[bag], state.bags.mask[bag]
    posteriors = beliefs(state, state.space.regions[bag], tags)
    likeliest = jnp.argmax(posteriors, axis=-1)
    regions = jnp.where(likeliest == len(tags), NO_CLASS, likeliest)
    answered = state.annotations.regions[bag]
    regions = jnp.where((answered >= 0) | (answered == NO_CLASS), answered, regions)
    presence = jnp.where(tags == UNKNOWN, noisy_or(posteriors[:, :-1], mask), 0.0)
    nothing_more = (presence.max() < 0.5) & (tags > UNKNOWN).any() | (regions == NO_CLASS).all(
        where=mask
    )
    return jnp.where(nothing_more, NO_CLASS, jnp.argmax(presence)), jnp.where(
        mask, regions, NO_ANSWER
    )


@jax.jit
def _pixel_beliefs(state: State, pixels: Array, bag: Array) -> Array:
    return beliefs(state, pixels[bag], state.annotations.tags[bag])


def pixel_beliefs(state: State, bag: int) -> np.ndarray:
    """`beliefs` for the sampled pixels of one image, `[pixel, class + 1]`."""
    assert state.images is not None
    return np.asarray(_pixel_beliefs(state.of_regions(), state.images.space.regions, bag))


@jax.jit
def _over_pixels(state: State, pixels: Array, covered: Array) -> tuple[Array, Array]:
    posteriors = beliefs(state, pixels, state.annotations.tags)
    return posteriors.mean(axis=1), jnp.mean((1 - posteriors.max(axis=-1)) * ~covered, axis=1)


def image_summaries(state: State) -> tuple[Array, Array]:
    """Each image's expected shares of the classes, `[bag, class + 1]`, and of wrong pixels."""
    assert state.images is not None
    rows = state.images.space.regions, state.images.marked.covered
    return jax.device_get(_over_pixels(state.of_regions(), *rows))


def guess(state: State, question: Question) -> Array:
    """The answer that the model expects, in the form that `tell` takes."""
    if question.kind in KINDS:
        tag, regions = map(np.asarray, _guesses(state.of_regions(), question.bag))
        if question.kind == "region":
            return regions[question.region]
        return tag if question.kind == "tag" else regions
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
