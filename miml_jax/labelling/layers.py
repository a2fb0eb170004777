"""The labels of an image's pixels, as its answers lie over each other.

Each answer touches only the pixels that it has marked, so an image may have thousands.
"""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from miml_jax.bags import NO_ANSWER, UNLABELLED
from miml_jax.io.images import LabelMap, Places, rescale_labels, rescale_places
from miml_jax.labelling.knowledge import ERASED, in_effect, is_named
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import Drawing, unpack_drawing

_SMALL = 8192  # bytes of a stored drawing, up to which its runs are kept

Marks = tuple[Any, Int[np.ndarray, "*shape"]]  # an index into some pixels, and the labels there


def resized(drawing: Drawing, size: tuple[int, ...]) -> LabelMap:
    if drawing.labels.shape == drawing.size:
        return rescale_labels(drawing.labels, size)
    labels, (where, own) = np.full(size, UNLABELLED, np.int16), _marks_in(drawing, size)
    labels[where] = own
    return labels


def _marks_in(drawing: Drawing, size: tuple[int, ...]) -> Marks:
    if drawing.size == tuple(size):
        return drawing.box(), drawing.labels
    if drawing.labels.shape == drawing.size:
        return ..., rescale_labels(drawing.labels, size)
    inside = drawing.labels != UNLABELLED
    places = rescale_places(np.argwhere(inside) + drawing.corner(), drawing.size, size)
    return tuple(places.T), drawing.labels[inside]


def labels_at(drawing: Drawing, places: Places, size: tuple[int, ...]) -> Int[np.ndarray, "pixel"]:
    """What `drawing` has at these rows and columns of its image at `size`."""
    own = rescale_places(places, size, drawing.size) - drawing.corner()
    inside = ((own >= 0) & (own < drawing.labels.shape)).all(axis=1)
    return np.where(inside, drawing.labels[tuple((own * inside[:, None]).T)], UNLABELLED)


class _Runs(NamedTuple):
    """A drawing's stretches of one label, in its image's pixels counted row by row."""

    ends: Int[np.ndarray, "2 run"]
    labels: Int[np.ndarray, "run"]
    size: tuple[int, int]


@functools.lru_cache(1 << 14)
def _runs(pixels: bytes) -> _Runs:
    drawing = unpack_drawing(pixels)
    padded = np.pad(drawing.labels, ((0, 0), (1, 1)), constant_values=UNLABELLED)
    rows, columns = np.nonzero(padded[:, 1:] != padded[:, :-1])
    edges = (rows + drawing.top) * drawing.size[1] + columns + drawing.left
    labels = padded[rows, columns + 1]
    marked = np.flatnonzero(labels != UNLABELLED)
    return _Runs(edges[np.stack([marked, marked + 1])], labels[marked], drawing.size)


class Probe:
    """Some rows and columns of an image at `size`, to look up in many answers."""

    def __init__(self, places: Places, size: tuple[int, ...]) -> None:
        self.places, self.size = places, size
        self._sorted: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}

    def under(self, pixels: bytes) -> Marks:
        """Those that a stored drawing has marked."""
        if len(pixels) > _SMALL:
            labels = labels_at(unpack_drawing(pixels), self.places, self.size)
            return (marked := np.flatnonzero(labels != UNLABELLED)), labels[marked]
        ends, labels, size = _runs(pixels)
        if size not in self._sorted:
            numbers = rescale_places(self.places, self.size, size) @ (size[1], 1)
            self._sorted[size] = (order := numbers.argsort()), numbers[order]
        order, numbers = self._sorted[size]
        first, stop = numbers.searchsorted(ends)
        counts = stop - first
        starts = (stop - counts.cumsum()).repeat(counts)
        return order[starts + np.arange(len(starts))], labels.repeat(counts)


def layered(
    marked: Iterable[tuple[Answer, Marks]], shape: tuple[int, ...]
) -> Int[np.ndarray, "*shape"]:
    """Later answers lie on top, with three exceptions.

    "Can't tell" covers no name, unless it is the page's eraser. What a mask leaves out stays
    unasked. A region's label is only true of most of it, so it leaves clicks and strokes standing.
    """
    labels, exact = np.full(shape, UNLABELLED, np.int16), np.zeros(shape, bool)
    for answer, (where, new) in marked:
        if not new.size:
            continue
        own, was_exact, is_mask = labels[where], exact[where], answer.is_mask()
        named = is_named(new) & ~was_exact if answer.is_pooled() else is_named(new)
        np.copyto(own, new, "unsafe", named if is_mask else named | (own == UNLABELLED))
        if answer.can_erase():
            own[new == NO_ANSWER] = UNLABELLED
        was_exact[named] = not (answer.is_pooled() or is_mask)
        labels[where], exact[where] = own, was_exact
    return labels


def drawn(answers: Sequence[Answer], size: tuple[int, ...]) -> LabelMap:
    """The pixels of the answers in effect, as a label map of this `size`."""
    own = ((a, a.pixels) for a in in_effect(answers) if a.pixels and not a.skipped)
    return layered(((a, _marks_in(unpack_drawing(pixels), size)) for a, pixels in own), size)


def drawn_at(
    answers: Sequence[Answer], places: Places, size: tuple[int, ...]
) -> Int[np.ndarray, "pixel"]:
    """`drawn`, at these rows and columns alone."""
    probe = Probe(places, size)
    own = ((a, probe.under(a.pixels)) for a in in_effect(answers) if a.pixels and not a.skipped)
    return layered(own, (len(places),))


def confirmed(mask: LabelMap, given: LabelMap, strokes: Drawing | None) -> LabelMap:
    """The model's `mask` beneath the `given` labels and the new `strokes`, which may erase some."""
    own = np.where(is_named(given), given, ERASED)
    if strokes:
        np.copyto(own, new := resized(strokes, given.shape), where=new != UNLABELLED)
    return np.where(own == ERASED, rescale_labels(mask, given.shape), own)
