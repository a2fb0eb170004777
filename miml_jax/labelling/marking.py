"""Chooses the pixels of an answer that the learner takes, and finds their features."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED
from miml_jax.io.images import LabelMap, Places, rescale_places
from miml_jax.labelling.knowledge import drawn_at, is_named, labels_at
from miml_jax.pixels import Marks, make_marks
from miml_jax.questions import MODULES
from miml_jax.sources.pool import Pool
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import Drawing, unpack_drawing

_ALL_MASKS = 32768  # marks that a run's masks share
_FEWEST = 32  # of one mask
_OUTLINE_SHARE, _OUTLINE_WIDTH = 0.25, 3  # of a mask's marks, and in pixels
_SPACING = 5  # pixels of a stroke for each mark
_CELLS, _IN_A_CELL, _MOST_OF_LONG_STROKES = 24, 4, 256  # along a side; and marks of one class
_PIXELS_LOOKED_AT = 500_000


class Sample(NamedTuple):
    """Pixels of one answer, in random order."""

    places: Places  # at the image's own size
    labels: Int[np.ndarray, "pixel"]
    features: Float[np.ndarray, "pixel feature"]


def marks_per_mask(masks: int) -> int:
    """How many marks each mask gives. The number halves as the masks grow in number."""
    share = max(_FEWEST, _ALL_MASKS // max(masks, 1))
    return min(MODULES["segmentation"].MARKING.most, 1 << (share.bit_length() - 1))


def _from_mask(labels: LabelMap, random: np.random.Generator) -> Int[np.ndarray, "pixel"]:
    """Each class in proportion to the root of its area, and partly from along its outlines."""
    named, side = is_named(labels), 2 * _OUTLINE_WIDTH + 1
    highest = ndimage.maximum_filter(np.where(named, labels, NO_CLASS), side)
    near = highest > ndimage.minimum_filter(np.where(named, labels, labels.max()), side)
    roots = np.sqrt(np.bincount(labels[named] - NO_CLASS))
    chosen, turns = [], []
    for code in np.flatnonzero(roots):
        own = labels == code + NO_CLASS
        wanted = np.ceil(MODULES["segmentation"].MARKING.most * roots[code] / roots.sum())
        outline, whole = np.flatnonzero(own & near), np.flatnonzero(own)
        picks = random.choice(whole, min(int(wanted), len(whole)), replace=False)
        if len(outline) and len(picks) < len(whole):
            swapped = random.random(len(picks)) < _OUTLINE_SHARE
            picks = np.where(swapped, random.choice(outline, len(picks)), picks)
        chosen.append(picks)
        turns.append(np.arange(len(picks)) / wanted)  # so that any first few have every class
    return np.concatenate(chosen)[np.argsort(np.concatenate(turns), kind="stable")]


def _by_cell(places: Places, size: tuple[int, int]) -> Int[np.ndarray, "pixel"]:
    """A few from each cell of a grid, so that a thin stroke counts beside a wide one."""
    cells = (places // max(1, round(math.sqrt(math.prod(size)) / _CELLS))) @ (size[1], 1)
    order = np.argsort(cells, kind="stable")
    cell, starts, counts = np.unique(cells[order], return_index=True, return_counts=True)
    wanted, turn = np.minimum(-(-counts // _SPACING), _IN_A_CELL), np.arange(_IN_A_CELL)[:, None]
    picks = (starts + (2 * turn + 1) * counts // (2 * wanted))[turn < wanted]
    # If there are too many, the same cells keep theirs whatever else is drawn.
    ranks = (turn + cell * 0.6180339887 % 1)[turn < wanted]
    return order[picks[np.argsort(ranks)[:_MOST_OF_LONG_STROKES]]]


def stroke_places(
    drawing: Drawing, kind: str, random: np.random.Generator
) -> tuple[Places, Int[np.ndarray, "pixel"]]:
    """The pixels to mark of a drawing that is not a whole mask, and their labels."""
    painted, most = np.flatnonzero(drawing.labels != UNLABELLED), MODULES[kind].MARKING.most
    painted = painted[:: 1 + len(painted) // _PIXELS_LOOKED_AT]
    labels, chosen = drawing.labels.ravel()[painted], [np.zeros(0, int)]
    places = np.column_stack(np.divmod(painted, drawing.labels.shape[1])) + drawing.corner()
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        if (count := -(-len(own) // _SPACING)) > most and kind == "fix":
            chosen.append(own[_by_cell(places[own], drawing.size)])
        else:
            count = min(count, most)
            chosen.append(
                own[((np.arange(count) + random.random()) * len(own) / count).astype(int)]
            )
    return places[np.concatenate(chosen)], labels[np.concatenate(chosen)]


def sample_of(pool: Pool, answer: Answer, per_mask: int) -> Sample | None:
    """It depends on the answer's pixels alone. None if there is nothing to learn from."""
    if answer.skipped or not answer.pixels:
        return None
    bag, drawing = pool.bag_by_content[answer.picture], unpack_drawing(answer.pixels)
    random, labels = np.random.default_rng(zlib.crc32(answer.pixels)), drawing.labels
    if answer.kind not in ("point", "region"):  # elsewhere, "can't tell" is only unpainted
        labels = np.where(labels == NO_ANSWER, UNLABELLED, labels)
    if (labels == UNLABELLED).all():
        return None
    if answer.kind == "segmentation":
        chosen = _from_mask(labels, random)[:per_mask]
        places = np.column_stack(np.unravel_index(chosen, labels.shape)) + drawing.corner()
        marked = labels.ravel()[chosen]
    else:
        places, marked = stroke_places(drawing._replace(labels=labels), answer.kind, random)
    places = rescale_places(places, drawing.size, pool.images[bag].size)
    return Sample(places, marked, pool.features_at(bag, places))


def marks_of(
    pool: Pool,
    answers: Sequence[Answer],
    samples: Mapping[str, Sample | None],
    per_mask: int,
    on_top: Drawing | None = None,
) -> Iterator[tuple[str, Marks]]:
    """The marks of each of one image's `answers`, less those that later answers contradict.

    Strokes `on_top` count as the latest answer.
    """
    taken = [
        (answer, Sample(*(part[:per_mask] for part in sample)))
        if answer.kind == "segmentation"
        else (answer, sample)
        for answer in answers
        if (sample := samples[answer.key]) is not None
    ]
    if not taken:
        return
    bag, start = pool.bag_by_content[answers[0].picture], 0
    places = np.concatenate([sample.places for _, sample in taken])
    size = pool.images[bag].size
    final = drawn_at(answers, places, size) if len(answers) > 1 or on_top else None
    if on_top and final is not None:
        final = np.where((over := labels_at(on_top, places, size)) == UNLABELLED, final, over)
    for answer, (_, labels, features) in taken:
        kept = slice(None) if final is None else final[start : start + len(labels)] == labels
        _, weight, pooled = MODULES[answer.kind].MARKING
        yield answer.key, make_marks(features[kept], bag, labels[kept], weight, pooled)
        start += len(labels)
