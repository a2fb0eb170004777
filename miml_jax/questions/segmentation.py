"""Label the whole image."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import (
    ABSENT,
    NO_ANSWER,
    NO_CLASS,
    PRESENT,
    UNLABELLED,
    Annotations,
    Bags,
    unanswered_regions,
)
from miml_jax.numerics.arrays import Array, Integer, Scalar
from miml_jax.numerics.tracing import namespace
from miml_jax.pixels import Pixels
from miml_jax.questions.marking import Marking
from miml_jax.questions.outlook import BagOutlook
from miml_jax.questions.region import latest
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import Question

SECONDS = 50.0
MARKING = Marking(most=256, weight=0.25)


def candidates(
    bags: Bags, annotations: Annotations, covered: Bool[Array, "bag pixel"] | None = None
) -> Bool[Array, "bag"]:
    return unanswered_regions(bags, annotations).sum(axis=1) > 0


@jax.jit
def with_segmentation(
    annotations: Annotations, bag: Integer, labels: Int[Array, "region"]
) -> Annotations:
    """Earlier tags stand, as an object may be too small to win a region.

    The other classes are ruled out once no region is UNLABELLED, so the padding must be NO_ANSWER.
    """
    tags, regions = map(jnp.asarray, annotations)
    stand = latest(regions[bag], labels)
    shown = (stand[:, None] == jnp.arange(tags.shape[1])).any(axis=0)
    is_whole = ((labels >= 0) | (labels == NO_CLASS)).any() & (stand != UNLABELLED).all()
    row = jnp.where(shown | (tags[bag] == PRESENT), PRESENT, jnp.where(is_whole, ABSENT, tags[bag]))
    return Annotations(tags.at[bag].set(row.astype(tags.dtype)), regions.at[bag].set(stand))


def observe(
    annotations: Annotations, question: Question, answer: Int[Array, "region"]
) -> Annotations:
    return with_segmentation(annotations, question.bag, answer)


def sampled_labels(
    pixels: Pixels, question: Question, answer: Int[Array, "region"]
) -> Int[Array, "pixel"]:
    """Each pixel takes the label of its region."""
    labels = answer[np.asarray(pixels.regions)[question.bag]]
    return np.where(labels == NO_ANSWER, UNLABELLED, labels)


def outline_seconds(pairs: Scalar | Float[Array, "bag"]) -> Scalar | Float[Array, "bag"]:
    """The time to draw a mask to the pixel, in which this many pairs of adjacent pixels differ."""
    return 5 + pairs / 40


def differing_pairs(mask: Int[np.ndarray, "height width"]) -> int:
    return int(np.sum(mask[1:] != mask[:-1]) + np.sum(mask[:, 1:] != mask[:, :-1]))


def _invert(matrix: Float[Array, "instance instance"]) -> Float[Array, "instance instance"]:
    """Of a small positive definite matrix, by sweeps, which batch far better than LAPACK calls."""
    slots = jnp.arange(len(matrix))

    def sweep(
        table: Float[Array, "instance instance"], k: Integer
    ) -> tuple[Float[Array, "instance instance"], None]:
        row, pivot = table[k], table[k, k]
        edge = jnp.where(slots == k, -1.0, row) / pivot
        inner = jnp.where(slots[:, None] == k, edge, table - row * row[:, None] / pivot)
        return jnp.where(slots == k, edge[:, None], inner), None

    return -jax.lax.scan(sweep, matrix, slots)[0]


def gain(bag: BagOutlook) -> Float[Array, ""]:
    """The block form of a region's gain, in which instances that say the same count once."""
    singly = bag.singly()
    total, answers = singly.total_variance(), bag.unasked * jnp.sqrt(bag.answerable + 1e-9)
    between = bag.variance * answers * answers[:, None]
    joint = jnp.where(jnp.eye(len(total), dtype=bool), total, between)
    root = jnp.sqrt(singly.surprise() / total + 1e-20)
    return jnp.sum(_invert(joint) * bag.effect * root * root[:, None])


def simulated(
    annotator: Annotator, annotations: Annotations, question: Question
) -> Int[Array, "..."]:
    """A label for each region; in a pool of images, for each pixel."""
    xp = namespace(annotator.said_regions, question)
    labels = xp.asarray(annotator.said_regions)[question.bag]
    if annotator.masks is not None:
        labels = annotator.masks.read(question.bag)
    return xp.where(labels == UNLABELLED, NO_ANSWER, labels)
