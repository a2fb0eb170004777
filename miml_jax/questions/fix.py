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
from miml_jax.questions.kind import About, Form, Marking, Rules
from miml_jax.questions.observations import Known, Observations, label_rows, only
from miml_jax.questions.outlook import Expected, PoolOutlook, Sight, likeliest
from miml_jax.questions.truth import Annotator, Masks
from miml_jax.questions.values import Question, Strokes

RIGHT_ENOUGH = 0.01  # the share of wrong pixels under which there is nothing to fix
LONGEST_STROKE = 40  # pixels, of the simulated person's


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


def draw(masks: Masks, question: Question, sampled: Any) -> Strokes | int:
    """The mask is held against the truth at evenly drawn pixels. The stroke's angle is random."""
    mask, places = masks.read(question.bag), masks.places[question.bag]
    truth = mask[tuple(places.T)]
    wrong = np.flatnonzero((truth >= 0) & (truth != masks.predicted(question.bag)))
    if not len(wrong) or len(wrong) < RIGHT_ENOUGH * np.sum(truth >= 0):
        return NO_CLASS
    pixel = masks.random.choice(wrong)
    stroke = stroke_through(mask, places[pixel], masks.random.uniform(0, np.pi))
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
    marking=Marking(most=32, weight=0.25),
    prompt="Brush the right class where the tint is wrong, or choose {none}.",
    none="under 1% wrong",
)
