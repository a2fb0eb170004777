"""Name one more class of the image, or say "nothing more"."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Bool, Float

from miml_jax.bags import ABSENT, NO_CLASS, PRESENT, UNKNOWN, Annotations, noisy_or
from miml_jax.numerics.arrays import Array, matmul, normalise
from miml_jax.pixels import AnyBags
from miml_jax.questions.kind import About, Form, Rules
from miml_jax.questions.observations import Known, Observations, tag_rows
from miml_jax.questions.outlook import BagOutlook, Expected, Sight, impurity
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import Question


def candidates(bags: AnyBags, known: Known) -> Bool[Array, "bag"]:
    """Some class is still unknown, and some region could show it."""
    return (known.annotations.tags == UNKNOWN).any(axis=1) & known.open_regions(bags).any(axis=1)


def observe(bags: AnyBags, known: Known, question: Question, answer: Array) -> Observations:
    """The learner locates a tag itself."""
    tags = known.annotations.tags[question.bag]
    rest = jnp.where((answer == NO_CLASS) & (tags == UNKNOWN), ABSENT, UNKNOWN)
    return tag_rows(bags, question.bag, jnp.where(jnp.arange(len(tags)) == answer, PRESENT, rest))


def gain(bag: BagOutlook) -> Float[Array, ""]:
    """Over the classes that the tag might name: where each would be located, and how noisily."""
    posteriors = bag.posteriors[:, :-1]
    weights = normalise((posteriors.T + 1e-9) * bag.unasked * jnp.sqrt(bag.areas + 1e-9))

    def located(matrix: Float[Array, "instance instance"]) -> Float[Array, "classes"]:
        return jnp.sum(matmul(weights, matrix) * weights, axis=-1)

    power = matmul(weights, jnp.diagonal(bag.gram))
    spread = jnp.maximum(1 - located(bag.gram) / (power + 1e-9), 0.0)
    noise = bag.noise[:-1] * (1 + spread / bag.base_noise)
    shown = noisy_or(posteriors * bag.answerable[:, None], bag.unasked) * (bag.tags == UNKNOWN)
    chance = shown / jnp.maximum(shown.sum() + jnp.prod(1 - shown), 1e-9)
    doubt = (1 - shown) * matmul(weights, impurity(bag.posteriors))
    change = jnp.sum(chance * doubt * located(bag.effect) / (located(bag.variance) + noise) ** 2)
    novelty = jnp.sum(bag.prospects.tag_novelty, where=bag.tags == UNKNOWN)
    return bag.prospects.tag_lift * change + novelty


def guess(bag: Expected, question: Question) -> Array:
    shown = jnp.where(bag.tags == UNKNOWN, noisy_or(bag.regions[:, :-1], bag.region_mask), 0.0)
    shows_no_class = (bag.labels() == NO_CLASS).all(where=bag.mask)
    nothing_more = (shown.max() < 0.5) & (bag.tags == PRESENT).any() | shows_no_class
    return jnp.where(nothing_more, NO_CLASS, jnp.argmax(shown))


def simulate(annotator: Annotator, annotations: Annotations, question: Question, _: Any) -> Array:
    """A class not yet named, or NO_CLASS."""
    rows = annotator.said_tags, annotator.turns, annotator.truth.tags, annotations.tags
    said, turns, true, so_far = (jnp.asarray(table)[question.bag] for table in rows)
    left = (true == PRESENT) & (so_far[jnp.maximum(said, 0)] != PRESENT)
    return jnp.where(left.any(), said[jnp.argmin(jnp.where(left, turns, jnp.inf))], NO_CLASS)


RULES = Rules(
    name="tag",
    seconds=3.0,
    about=About.BAG,
    form=Form.LABEL,
    sight=Sight.REGIONS,
    candidates=candidates,
    observe=observe,
    gain=gain,
    guess=guess,
    simulate=simulate,
    prompt="Choose one object in this image{}.",
    none="nothing more",
)
