"""Which of an image's rows still stand, as later answers draw over earlier ones."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from miml_jax.bags import NO_ANSWER, UNLABELLED, take
from miml_jax.io.images import LabelMap, Places
from miml_jax.labelling.knowledge import drawn_at, exactly_at, is_named, labels_at
from miml_jax.labelling.marking import GROUPS_A_PIECE
from miml_jax.questions import OUTLINE, Observations
from miml_jax.questions.observations import BESIDE, SHAPE, STROKE
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import unpack_drawing


def _of_mask(rows: Observations, per_mask: int) -> Observations:
    """The first few of its classes, and of its objects."""
    is_shape = rows.roles == SHAPE
    return take(rows, np.where(is_shape, 2 * np.cumsum(is_shape), np.cumsum(~is_shape)) <= per_mask)


def _outlined_anew(answers: Sequence[Answer], places: Places, size: tuple[int, int]) -> LabelMap:
    """At each of the `places`, the index of the last of the `answers` that outlines it, or −1."""
    latest = np.full(len(places), -1)
    for index, answer in enumerate(answers):
        if answer.kind == OUTLINE and answer.pixels:
            latest[is_named(labels_at(unpack_drawing(answer.pixels), places, size))] = index
    return latest


def standing_rows(
    answers: Sequence[Answer],
    samples: Mapping[str, Observations | None],
    size: tuple[int, int],
    per_mask: int,
) -> Iterator[tuple[str, Observations]]:
    """The rows of each of one image's `answers`, less those that have been drawn over.

    The table knows only the pixels that became rows, and a stroke covers many more.
    """
    taken = [
        (answer, _of_mask(sample, per_mask) if answer.is_mask() else sample)
        for answer in answers
        if (sample := samples[answer.key]) is not None and not answer.skipped
    ]
    if not taken or len(answers) == 1:
        yield from ((answer.key, rows) for answer, rows in taken)
        return
    places = np.concatenate([rows.places for _, rows in taken])
    layers = np.stack([at(answers, places, size) for at in (drawn_at, exactly_at, _outlined_anew)])
    ends = np.cumsum([len(rows.labels) for _, rows in taken])
    for (answer, rows), (final, exact, outlined) in zip(
        taken, np.split(layers, ends[:-1], 1), strict=True
    ):
        if answer.is_pooled():  # a pixel that was asked about by itself is none of the group
            kept = (final == rows.labels) & (exact != rows.labels) & (exact != NO_ANSWER)
        else:
            kept = np.where(rows.labels == NO_ANSWER, exact, final) == rows.labels
            # The sides of a piece stand with it, where nobody has named them.
            pieces = rows.groups // GROUPS_A_PIECE
            of_its_piece = np.isin(pieces, pieces[kept & (rows.roles == STROKE)])
            kept = np.where(rows.roles == BESIDE, of_its_piece & (exact == UNLABELLED), kept)
            # What lies around an object has no label. A shape stands until it is outlined anew.
            is_shape = rows.roles == SHAPE
            kept |= is_shape & (rows.labels == NO_ANSWER)
            kept &= ~is_shape | (outlined <= answers.index(answer))
        yield answer.key, take(rows, kept)
