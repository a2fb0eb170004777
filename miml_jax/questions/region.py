"""Name the class of one region."""

import jax
import jax.numpy as jnp
import numpy as np

from miml_jax.arrays import Array
from miml_jax.bags import NO_ANSWER, UNLABELLED, Annotations, Bags, unanswered_regions
from miml_jax.pixels import Pixels
from miml_jax.questions.marking import Marking
from miml_jax.questions.outlook import BagOutlook
from miml_jax.questions.tag import with_tag
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import Question

SECONDS = 10.0
MARKING = Marking(most=24, weight=2.0, pooled=True)


def candidates(bags: Bags, known: Annotations, covered: Array = None) -> Array:
    """`[bag, region]`."""
    return unanswered_regions(bags, known)


@jax.jit
def with_region(known: Annotations, bag: Array, region: Array, label: Array) -> Annotations:
    """The region is of class `label`, which is therefore in the bag; or NO_CLASS; or NO_ANSWER."""
    tags = with_tag(known, bag, jnp.where(label < 0, NO_ANSWER, label)).tags
    return Annotations(tags, known.regions.at[bag, region].set(label))


def observe(known: Annotations, question: Question, answer: Array) -> Annotations:
    return with_region(known, question.bag, question.region, answer)


def sampled_labels(pixels: Pixels, question: Question, answer: Array) -> Array:
    return np.where(np.asarray(pixels.regions)[question.bag] == question.region, answer, UNLABELLED)


def gain(bag: BagOutlook) -> Array:
    """`[region]`."""
    return bag.singly().gain()


def simulated(annotator: Annotator, known: Annotations, question: Question) -> Array:
    label = annotator.said_regions[question.bag, question.region]
    return np.where(label == UNLABELLED, NO_ANSWER, label)[()]
