"""Name one more class of the image, or say "nothing more"."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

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
from miml_jax.numerics.arrays import Array, Integer, matmul, normalise
from miml_jax.numerics.tracing import namespace
from miml_jax.pixels import Pixels
from miml_jax.questions.marking import Marking
from miml_jax.questions.outlook import BagOutlook, impurity
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import Question

SECONDS = 3.0
MARKING = Marking(most=0, weight=0.0)  # the learner locates a tag itself


def candidates(
    bags: Bags, annotations: Annotations, covered: Bool[Array, "bag pixel"] | None = None
) -> Bool[Array, "bag"]:
    """Some class is still unknown, and some region could show it."""
    unknown = (annotations.tags == UNKNOWN).any(axis=1)
    return unknown & unanswered_regions(bags, annotations).any(axis=1)


@jax.jit
def with_tag(annotations: Annotations, bag: Integer, label: Integer) -> Annotations:
    """`label` is in the bag. NO_CLASS means "nothing more", and NO_ANSWER changes nothing."""
    tags = annotations.tags[bag]
    tags = jnp.where(jnp.arange(len(tags)) == label, PRESENT, tags)
    tags = jnp.where((label == NO_CLASS) & (tags == UNKNOWN), ABSENT, tags)
    return annotations._replace(tags=jnp.asarray(annotations.tags).at[bag].set(tags))


def observe(annotations: Annotations, question: Question, answer: Integer) -> Annotations:
    return with_tag(annotations, question.bag, answer)


def sampled_labels(pixels: Pixels, question: Question, answer: Integer) -> Int[Array, "pixel"]:
    return np.full(pixels.regions.shape[1], UNLABELLED)


def gain(bag: BagOutlook) -> Float[Array, ""]:
    """Over the classes that the tag might name: where each would be located, and how noisily."""
    posteriors = bag.posteriors[:, :-1]
    weights = normalise((posteriors.T + 1e-9) * bag.unasked * jnp.sqrt(bag.areas + 1e-9))

    def located(matrix: Float[Array, "instance instance"]) -> Float[Array, "classes"]:
        return jnp.sum(matmul(weights, matrix) * weights, axis=-1)

    power = matmul(weights, jnp.diagonal(bag.gram))
    spread = jnp.maximum(1 - located(bag.gram) / (power + 1e-9), 0.0)
    noise = bag.noise[:-1] * (1 + spread / bag.base_noise)
    shown = noisy_or(posteriors * bag.answerable[:, None], bag.unasked) * (bag.tags == UNKNOWN)
    chance = shown / jnp.maximum(shown.sum() + jnp.prod(1 - shown), 1e-9)
    doubt = (1 - shown) * matmul(weights, impurity(bag.posteriors))
    return jnp.sum(chance * doubt * located(bag.effect) / (located(bag.variance) + noise) ** 2)


def next_tags(
    annotator: Annotator, annotations: Annotations, bags: Integer | Int[Array, "bag"]
) -> Int[Array, "..."]:
    """What each of `bags` would be tagged next: a class not yet named, or NO_CLASS."""
    xp = namespace(annotator[:-1], annotations, bags)
    rows = annotator.said_tags, annotator.turns, annotator.truth.tags, annotations.tags
    said, turns, true, so_far = (xp.asarray(table)[bags] for table in rows)
    named = xp.take_along_axis(so_far, xp.maximum(said, 0), axis=-1) == PRESENT
    left = (true == PRESENT) & ~named
    turn = xp.argmin(xp.where(left, turns, np.inf), axis=-1, keepdims=True)
    return xp.where(left.any(axis=-1), xp.take_along_axis(said, turn, axis=-1)[..., 0], NO_CLASS)


def simulated(annotator: Annotator, annotations: Annotations, question: Question) -> Integer:
    return next_tags(annotator, annotations, question.bag)
