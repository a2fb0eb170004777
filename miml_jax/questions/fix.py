"""Draw a stroke of the right class where the model's mask is wrong. NO_CLASS says it is right.

Among sampled pixels, a stroke is a single one, and the answer is that pixel and its class.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import NO_CLASS, PRESENT, UNLABELLED, Annotations
from miml_jax.numerics.arrays import Array
from miml_jax.pixels import AnyBags
from miml_jax.questions import strokes
from miml_jax.questions.kind import About, Form, Marking, Rules
from miml_jax.questions.observations import Known, Observations, label_rows, only
from miml_jax.questions.outlook import Expected, PoolOutlook, Sight, likeliest
from miml_jax.questions.truth import Annotator, Masks
from miml_jax.questions.values import Question, Strokes

RIGHT_ENOUGH = 0.01  # the share of wrong pixels under which there is nothing to fix


def candidates(bags: AnyBags, known: Known) -> Bool[Array, "bag"]:
    """There is no mask to fix before some class is known."""
    tags, labels = known.annotations
    return (bags.mask & (labels == UNLABELLED)).any(axis=1) & (tags == PRESENT).any()


def observe(bags: AnyBags, known: Known, question: Question, answer: Array) -> Observations:
    rows = label_rows(bags, known.annotations, question.bag, answer[:1], answer[1])
    return only(rows, answer[0] >= 0)


def gain(pool: PoolOutlook) -> Float[Array, "bag"]:
    """The mean gain of a label on a wrong pixel, if enough of them are wrong.

    Of a pixel's expected gain, about the share `max p` comes from the case that it is wrong.
    """
    sure = pool.posteriors.max(axis=-1)
    wrong = jnp.mean((1 - sure) * pool.open, axis=1)
    found = -jnp.expm1(-((wrong / RIGHT_ENOUGH) ** 2))
    change = jnp.mean(sure * pool.gains, axis=1) / (wrong + RIGHT_ENOUGH)
    return found * change + pool.prospects.novelty


def guess(bag: Expected, question: Question) -> Int[Array, "2"]:
    doubtful = jnp.argmin(bag.instances.max(axis=1) - bag.unasked())
    return jnp.stack([doubtful, likeliest(bag.instances[doubtful])])


def simulate(
    annotator: Annotator, annotations: Annotations, question: Question, shown: Int[Array, "pixel"]
) -> Array:
    rows = annotator.truth.regions, annotator.picks, annotator.said
    truth, picks, said = (jnp.asarray(table)[question.bag] for table in rows)
    wrong = (truth >= 0) & (truth != shown)
    pixel = jnp.argmin(jnp.where(wrong, picks, jnp.inf))
    is_right = ~wrong.any() | (wrong.sum() < RIGHT_ENOUGH * jnp.sum(truth >= 0))
    return jnp.where(is_right, NO_CLASS, jnp.stack([pixel, said[pixel]]))


def _trace(masks: Masks, bag: int) -> Strokes | int:
    """Along what the model has missed most, of an evenly drawn class."""
    mask = masks.read(bag)
    wrong = (mask >= 0) & (mask != masks.painted(bag))
    if not wrong.any():
        return NO_CLASS
    label = masks.random.choice(np.unique(mask[wrong]))
    stroke = strokes.brushed(strokes.traced(wrong & (mask == label)), mask.shape)
    return Strokes(bag, stroke, np.full(len(stroke), masks.slip(label)))


def draw(masks: Masks, question: Question, sampled: Any) -> Strokes | int:
    """The mask is held against the truth at evenly drawn pixels. The stroke's angle is random."""
    if masks.is_hand and (masks.is_unasked or masks.random.random() < 0.5):
        return _trace(masks, question.bag)
    mask, places = masks.read(question.bag), masks.places[question.bag]
    truth = mask[tuple(places.T)]
    wrong = np.flatnonzero((truth >= 0) & (truth != masks.predicted(question.bag)))
    if not len(wrong) or len(wrong) < RIGHT_ENOUGH * np.sum(truth >= 0):
        return NO_CLASS
    pixel = masks.random.choice(wrong)
    stroke = strokes.straight(mask, places[pixel], masks.random.uniform(0, np.pi))
    stroke = strokes.brushed(stroke, mask.shape) if masks.is_hand else stroke
    labels = np.full(len(stroke), masks.slip(truth[pixel]))
    return Strokes(question.bag, masks.shift(stroke, mask.shape), labels)


RULES = Rules(
    name="fix",
    seconds=10.0,
    about=About.BAG,
    form=Form.STROKE,
    sight=Sight.POOL,
    candidates=candidates,
    observe=observe,
    gain=gain,
    guess=guess,
    simulate=simulate,
    draw=draw,
    marking=Marking(most=12, weight=2.0),
    prompt="Brush the right class where the tint is wrong, or choose {none}.",
    none="under 1% wrong",
)
