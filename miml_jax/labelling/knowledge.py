"""What an image's answers add up to: its tags, and the labels of its pixels."""

from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Bool, Int

from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, PRESENT, UNLABELLED
from miml_jax.io.images import LabelMap, Places, rescale_labels, rescale_places
from miml_jax.questions.values import Strokes
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import Drawing, pack_drawing, pack_labels, unpack_drawing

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


def confirmed(mask: LabelMap, given: LabelMap, strokes: Drawing | None) -> LabelMap:
    """The model's `mask` beneath the `given` labels and the new `strokes`, which may erase some."""
    own = np.where(is_named(given), given, ERASED)
    if strokes:
        np.copyto(own, new := resized(strokes, given.shape), where=new != UNLABELLED)
    return np.where(own == ERASED, rescale_labels(mask, given.shape), own)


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


def resized(drawing: Drawing, size: tuple[int, ...]) -> LabelMap:
    if drawing.labels.shape == drawing.size:
        return rescale_labels(drawing.labels, size)
    labels, inside = np.full(size, UNLABELLED, np.int16), drawing.labels != UNLABELLED
    if drawing.size == tuple(size):
        labels[drawing.top :, drawing.left :][: len(inside), : inside.shape[1]] = drawing.labels
        return labels
    places = np.argwhere(inside) + drawing.corner()
    labels[tuple(rescale_places(places, drawing.size, size).T)] = drawing.labels[inside]
    return labels


def labels_at(drawing: Drawing, places: Places, size: tuple[int, ...]) -> Int[np.ndarray, "pixel"]:
    """What `drawing` has at these rows and columns of its image at `size`."""
    own = rescale_places(places, size, drawing.size) - drawing.corner()
    inside = ((own >= 0) & (own < drawing.labels.shape)).all(axis=1)
    return np.where(inside, drawing.labels[tuple((own * inside[:, None]).T)], UNLABELLED)


def _layered(
    answers: Sequence[Answer],
    read: Callable[[Drawing], Int[np.ndarray, "*shape"]],
    shape: tuple[int, ...],
) -> Int[np.ndarray, "*shape"]:
    """Later answers lie on top, with three exceptions.

    "Can't tell" covers no name, unless it is the page's eraser. What a mask leaves out stays
    unasked. A region's label is only true of most of it, so it leaves clicks and strokes standing.
    """
    labels, exact = np.full(shape, UNLABELLED, np.int16), np.zeros(shape, bool)
    for answer in answers:
        if answer.pixels and not answer.skipped:
            new = read(unpack_drawing(answer.pixels))
            named = is_named(new) & ~exact if answer.is_pooled() else is_named(new)
            blank = (labels == UNLABELLED) & (not answer.is_mask())
            np.copyto(labels, new, where=named | blank, casting="unsafe")
            if answer.can_erase():
                labels[new == NO_ANSWER] = UNLABELLED
            exact[named] = not (answer.is_pooled() or answer.is_mask())
    return labels


def drawn(answers: Sequence[Answer], size: tuple[int, ...]) -> LabelMap:
    """The pixels of the answers in effect, as a label map of this `size`."""
    return _layered(in_effect(answers), lambda drawing: resized(drawing, size), size)


def drawn_at(
    answers: Sequence[Answer], places: Places, size: tuple[int, ...]
) -> Int[np.ndarray, "pixel"]:
    """`drawn`, at these rows and columns alone."""
    return _layered(in_effect(answers), lambda one: labels_at(one, places, size), (len(places),))


def exactly_at(
    answers: Sequence[Answer], places: Places, size: tuple[int, ...]
) -> Int[np.ndarray, "pixel"]:
    """`drawn_at`, of the pixels that have been named one by one, or been asked about as a point."""
    exact = [one._replace(skipped=False) for one in in_effect(answers) if not one.is_pooled()]
    return drawn_at(exact, places, size)


def _denied(answer: Answer) -> list[int]:
    """A class may lie wherever a mask is not painted, so only a full mask denies any."""
    if answer.absent and answer.pixels and not is_named(unpack_drawing(answer.pixels).labels).all():
        return []
    return list(answer.absent)


def _still_named(answers: Sequence[Answer], index: int) -> Sequence[int]:
    """The classes of one of `answers`, less those that later strokes have wholly covered."""
    answer, later = answers[index], answers[index + 1 :]
    if not (answer.pixels and any(one.pixels and one.can_erase() for one in later)):
        return answer.present
    drawing, left = unpack_drawing(answer.pixels), []
    for label in answer.present:
        own = np.flatnonzero(drawing.labels == label)
        places = np.column_stack(np.divmod(own[:: 1 + len(own) // 4096], drawing.labels.shape[1]))
        if label in drawn_at([answer, *later], places + drawing.corner(), drawing.size):
            left.append(label)
    return left


def given_tags(answers: Sequence[Answer], classes: int) -> Int[np.ndarray, "classes"]:
    """What one image's `answers` say is in it, and is not. A region's class rests on its rows."""
    answers, tags, present = in_effect(answers), np.zeros(classes, np.int8), list[int]()
    for index, answer in enumerate(answers):
        tags[_denied(answer)] = ABSENT
        if not (answer.skipped or answer.is_pooled()):
            present += _still_named(answers, index)
    tags[present] = PRESENT
    return tags
