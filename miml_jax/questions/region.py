"""Name the class of one region."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Bool, Float

from miml_jax.bags import UNLABELLED, Annotations, Bags
from miml_jax.numerics.arrays import Array
from miml_jax.pixels import AnyBags, PixelBags
from miml_jax.questions.kind import About, Form, Marking, Rules
from miml_jax.questions.observations import Known, Observations, instance_rows, label_rows, only
from miml_jax.questions.outlook import BagOutlook, Expected, Sight, likeliest
from miml_jax.questions.truth import Annotator, said_at
from miml_jax.questions.values import Question

MARKING = Marking(most=24, weight=2.0)


def candidates(bags: AnyBags, known: Known) -> Bool[Array, "bag region"]:
    return known.open_regions(bags)


def observe(bags: Bags, known: Known, question: Question, answer: Array) -> Observations:
    return label_rows(bags, known.annotations, question.bag, question.region[None], answer)


def observe_pixels(
    bags: PixelBags, known: Known, question: Question, answer: Array
) -> Observations:
    """The label is only true of most of the region, so its pixels are a group, and clicks stand."""
    _, bag, region = question
    inside = (bags.members[bag] == region).any(axis=-1) & bags.mask[bag]
    pixels = jnp.flatnonzero(inside, size=MARKING.most, fill_value=-1)
    rows = instance_rows(bags, bag, pixels, answer, MARKING.weight, region)
    return only(rows, (pixels >= 0) & (known.annotations.regions[bag, pixels] == UNLABELLED))


def gain(bag: BagOutlook) -> Float[Array, "region"]:
    return bag.singly().gain() + bag.prospects.novelty * bag.answerable


def guess(bag: Expected, question: Question) -> Array:
    return likeliest(bag.regions[question.region])


def simulate(annotator: Annotator, annotations: Annotations, question: Question, _: Any) -> Array:
    return said_at(annotator.said_regions, question.bag, question.region)


RULES = Rules(
    name="region",
    seconds=10.0,
    about=About.REGION,
    form=Form.LABEL,
    sight=Sight.REGIONS,
    candidates=candidates,
    observe=observe,
    gain=gain,
    guess=guess,
    simulate=simulate,
    marking=MARKING,
    prompt="What is the outlined region? Choose one answer.",
)
ON_PIXELS = RULES._replace(observe=observe_pixels)
