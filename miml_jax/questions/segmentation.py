"""Label the whole image."""

import jax
import jax.numpy as jnp
import numpy as np

from miml_jax.arrays import Array
from miml_jax.bags import (
    ABSENT,
    NO_ANSWER,
    PRESENT,
    UNLABELLED,
    Annotations,
    Bags,
    unanswered_regions,
)
from miml_jax.questions.outlook import BagOutlook
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import Question

SECONDS = 50.0


def candidates(bags: Bags, known: Annotations) -> Array:
    """`[bag]`."""
    return unanswered_regions(bags, known).any(axis=1)


@jax.jit
def with_segmentation(known: Annotations, bag: Array, labels: Array) -> Annotations:
    """Every region is answered. Earlier tags stand: an object may be too small to win a region."""
    labels = jnp.where(labels == UNLABELLED, NO_ANSWER, labels)
    shown = (labels[:, None] == jnp.arange(known.tags.shape[1])).any(axis=0)
    rest = jnp.where((labels != NO_ANSWER).any(), ABSENT, known.tags[bag])
    tags = jnp.where(shown | (known.tags[bag] == PRESENT), PRESENT, rest).astype(known.tags.dtype)
    return Annotations(known.tags.at[bag].set(tags), known.regions.at[bag].set(labels))


def observe(known: Annotations, question: Question, answer: Array) -> Annotations:
    return with_segmentation(known, question.bag, answer)


def _invert(matrix: Array) -> Array:
    """Of a small positive definite matrix, by sweeps, which batch far better than LAPACK calls."""
    slots = jnp.arange(len(matrix))

    def sweep(table: Array, k: Array) -> tuple[Array, None]:
        row, pivot = table[k], table[k, k]
        edge = jnp.where(slots == k, -1.0, row) / pivot
        inner = jnp.where(slots[:, None] == k, edge, table - row * row[:, None] / pivot)
        return jnp.where(slots == k, edge[:, None], inner), None

    return -jax.lax.scan(sweep, matrix, slots)[0]


def gain(bag: BagOutlook) -> Array:
    """The block form of a region's gain, in which instances that say the same count once."""
    total, answers = bag.total_variance(), bag.unasked * jnp.sqrt(bag.answerable + 1e-9)
    between = bag.variance * answers * answers[:, None]
    joint = jnp.where(jnp.eye(len(total), dtype=bool), total, between)
    root = jnp.sqrt(bag.surprise() / total + 1e-20)
    return jnp.sum(_invert(joint) * bag.effect * root * root[:, None])


def simulated(annotator: Annotator, known: Annotations, question: Question) -> Array:
    labels = annotator.said_regions[question.bag]
    return np.where(labels == UNLABELLED, NO_ANSWER, labels)
