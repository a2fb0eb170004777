"""What an answer says of its image, and which of an image's answers count."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED
from miml_jax.io.images import LabelMap
from miml_jax.questions.values import Strokes
from miml_jax.store.answer import TOUCH_UP, Answer
from miml_jax.store.drawings import Drawing, pack_drawing, pack_labels

ERASED = -4  # in strokes that are not stored yet: the model's label is to show here
GROUND_TRUTH = "truth-"  # starts the key of an annotation that Label Studio marks so


def is_named(labels: Int[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
    """Where a person named a class, or said that it is none of them."""
    return (labels >= 0) | (labels == NO_CLASS)


def shown_classes(labels: LabelMap) -> tuple[int, ...]:
    return tuple(np.flatnonzero(np.bincount(labels[labels >= 0])).tolist())


def with_tags(answer: Answer, present: Sequence[int], complete_among: Sequence[int] = ()) -> Answer:
    """`answer`, naming these classes and denying the others of `complete_among`.

    Absent classes are listed, so that "nothing more" says nothing of a class that is added later.
    """
    absent = tuple(label for label in complete_among if label not in present)
    return answer._replace(present=tuple(present), absent=absent)


def with_pixels(
    answer: Answer, labels: LabelMap, classes: Sequence[int] = (), objects: LabelMap | None = None
) -> Answer:
    """`answer` with a label map. A segmentation lists those of `classes` that it lacks."""
    whole = answer.is_mask()
    if whole:
        labels = np.where(labels == UNLABELLED, NO_ANSWER, labels)
    answer = answer._replace(pixels=pack_labels(labels, objects))
    complete = whole and is_named(labels).any()
    return with_tags(answer, shown_classes(labels), classes if complete else ())


def with_strokes(answer: Answer, strokes: Strokes, size: tuple[int, int]) -> Answer:
    """`answer` with a few pixels of an image of this `size`. Only the box around them is kept."""
    corner = strokes.places.min(axis=0)
    labels = np.full(strokes.places.max(axis=0) + 1 - corner, UNLABELLED, np.int16)
    labels[tuple((strokes.places - corner).T)] = strokes.labels
    pixels = pack_drawing(Drawing(labels, int(corner[0]), int(corner[1]), size))
    return with_tags(answer._replace(pixels=pixels), shown_classes(labels))


def without_example(answer: Answer, sought: int, absent: bool) -> Answer:
    """No example was marked: the class is `absent`, or it is a skip that lists the class sought."""
    if absent:
        return answer._replace(absent=(sought,))
    return answer._replace(present=(sought,), skipped=True)


def in_effect(answers: Sequence[Answer]) -> list[Answer]:
    """The answers that count, in the order in which they cover each other.

    A correction in the gallery replaces all that came before it. Label Studio's ground truth lies
    over its other annotations whenever they came, and its mask replaces theirs.
    """
    live = [answer for answer in answers if not answer.undone]
    corrections = [index for index, answer in enumerate(live) if answer.source == "gallery"]
    live = live[max(corrections, default=0) :]
    if not (truths := [a for a in live if _is_truth(a)]):
        return live
    start, has_mask = live.index(truths[0]), any(_has_mask(truth) for truth in truths)
    rivals = [a for a in live if a.source == "label-studio" and not _is_truth(a)]
    order = live[:start] + sorted(live[start:], key=lambda answer: answer not in rivals)
    return [a for a in order if not (has_mask and _has_mask(a) and a in rivals)]


def teaching(answers: Sequence[Answer]) -> list[Answer]:
    """Those in effect that the model learns from."""
    return [answer for answer in in_effect(answers) if answer.source != TOUCH_UP]


def _is_truth(answer: Answer) -> bool:
    return answer.source == "label-studio" and answer.key.startswith(GROUND_TRUTH)


def _has_mask(answer: Answer) -> bool:
    return answer.is_mask() and answer.pixels is not None


def last_correction(answers: Sequence[Answer]) -> Answer | None:
    """The latest of an image's answers in which somebody painted."""
    painted = (a for a in reversed(in_effect(answers)) if a.pixels and not a.skipped)
    return next((answer for answer in painted if answer.rules.covers_bag), None)


def revision(answers: Sequence[Answer]) -> str:
    """Changes whenever somebody paints in the image."""
    return last.key if (last := last_correction(answers)) else ""
