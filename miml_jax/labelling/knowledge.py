"""What a picture's answers add up to: its tags, its pixels, and the labels of today's regions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image

from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, PRESENT, UNLABELLED
from miml_jax.io.images import resize_labels
from miml_jax.questions import PerQuestion
from miml_jax.store.answers import Answer, pack_labels, unpack_labels
from miml_jax.vision.pooling import histograms


class Facts(NamedTuple):
    """One bag's row of the annotations, and of the questions that may still be asked."""

    tags: np.ndarray
    regions: np.ndarray
    allowed: PerQuestion


def is_named(labels: np.ndarray) -> np.ndarray:
    """Where a person named a class, or said that it is none of them."""
    return (labels >= 0) | (labels == NO_CLASS)


def shown_classes(labels: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(np.bincount(labels[labels >= 0])).tolist())


def with_tags(answer: Answer, present: Sequence[int], complete_among: Sequence[int] = ()) -> Answer:
    """`answer`, naming these classes and denying the others of `complete_among`.

    Absent classes are listed, so that "nothing more" says nothing of a class that is added later.
    """
    absent = tuple(label for label in complete_among if label not in present)
    return answer._replace(present=tuple(present), absent=absent)


def with_pixels(answer: Answer, labels: np.ndarray, classes: Sequence[int] = ()) -> Answer:
    """`answer` with a label picture. A segmentation denies those of `classes` that it lacks."""
    whole = answer.kind == "segmentation"
    if whole:
        labels = np.where(labels == UNLABELLED, NO_ANSWER, labels)
    answer = answer._replace(pixels=pack_labels(labels))
    complete = whole and is_named(labels).any()
    return with_tags(answer, shown_classes(labels), classes if complete else ())


def rescale(labels: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """A label picture at another size. Enlarged outlines come out smooth, not as stairs."""
    if size[0] <= labels.shape[0]:
        return resize_labels(labels, size)
    scaled, best = np.zeros(size, np.int16), np.zeros(size, np.uint8)
    for label in np.unique(labels):
        plane = Image.fromarray((labels == label) * np.uint8(255))
        share = np.asarray(plane.resize((size[1], size[0]), Image.Resampling.BILINEAR))
        scaled[share > best] = label
        np.maximum(best, share, out=best)
    return scaled


def standing(answers: Sequence[Answer]) -> list[Answer]:
    """Those that count. A correction in the gallery replaces all that came before it."""
    live = [answer for answer in answers if not answer.undone]
    corrections = [index for index, answer in enumerate(live) if answer.source == "gallery"]
    return live[max(corrections, default=0) :]


def drawn(answers: Sequence[Answer], size: tuple[int, ...]) -> np.ndarray:
    """The pixels of the answers, later ones on top. "Can't tell" covers no name."""
    labels = np.full(size, UNLABELLED, np.int16)
    for answer in standing(answers):
        if answer.pixels and not answer.skipped:
            new = rescale(unpack_labels(answer.pixels), size)
            np.copyto(labels, new, where=is_named(new) | (labels == UNLABELLED))
    return labels


def majorities(region_map: np.ndarray, labels: np.ndarray, width: int) -> np.ndarray:
    """`[width]`: each region's commonest label, if labels cover most of it."""
    codes = resize_labels(labels, region_map.shape[1:]) - NO_CLASS
    counts = histograms(region_map, codes, max(int(codes.max()) + 1, -NO_CLASS))
    counts = np.pad(counts, ((0, width - len(counts)), (0, 0)))
    named = counts * is_named(np.arange(counts.shape[1]) + NO_CLASS)
    clear = named.sum(axis=1) > counts[:, NO_ANSWER - NO_CLASS]
    covered = 2 * counts[:, UNLABELLED - NO_CLASS] < counts.sum(axis=1)
    return np.where(
        covered, np.where(clear, named.argmax(axis=1) + NO_CLASS, NO_ANSWER), UNLABELLED
    )


def facts(answers: Sequence[Answer], region_map: np.ndarray, width: int, classes: int) -> Facts:
    """What one picture's `answers` say of its bag, which is padded to `width` regions."""
    labels = drawn(answers, region_map.shape[1:])
    tags, present = np.zeros(classes, np.int8), list(shown_classes(labels))
    tag, regions, segmentation = True, np.ones(width, bool), True
    for answer in standing(answers):
        tags[list(answer.absent)] = ABSENT
        if answer.kind != "region":  # a region's class lasts only as long as its pixels do
            present += answer.present
        if answer.kind == "tag" and not (answer.present or answer.absent):
            tag = False
        elif answer.skipped and answer.pixels:
            regions &= majorities(region_map, unpack_labels(answer.pixels), width) == UNLABELLED
        elif answer.skipped:
            segmentation = False
    tags[present] = PRESENT
    allowed = PerQuestion(tag, regions, segmentation)
    return Facts(tags, majorities(region_map, labels, width), allowed)
