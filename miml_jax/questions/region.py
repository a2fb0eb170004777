"""Name the class of one region."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import NO_ANSWER, UNLABELLED, Annotations, Bags, unanswered_regions
from miml_jax.numerics.arrays import Array, Integer
from miml_jax.numerics.tracing import namespace
from miml_jax.pixels import Pixels
from miml_jax.questions.marking import Marking
from miml_jax.questions.outlook import BagOutlook
from miml_jax.questions.tag import with_tag
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import Question

SECONDS = 10.0
MARKING = Marking(most=24, weight=2.0, pooled=True)


def candidates(
    bags: Bags, annotations: Annotations, covered: Bool[Array, "bag pixel"] | None = None
) -> Bool[Array, "bag region"]:
    return unanswered_regions(bags, annotations)


def latest(earlier: Int[Array, "*shape"], later: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
    """The label that stands. "Can't tell" replaces no name, and UNLABELLED replaces nothing."""
    says_nothing = (later == UNLABELLED) | (later == NO_ANSWER) & (earlier != UNLABELLED)
    return jnp.where(says_nothing, earlier, later)


@jax.jit
def with_region(
    annotations: Annotations, bag: Integer, region: Integer, label: Integer
) -> Annotations:
    """The region is of class `label`, which is therefore in the bag; or NO_CLASS; or NO_ANSWER."""
    tags = with_tag(annotations, bag, jnp.where(label < 0, NO_ANSWER, label)).tags
    regions = jnp.asarray(annotations.regions)
    return Annotations(
        tags, regions.at[bag, region].set(latest(regions[bag, region], jnp.asarray(label)))
    )


def observe(annotations: Annotations, question: Question, answer: Integer) -> Annotations:
    return with_region(annotations, question.bag, question.region, answer)


def sampled_labels(pixels: Pixels, question: Question, answer: Integer) -> Int[Array, "pixel"]:
    return np.where(np.asarray(pixels.regions)[question.bag] == question.region, answer, UNLABELLED)


def gain(bag: BagOutlook) -> Float[Array, "region"]:
    return bag.singly().gain()


def simulated(annotator: Annotator, annotations: Annotations, question: Question) -> Integer:
    xp = namespace(annotator.said_regions, question)
    label = xp.asarray(annotator.said_regions)[question.bag, question.region]
    return xp.where(label == UNLABELLED, NO_ANSWER, label)[()]
