"""The kinds of question. Each is a module with the same parts:

- `SECONDS`, its flat price;
- `candidates`, its questions that are still open;
- `observe`, what an answer adds to the annotations;
- `sampled_labels` and `MARKING`, what it says of an image's pixels and how they are observed;
- `gain`, what an answer should bring;
- `simulated`, the answer of an annotator who knows the truth.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from miml_jax.arrays import Array
from miml_jax.bags import UNLABELLED, Annotations, Bags
from miml_jax.errors import InputError
from miml_jax.pixels import Marked, Pixels, join_marks, make_marks
from miml_jax.questions import example, fix, point, region, segmentation, tag
from miml_jax.questions.values import PerPixelQuestion, PerQuestion, Question, best, by_kind

__all__ = ["PerPixelQuestion", "PerQuestion", "Question", "best", "by_kind"]

KINDS = PerQuestion._fields  # those that any bags have
PIXEL_KINDS = PerPixelQuestion._fields  # those that a pool of images has
MODULES: dict[str, Any] = dict(
    zip(PIXEL_KINDS, (tag, region, segmentation, point, example, fix), strict=True)
)
SECONDS = tuple(MODULES[kind].SECONDS for kind in KINDS)  # VG's mean times
WHOLE_IMAGE = ("segmentation", "fix")  # kinds whose answers may fall anywhere in their image


def check_kinds(kinds: Collection[str], among: Collection[str]) -> None:
    if unknown := set(kinds) - set(among):
        raise InputError(f"There is no question kind {min(unknown)!r}; use {', '.join(among)}.")


def flat_seconds(bags: Bags, seconds: Collection[float] = SECONDS) -> PerQuestion:
    """The same price for every question of a kind."""
    return by_kind(bags, *map(np.float32, seconds))


def open_questions(bags: Bags, known: Annotations, kinds: Collection[str] = KINDS) -> PerQuestion:
    """The questions of these `kinds` whose answers are not known yet."""
    check_kinds(kinds, KINDS)
    return PerQuestion(*(MODULES[kind].candidates(bags, known) & (kind in kinds) for kind in KINDS))


def open_pixel_questions(
    bags: Bags, known: Annotations, covered: Array, kinds: Collection[str] = PIXEL_KINDS
) -> PerPixelQuestion:
    """`open_questions` in a pool of images."""
    check_kinds(kinds, PIXEL_KINDS)
    every = (MODULES[kind].candidates(bags, known, covered) & (kind in kinds) for kind in MODULES)
    return PerPixelQuestion(*every)


def with_answer(known: Annotations, question: Question, answer: Array) -> Annotations:
    """`known` after `answer`: a label, or for a segmentation one for each (padded) region."""
    return MODULES[question.kind].observe(known, question, np.asarray(answer, np.int32))


def with_marks(marked: Marked, pixels: Pixels, question: Question, answer: Array) -> Marked:
    """`marked` after `answer`, as far as it falls on the sampled pixels."""
    kind, covered = MODULES[question.kind], marked.covered.copy()
    labels = kind.sampled_labels(pixels, question, np.asarray(answer, np.int32))
    most, weight, pooled = kind.MARKING
    covered[question.bag] |= (labels != UNLABELLED) & (not pooled)
    taken = np.flatnonzero(labels != UNLABELLED)[:most]
    features = np.asarray(pixels.features)[question.bag, taken]
    new = make_marks(features, question.bag, labels[taken], weight, pooled)
    return Marked(join_marks([marked.marks, new], features.shape[1]), covered)
