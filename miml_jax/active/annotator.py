"""A simulated annotator, who answers from the ground truth."""

import numpy as np

from miml_jax.arrays import Array
from miml_jax.bags import NO_CLASS, PRESENT, UNKNOWN, UNLABELLED, Annotations
from miml_jax.questions import MODULES, PerQuestion, Question
from miml_jax.questions.truth import Annotator


def simulated_annotator(truth: Annotations, seed: int, wrong: float = 0.0) -> Annotator:
    """An annotator who names a random other class in a share `wrong` of the labels."""
    random = np.random.default_rng([seed, 0])
    num_classes = truth.tags.shape[1]

    def slip(labels: np.ndarray) -> np.ndarray:
        other = (labels + random.integers(1, max(num_classes, 2), labels.shape)) % num_classes
        if num_classes == 1:
            other = np.where(labels == 0, NO_CLASS, 0)
        is_label = (labels >= 0) | (labels == NO_CLASS)
        return np.where(is_label & (random.random(labels.shape) < wrong), other, labels)

    turns = random.random(truth.tags.shape)
    tags = slip(np.broadcast_to(np.arange(num_classes), truth.tags.shape))
    return Annotator(truth, turns, tags, slip(np.asarray(truth.regions)))


def can_answer(annotator: Annotator) -> PerQuestion:
    """The questions that the truth covers: a bag without a mask has no answer for its regions."""
    regions = annotator.truth.regions != UNLABELLED
    return PerQuestion((annotator.truth.tags != UNKNOWN).any(axis=1), regions, regions.any(axis=1))


def answer(annotator: Annotator, known: Annotations, question: Question) -> Array:
    """The answer to `question`, in the form that `loop.tell` takes."""
    return MODULES[question.kind].simulated(annotator, known, question)


def starting_tags(truth: Annotations, seed: int, per_class: int = 2) -> Annotations:
    """The free start: `per_class` tags of each class; with one class, as many negative bags."""
    random = np.random.default_rng([seed, 1])
    known = Annotations(np.zeros_like(truth.tags), np.full_like(truth.regions, UNLABELLED))
    for label, column in enumerate(truth.tags.T):
        known.tags[random.permutation(np.flatnonzero(column == PRESENT))[:per_class], label] = (
            PRESENT
        )
    if truth.tags.shape[1] == 1:
        negative = random.permutation(np.flatnonzero(truth.tags[:, 0] < UNKNOWN))[:per_class]
        known.tags[negative] = truth.tags[negative]
    return known
