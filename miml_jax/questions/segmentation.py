"""Label the whole image."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import (
    ABSENT,
    NO_ANSWER,
    NO_CLASS,
    PRESENT,
    UNKNOWN,
    UNLABELLED,
    Annotations,
    Bags,
)
from miml_jax.numerics.arrays import Array, Integer, Scalar, matmul, normalise
from miml_jax.pixels import AnyBags, PixelBags
from miml_jax.questions.kind import About, Form, Marking, Rules
from miml_jax.questions.observations import Known, Observations, joined, label_rows, tag_rows
from miml_jax.questions.outlook import BagOutlook, Expected, Sight
from miml_jax.questions.truth import Annotator, Masks, said_at
from miml_jax.questions.values import Question

MARKING = Marking(most=256, weight=0.25)
PATIENCE = 60.0  # seconds, of the hand
_CLASSES_AN_IMAGE = 3  # that a mask is expected to show


def candidates(bags: AnyBags, known: Known) -> Bool[Array, "bag"]:
    return jnp.any(known.open_regions(bags), axis=1)


def observe(bags: Bags, known: Known, question: Question, answer: Array) -> Observations:
    """Earlier tags stand, as an object may be too small to win a region.

    The other classes are ruled out once every region has been answered.
    """
    bag, annotations = question.bag, known.annotations
    is_named = ((answer >= 0) | (answer == NO_CLASS)).any(where=bags.mask[bag])
    left = bags.mask[bag] & (answer == UNLABELLED) & (annotations.regions[bag] == UNLABELLED)
    tags = jnp.where(is_named & ~left.any() & (known.named[bag] != PRESENT), ABSENT, UNKNOWN)
    labels = label_rows(bags, annotations, bag, jnp.arange(len(answer)), answer)
    return joined(labels, tag_rows(bags, bag, tags))


def observe_pixels(
    bags: PixelBags, known: Known, question: Question, answer: Array
) -> Observations:
    """The classes share the mask's weight by the roots of their areas.

    No class is ruled out, since a sample may miss a thin one.
    """
    pixels = jnp.arange(len(answer))
    taken = ((answer >= 0) | (answer == NO_CLASS)) & (pixels < MARKING.most)
    shares = normalise(
        taken / jnp.sqrt(jnp.maximum(matmul(1.0 * (answer[:, None] == answer), taken), 1))
    )
    weights = jnp.minimum(shares * MARKING.most * MARKING.weight, 1.0)
    return label_rows(bags, known.annotations, question.bag, pixels, answer, weights)


def outline_seconds(pairs: Scalar | Float[Array, "bag"]) -> Scalar | Float[Array, "bag"]:
    """The time to draw a mask to the pixel, in which this many pairs of adjacent pixels differ."""
    return 5 + pairs / 40


def _pairs_by_row(mask: Int[np.ndarray, "height width"]) -> Int[np.ndarray, "height"]:
    """Adjacent pixels that differ, within each row and with the row above it."""
    return np.sum(mask[:, 1:] != mask[:, :-1], 1) + np.append(0, np.sum(mask[1:] != mask[:-1], 1))


def differing_pairs(mask: Int[np.ndarray, "height width"]) -> int:
    return int(_pairs_by_row(mask).sum())


def row_seconds(mask: Int[np.ndarray, "height width"]) -> Float[np.ndarray, "height"]:
    """The time to draw a mask from the top, by the end of each row."""
    return np.asarray(outline_seconds(np.cumsum(_pairs_by_row(mask))))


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
    usual = min(1, _CLASSES_AN_IMAGE / len(bag.tags))
    shown = jnp.where(bag.tags == UNKNOWN, usual, bag.tags == PRESENT)
    change = jnp.sum(_invert(joint) * bag.effect * root * root[:, None])
    return change + matmul(shown, bag.prospects.discovery)


def guess(bag: Expected, question: Question) -> Int[Array, "instance"]:
    return jnp.where(bag.mask, bag.labels(), NO_ANSWER)


def simulate(annotator: Annotator, annotations: Annotations, question: Question, _: Any) -> Array:
    finished = jnp.asarray(annotator.finished)[question.bag]
    return jnp.where(finished, said_at(annotator.drawn, question.bag), UNLABELLED)


def drawn_in_time(labels: Int[np.ndarray, "height width"], masks: Masks) -> Int[np.ndarray, "_ _"]:
    """The hand gives up, and saves the rows that are done."""
    is_late = masks.is_hand & (row_seconds(labels) > PATIENCE)
    return np.where((labels == UNLABELLED) | is_late[:, None], NO_ANSWER, labels)


def draw(masks: Masks, question: Question, sampled: Any) -> Int[np.ndarray, "height width"]:
    return drawn_in_time(masks.read(question.bag), masks)


RULES = Rules(
    name="segmentation",
    seconds=50.0,
    about=About.BAG,
    form=Form.MASK,
    sight=Sight.INSTANCES,
    candidates=candidates,
    observe=observe,
    gain=gain,
    guess=guess,
    simulate=simulate,
    draw=draw,
    marking=MARKING,
    prompt="Label the whole image with the brush or with polygons.",
)
ON_PIXELS = RULES._replace(observe=observe_pixels)
