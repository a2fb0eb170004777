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
from miml_jax.pixels import Pixels
from miml_jax.questions.marking import Marking
from miml_jax.questions.outlook import BagOutlook
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import Question

SECONDS = 50.0
MARKING = Marking(most=256, weight=0.25)


def candidates(bags: Bags, known: Annotations, covered: Array = None) -> Array:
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


def sampled_labels(pixels: Pixels, question: Question, answer: Array) -> Array:
    """Each pixel takes the label of its region."""
    labels = answer[np.asarray(pixels.regions)[question.bag]]
    return np.where(labels == NO_ANSWER, UNLABELLED, labels)


def outline_seconds(pairs: Array) -> Array:
    """The time to draw a mask to the pixel, in which this many pairs of adjacent pixels differ."""
    return 5 + pairs / 40


def differing_pairs(mask: np.ndarray) -> int:
    return int(np.sum(mask[1:] != mask[:-1]) + np.sum(mask[:, 1:] != mask[:, :-1]))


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
    singly = bag.singly()
    total, answers = singly.total_variance(), bag.unasked * jnp.sqrt(bag.answerable + 1e-9)
    between = bag.variance * answers * answers[:, None]
    joint = jnp.where(jnp.eye(len(total), dtype=bool), total, between)
    root = jnp.sqrt(singly.surprise() / total + 1e-20)
    return jnp.sum(_invert(joint) * bag.effect * root * root[:, None])


def simulated(annotator: Annotator, known: Annotations, question: Question) -> Array:
    """A label for each region; in a pool of images, for each pixel."""
    labels = annotator.said_regions[question.bag]
    if annotator.masks is not None:
        labels = annotator.masks.read(question.bag)
    return np.where(labels == UNLABELLED, NO_ANSWER, labels)
