"""A simulated annotator, who answers from the ground truth, and the free start of a run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Int, PRNGKeyArray

from miml_jax.active.method import Method
from miml_jax.bags import NO_CLASS, PRESENT, UNKNOWN, UNLABELLED, Annotations
from miml_jax.numerics.arrays import Array, Integer, Scalar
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


def _draws(shapes: Sequence[tuple[int, ...]], seed: int, wrong: float) -> tuple:
    """For the tags, the regions and the instances. A slip is so many classes further on."""
    random, (tags, regions, instances) = np.random.default_rng([int(seed), 0]), shapes

    def slips(shape: tuple[int, ...]) -> Int[np.ndarray, "*shape"]:
        steps = random.integers(1, max(tags[1], 2), shape)
        return (steps * (random.random(shape) < wrong)).astype(np.int32)

    turns, of_tags, of_regions = random.random(tags).astype(np.float32), slips(tags), slips(regions)
    picks = random.exponential(size=instances).astype(np.float32)
    return turns, of_tags, of_regions, picks, slips(instances)


def _slipped(labels: Int[Array, "*shape"], slips: Int[Array, "*shape"], classes: int) -> Any:
    """It takes NumPy or JAX."""
    other = (labels + slips) % classes if classes > 1 else NO_CLASS * (labels == 0)
    is_label = (labels >= 0) | (labels == NO_CLASS)
    return labels + (other - labels) * (is_label & (slips > 0))


def simulated_annotator(truth: Truth, seed: Integer, wrong: Scalar = 0.0) -> SimulatedAnnotator:
    """An annotator who names a random other class in a share `wrong` of the labels.

    A traced `seed` gives the same annotator as that number does on the host.
    """
    shapes = tags, regions, own = truth.tags.shape, truth.region_labels.shape, truth.regions.shape
    kinds = zip((tags, tags, regions, own, own), "fiifi", strict=True)
    like = tuple(np.empty(shape, f"{kind}4") for shape, kind in kinds)
    turns, of_tags, of_regions, picks, slips = from_host(partial(_draws, shapes), like, seed, wrong)
    said_tags = _slipped(np.arange(classes := tags[1], dtype=np.int32), of_tags, classes)
    said = said_regions = _slipped(truth.region_labels, of_regions, classes)
    if isinstance(truth, PixelTruth):
        said = _slipped(truth.regions, slips, classes)
        # The least of exponential times falls on each image in proportion to its size.
        picks = picks / (truth.totals / truth.totals.mean()).astype(np.float32)[:, None]
    draws = turns, said_tags, said_regions, said, picks, said
    return SimulatedAnnotator._make([truth, *draws, np.ones(own, bool)])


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


def _drawn_tags(
    known: Int[Array, "bag classes"], seed: int, per_class: int
) -> Int[np.ndarray, "bag classes"]:
    random, true = np.random.default_rng([int(seed), 1]), np.asarray(known)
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
    return Annotations(from_host(draw, shape, truth.tags, seed), regions)
