"""Name the class of one marked pixel."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Bool, Float

from miml_jax.bags import ABSENT, UNLABELLED, Annotations
from miml_jax.numerics.arrays import Array
from miml_jax.pixels import AnyBags
from miml_jax.questions.kind import About, Form, Marking, Rules
from miml_jax.questions.observations import Known, Observations, label_rows
from miml_jax.questions.outlook import Expected, PoolOutlook, Sight, behind, likeliest
from miml_jax.questions.truth import Annotator, Masks, said_at
from miml_jax.questions.values import Question


def candidates(bags: AnyBags, known: Known) -> Bool[Array, "bag pixel"]:
    tags, labels = known.annotations
    return bags.mask & (labels == UNLABELLED) & ~(tags == ABSENT).all(axis=1, keepdims=True)


def observe(bags: AnyBags, known: Known, question: Question, answer: Array) -> Observations:
    return label_rows(bags, known.annotations, question.bag, question.region[None], answer)


def gain(pool: PoolOutlook) -> Float[Array, "bag pixel"]:
    """That of any label, and what is due for maybe meeting a new class.

    A new class is likelier where the model knows little.
    """
    pixels = pool.exactly
    strange = jnp.sqrt(pixels.variance / pixels.variance.max() + 1e-12)
    novelty = pool.prospects.novelty * strange * pixels.answerable**2 * pixels.unasked
    return behind(pool.gains).at[pool.drawn].max(pixels.gain() + novelty)


def guess(bag: Expected, question: Question) -> Array:
    return likeliest(bag.instances[question.region])


def simulate(annotator: Annotator, annotations: Annotations, question: Question, _: Any) -> Array:
    return said_at(annotator.said, question.bag, question.region)


def draw(masks: Masks, question: Question, sampled: int) -> int:
    """A misplaced look may fall on another class."""
    if masks.is_hand or not masks.misplaced:
        return int(sampled)
    mask = masks.read(question.bag)
    return masks.slip(mask[*masks.shift(masks.places[question.bag, question.region], mask.shape)])


RULES = Rules(
    name="point",
    seconds=3.0,
    about=About.INSTANCE,
    form=Form.LABEL,
    sight=Sight.POOL,
    candidates=candidates,
    observe=observe,
    gain=gain,
    guess=guess,
    simulate=simulate,
    draw=draw,
    marking=Marking(most=1, weight=1.0),
    prompt="What is at the centre of the cross? Choose one answer.",
)
