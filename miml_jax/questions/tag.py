"""Name one more class of the image, or say "nothing more"."""

import jax
import jax.numpy as jnp
import numpy as np

from miml_jax.arrays import Array, matmul, normalise
from miml_jax.bags import (
    ABSENT,
    NO_CLASS,
    PRESENT,
    UNKNOWN,
    UNLABELLED,
    Annotations,
    Bags,
    noisy_or,
    unanswered_regions,
)
from miml_jax.pixels import Pixels
from miml_jax.questions.marking import Marking
from miml_jax.questions.outlook import BagOutlook, impurity
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import Question

SECONDS = 3.0
MARKING = Marking(most=0, weight=0.0)  # the learner locates a tag itself


def candidates(bags: Bags, known: Annotations, covered: Array = None) -> Array:
    """`[bag]`: some class is still unknown, and some region could show it."""
    unknown = (np.asarray(known.tags) == UNKNOWN).any(axis=1)
    return unknown & unanswered_regions(bags, known).any(axis=1)


@jax.jit
def with_tag(known: Annotations, bag: Array, label: Array) -> Annotations:
    """`label` is in the bag. NO_CLASS means "nothing more", and NO_ANSWER changes nothing."""
    tags = known.tags[bag]
    tags = jnp.where(jnp.arange(len(tags)) == label, PRESENT, tags)
    tags = jnp.where((label == NO_CLASS) & (tags == UNKNOWN), ABSENT, tags)
    return known._replace(tags=known.tags.at[bag].set(tags))


def observe(known: Annotations, question: Question, answer: Array) -> Annotations:
    return with_tag(known, question.bag, answer)


def sampled_labels(pixels: Pixels, question: Question, answer: Array) -> Array:
    return np.full(pixels.regions.shape[1], UNLABELLED)


def gain(bag: BagOutlook) -> Array:
    """Over the classes that the tag might name: where each would be located, and how noisily."""
    posteriors = bag.posteriors[:, :-1]
    weights = normalise((posteriors.T + 1e-9) * bag.unasked * jnp.sqrt(bag.areas + 1e-9))

    def located(matrix: Array) -> Array:
        return jnp.sum(matmul(weights, matrix) * weights, axis=-1)

    power = matmul(weights, jnp.diagonal(bag.gram))
    spread = jnp.maximum(1 - located(bag.gram) / (power + 1e-9), 0.0)
    noise = bag.noise[:-1] * (1 + spread / bag.base_noise)
    shown = noisy_or(posteriors * bag.answerable[:, None], bag.unasked) * (bag.tags == UNKNOWN)
    chance = shown / jnp.maximum(shown.sum() + jnp.prod(1 - shown), 1e-9)
    doubt = (1 - shown) * matmul(weights, impurity(bag.posteriors))
    return jnp.sum(chance * doubt * located(bag.effect) / (located(bag.variance) + noise) ** 2)


def next_tags(annotator: Annotator, known: Annotations, bags: Array) -> Array:
    """What each of `bags` would be tagged next: a class not yet named, or NO_CLASS."""
    said = annotator.said_tags[bags]
    named = (
        np.take_along_axis(np.asarray(known.tags)[bags], np.maximum(said, 0), axis=-1) == PRESENT
    )
    left = (annotator.truth.tags[bags] == PRESENT) & ~named
    turn = np.argmin(np.where(left, annotator.turns[bags], np.inf), axis=-1, keepdims=True)
    return np.where(left.any(axis=-1), np.take_along_axis(said, turn, axis=-1)[..., 0], NO_CLASS)


def simulated(annotator: Annotator, known: Annotations, question: Question) -> Array:
    return next_tags(annotator, known, question.bag)
