"""Draw a stroke of the right class where the model's mask is wrong. NO_CLASS says it is right."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import NO_ANSWER, NO_CLASS, PRESENT, UNLABELLED, Annotations, Bags
from miml_jax.numerics.arrays import Array
from miml_jax.pixels import Pixels
from miml_jax.questions.marking import Marking
from miml_jax.questions.outlook import PixelOutlook
from miml_jax.questions.tag import with_tag
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import Question, Strokes

SECONDS = 10.0
MARKING = Marking(most=32, weight=0.25)
RIGHT_ENOUGH = 0.01  # the share of wrong pixels under which there is nothing to fix
LONGEST_STROKE = 40  # pixels, of the simulated person's


def candidates(
    bags: Bags, annotations: Annotations, covered: Bool[Array, "bag pixel"]
) -> Bool[Array, "bag"]:
    """There is no mask to fix before some class is known."""
    return ~covered.all(axis=1) & (annotations.tags == PRESENT).any()


def observe(annotations: Annotations, question: Question, answer: Int[Array, "..."]) -> Annotations:
    """`answer` is a sampled pixel and its class, or a single negative code."""
    label = answer[1] if answer.ndim and answer[1] >= 0 else NO_ANSWER
    return with_tag(annotations, question.bag, label)


def sampled_labels(
    pixels: Pixels, question: Question, answer: Int[Array, "..."]
) -> Int[Array, "pixel"]:
    pixel, label = answer if answer.ndim else (-1, UNLABELLED)
    return np.where(np.arange(pixels.regions.shape[1]) == pixel, label, UNLABELLED)


def gain(pool: PixelOutlook) -> Float[Array, "bag"]:
    """The mean gain of a label on a wrong pixel, if enough of them are wrong.

    Of a pixel's expected gain, about the share `max p` comes from the case that it is wrong.
    """
    sure = pool.posteriors.max(axis=-1)
    wrong = jnp.mean((1 - sure) * pool.open, axis=1)
    found = -jnp.expm1(-((wrong / RIGHT_ENOUGH) ** 2))
    return found * jnp.mean(sure * pool.gains, axis=1) / (wrong + RIGHT_ENOUGH)


def stroke_through(
    mask: Int[np.ndarray, "height width"], place: Int[np.ndarray, "2"], angle: float
) -> Int[np.ndarray, "pixel 2"]:
    """`[pixel, 2]`: a straight stroke through `place`, cut off where it would leave its class."""
    reach = (LONGEST_STROKE - 1) // 2
    steps = np.arange(-reach, reach + 1)[:, None] * (np.sin(angle), np.cos(angle))
    line = np.round(place + steps).astype(int)
    within = ((line >= 0) & (line < mask.shape)).all(axis=1)
    within[within] = mask[tuple(line[within].T)] == mask[tuple(place)]
    breaks = np.cumsum(~within)
    return np.unique(line[within & (breaks == breaks[reach])], axis=0)


def simulated(annotator: Annotator, annotations: Annotations, question: Question) -> Strokes | int:
    """The mask is held against the truth at evenly drawn pixels. The stroke's angle is random."""
    masks = annotator.masks
    assert masks is not None and masks.predicted is not None
    mask, places = masks.read(question.bag), masks.places[question.bag]
    truth = mask[tuple(places.T)]
    wrong = np.flatnonzero((truth >= 0) & (truth != masks.predicted(question.bag)))
    if not len(wrong) or len(wrong) < RIGHT_ENOUGH * np.sum(truth >= 0):
        return NO_CLASS
    pixel = masks.random.choice(wrong)
    stroke = stroke_through(mask, places[pixel], masks.random.uniform(0, np.pi))
    labels = np.full(len(stroke), masks.slip(truth[pixel]))
    return Strokes(question.bag, masks.shift(stroke, mask.shape), labels)
