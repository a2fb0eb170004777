"""Name the class of one marked pixel."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import ABSENT, NO_ANSWER, UNLABELLED, Annotations, Bags
from miml_jax.numerics.arrays import Array, Integer, Scalar
from miml_jax.pixels import Pixels
from miml_jax.questions.marking import Marking
from miml_jax.questions.outlook import Outlook
from miml_jax.questions.tag import with_tag
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import Question

SECONDS = 3.0
MARKING = Marking(most=1, weight=1.0)


def candidates(
    bags: Bags, annotations: Annotations, covered: Bool[Array, "bag pixel"]
) -> Bool[Array, "bag pixel"]:
    return ~covered & ~(annotations.tags == ABSENT).all(axis=1, keepdims=True)


def observe(annotations: Annotations, question: Question, answer: Integer) -> Annotations:
    return with_tag(annotations, question.bag, np.where(answer < 0, NO_ANSWER, answer))


def sampled_labels(pixels: Pixels, question: Question, answer: Integer) -> Int[Array, "pixel"]:
    return np.where(np.arange(pixels.regions.shape[1]) == question.region, answer, UNLABELLED)


def gain(pixels: Outlook, novelty: Scalar) -> Float[Array, "pixel"]:
    """That of any label, and the `novelty` that is due for maybe meeting a new class.

    A new class is likelier where the model knows little.
    """
    strange = jnp.sqrt(pixels.variance / pixels.variance.max())
    return pixels.gain() + novelty * strange * pixels.answerable**2 * pixels.unasked


def simulated(annotator: Annotator, annotations: Annotations, question: Question) -> int:
    masks = annotator.masks
    assert masks is not None
    mask = masks.read(question.bag)
    row, column = masks.shift(masks.places[question.bag, question.region], mask.shape)
    return masks.slip(int(mask[row, column]))
