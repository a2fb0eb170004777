"""The kinds of question. Each is a module with the parts of a `Kind`, and for a pool of images
`sampled_labels` and `MARKING`: what an answer says of the pixels, and how those are observed.
"""

from collections.abc import Collection
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from miml_jax.bags import UNLABELLED, Annotations, Bags
from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array
from miml_jax.numerics.tracing import namespace
from miml_jax.pixels import Marked, Pixels, join_marks, make_marks
from miml_jax.questions import example, fix, point, region, segmentation, tag
from miml_jax.questions.choice import best
from miml_jax.questions.kind import Kind
from miml_jax.questions.values import PerPixelQuestion, PerQuestion, Question, by_kind

__all__ = ["Kind", "PerPixelQuestion", "PerQuestion", "Question", "best", "by_kind"]

KINDS = PerQuestion._fields  # those that any bags have
PIXEL_KINDS = PerPixelQuestion._fields  # those that a pool of images has
MODULES: dict[str, Any] = dict(
    zip(PIXEL_KINDS, (tag, region, segmentation, point, example, fix), strict=True)
)
BUILT_IN = {
    name: Kind(name, m.SECONDS, m.candidates, m.observe, m.gain, m.simulated, m is segmentation)
    for name, m in MODULES.items()
}
SECONDS = tuple(MODULES[kind].SECONDS for kind in KINDS)  # VG's mean times
WHOLE_IMAGE = ("segmentation", "fix")  # kinds whose answers may fall anywhere in their image


def check_kinds(kinds: Collection[str], among: Collection[str]) -> None:
    if unknown := set(kinds) - set(among):
        raise InputError(f"There is no question kind {min(unknown)!r}; use {', '.join(among)}.")


def flat_seconds(bags: Bags, seconds: Collection[Any] = SECONDS) -> PerQuestion:
    """The same price for every question of a kind."""
    return by_kind(bags, *map(namespace(seconds).float32, seconds))


def open_questions(bags: Bags, known: Annotations, kinds: Collection[str] = KINDS) -> PerQuestion:
    """The questions of these `kinds` whose answers are not known yet."""
    check_kinds(kinds, KINDS)
    as_array = namespace(bags.mask, known).asarray
    bags, known = bags._replace(mask=as_array(bags.mask)), Annotations(*map(as_array, known))
    return PerQuestion(*(MODULES[kind].candidates(bags, known) & (kind in kinds) for kind in KINDS))


def open_pixel_questions(
    bags: Bags,
    annotations: Annotations,
    covered: Bool[Array, "bag pixel"],
    kinds: Collection[str] = PIXEL_KINDS,
) -> PerPixelQuestion:
    """`open_questions` in a pool of images, on the host."""
    check_kinds(kinds, PIXEL_KINDS)
    bags, annotations = bags._replace(mask=np.asarray(bags.mask)), jax.device_get(annotations)
    return PerPixelQuestion(
        *(m.candidates(bags, annotations, covered) & (name in kinds) for name, m in MODULES.items())
    )


def with_answer(annotations: Annotations, question: Question, answer: Any) -> Annotations:
    """`annotations` after `answer`, unchecked: a label, or one for each (padded) region."""
    return MODULES[question.kind].observe(annotations, question, np.asarray(answer, np.int32))


def with_marks(marked: Marked, pixels: Pixels, question: Question, answer: Any) -> Marked:
    """`marked` after `answer`, as far as it falls on the sampled pixels."""
    kind, covered = MODULES[question.kind], np.array(marked.covered)
    labels = kind.sampled_labels(pixels, question, np.asarray(answer, np.int32))
    most, weight, pooled = kind.MARKING
    covered[question.bag] |= (labels != UNLABELLED) & (not pooled)
    taken = np.flatnonzero(labels != UNLABELLED)[:most]
    features = np.asarray(pixels.features)[question.bag, taken]
    new = make_marks(features, question.bag, labels[taken], weight, pooled)
    return Marked(join_marks([marked.marks, new], features.shape[1]), covered)
