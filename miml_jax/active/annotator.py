"""A simulated annotator, who answers from the ground truth, and the free start of a run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Int, PRNGKeyArray

from miml_jax.bags import NO_CLASS, PRESENT, UNKNOWN, UNLABELLED, Annotations
from miml_jax.numerics.arrays import Integer, Scalar
from miml_jax.numerics.tracing import from_host, namespace
from miml_jax.questions import MODULES, PerQuestion, Question
from miml_jax.questions.truth import Annotator

# (annotations, question, key) -> the answer, in the form that `loop.tell` takes
AnyAnnotator = Callable[[Annotations, Question, PRNGKeyArray], Any] | Annotator


def answer(annotator: Annotator, annotations: Annotations, question: Question) -> Any:
    """The simulated answer to a `question` of a built-in kind."""
    return MODULES[question.kind].simulated(annotator, annotations, question)


class SimulatedAnnotator(Annotator):
    """It has drawn its mistakes in advance, and needs no key."""

    __slots__ = ()

    def __call__(
        self, annotations: Annotations, question: Question, key: PRNGKeyArray | None = None
    ) -> Any:
        return answer(self, annotations, question)


def _draws(truth: Annotations, seed: int, wrong: float) -> tuple:
    random = np.random.default_rng([int(seed), 0])
    num_classes = truth.tags.shape[1]

    def slip(labels: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape"]:
        other = (labels + random.integers(1, max(num_classes, 2), labels.shape)) % num_classes
        if num_classes == 1:
            other = np.where(labels == 0, NO_CLASS, 0)
        is_label = (labels >= 0) | (labels == NO_CLASS)
        return np.where(is_label & (random.random(labels.shape) < wrong), other, labels)

    turns = random.random(truth.tags.shape).astype(np.float32)
    tags = slip(np.broadcast_to(np.arange(num_classes), truth.tags.shape))
    return turns, tags, slip(np.asarray(truth.regions))


def simulated_annotator(
    truth: Annotations, seed: Integer, wrong: Scalar = 0.0
) -> SimulatedAnnotator:
    """An annotator who names a random other class in a share `wrong` of the labels.

    A traced `seed` gives the same annotator as that number does on the host.
    """
    tags, regions = truth.tags.shape, truth.regions.shape
    shapes = np.empty(tags, np.float32), np.empty(tags, np.int32), np.empty(regions, np.int32)
    return SimulatedAnnotator(truth, *from_host(_draws, shapes, truth, seed, wrong))


def can_answer(annotator: Annotator) -> PerQuestion:
    """The questions that the truth covers: a bag without a mask has no answer for its regions."""
    tags, regions = map(namespace(annotator.truth).asarray, annotator.truth)
    labelled = regions != UNLABELLED
    return PerQuestion((tags != UNKNOWN).any(axis=1), labelled, labelled.any(axis=1))


def _drawn_tags(truth: Annotations, seed: int, per_class: int) -> Int[np.ndarray, "bag classes"]:
    random, true = np.random.default_rng([int(seed), 1]), np.asarray(truth.tags)
    tags = np.zeros(true.shape, np.int8)
    for label, column in enumerate(true.T):
        tags[random.permutation(np.flatnonzero(column == PRESENT))[:per_class], label] = PRESENT
    if true.shape[1] == 1:
        negative = random.permutation(np.flatnonzero(true[:, 0] < UNKNOWN))[:per_class]
        tags[negative] = true[negative]
    return tags


def starting_tags(truth: Annotations, seed: Integer, per_class: int = 2) -> Annotations:
    """The free start: `per_class` tags of each class; with one class, as many negative bags."""
    draw, shape = partial(_drawn_tags, per_class=per_class), np.empty(truth.tags.shape, np.int8)
    regions = np.full(truth.regions.shape, UNLABELLED, np.int32)
    return Annotations(from_host(draw, shape, truth, seed), regions)
