"""A simulated annotator, who answers from the ground truth, and the free start of a run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from miml_jax.active.method import Method
from miml_jax.bags import NO_CLASS, PRESENT, UNKNOWN, UNLABELLED, Annotations
from miml_jax.numerics.arrays import Integer, Scalar
from miml_jax.numerics.tracing import from_host, to_host
from miml_jax.pixels import PixelTruth
from miml_jax.questions import RULES, About, Form, Question, Values
from miml_jax.questions.truth import Annotator

# (annotations, question, key) -> the answer, in the form that `loop.tell` takes
AnyAnnotator = Callable[[Annotations, Question, PRNGKeyArray], Any] | Annotator
Truth = Annotations | PixelTruth


@jax.jit
def _answer(annotator: Annotator, annotations: Annotations, question: Question) -> Any:
    shown = annotations.regions[question.bag]
    return RULES[question.kind].simulate(annotator, annotations, question, shown)


class SimulatedAnnotator(Annotator):
    """It has drawn its mistakes in advance, and needs no key."""

    __slots__ = ()

    def __call__(
        self, annotations: Annotations, question: Question, key: PRNGKeyArray | None = None
    ) -> Any:
        """Outside a run it sees no model, so a fix goes to any pixel without a label."""
        return to_host(_answer(self, annotations, question))[()]


def _draws(truth: Truth, seed: int, wrong: float) -> tuple:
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
    regions = slip(np.asarray(truth.region_labels))
    picks = random.exponential(size=truth.regions.shape)
    if not isinstance(truth, PixelTruth):
        return turns, tags, regions, regions, picks.astype(np.float32)
    # The least of exponential times falls on each image in proportion to its size.
    picks /= np.asarray(truth.totals)[:, None] / np.mean(truth.totals)
    return turns, tags, regions, slip(np.asarray(truth.regions)), picks.astype(np.float32)


def simulated_annotator(truth: Truth, seed: Integer, wrong: Scalar = 0.0) -> SimulatedAnnotator:
    """An annotator who names a random other class in a share `wrong` of the labels.

    A traced `seed` gives the same annotator as that number does on the host.
    """
    like = truth.tags, truth.tags, truth.region_labels, truth.regions, truth.regions
    shapes = tuple(
        np.empty(rows.shape, f"{kind}4") for rows, kind in zip(like, "fiiif", strict=True)
    )
    draws = from_host(_draws, shapes, truth, seed, wrong)
    return SimulatedAnnotator._make([truth, *draws, draws[3], np.ones(truth.regions.shape, bool)])


@jax.jit
def can_answer(truth: Truth, questions: Values, method: Method) -> Values:
    """The `questions` that the truth covers: a bag without a mask has an answer for tags alone."""
    found, labelled = dict(questions), truth.regions != UNLABELLED
    own = {About.REGION: truth.region_labels != UNLABELLED, About.INSTANCE: labelled}
    own[About.WINDOW] = labelled
    for kind in method.kinds:
        if not kind.is_own:
            in_bag = (truth.tags != UNKNOWN if kind.form is Form.LABEL else labelled).any(axis=1)
            found[kind.name] = (found[kind.name].T & own.get(kind.about, in_bag).T).T
    return found


def _drawn_tags(truth: Truth, seed: int, per_class: int) -> Int[np.ndarray, "bag classes"]:
    random, true = np.random.default_rng([int(seed), 1]), np.asarray(truth.tags)
    tags = np.zeros(true.shape, np.int8)
    for label, column in enumerate(true.T):
        tags[random.permutation(np.flatnonzero(column == PRESENT))[:per_class], label] = PRESENT
    if true.shape[1] == 1:
        negative = random.permutation(np.flatnonzero(true[:, 0] < UNKNOWN))[:per_class]
        tags[negative] = true[negative]
    return tags


def starting_tags(truth: Truth, seed: Integer, per_class: int = 2) -> Annotations:
    """The free start: `per_class` tags of each class; with one class, as many negative bags."""
    draw, shape = partial(_drawn_tags, per_class=per_class), np.empty(truth.tags.shape, np.int8)
    regions = np.full(truth.regions.shape, UNLABELLED, np.int32)
    return Annotations(from_host(draw, shape, truth, seed), regions)
