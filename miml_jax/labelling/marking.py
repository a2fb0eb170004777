"""Turns a stored answer into rows: chooses the pixels that the learner takes, with features."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED, take
from miml_jax.io.images import LabelMap, Places, rescale_places
from miml_jax.labelling.knowledge import drawn_at, exactly_at, is_named, labels_at
from miml_jax.questions import Form, Observations, Rules, segmentation
from miml_jax.questions.observations import NOWHERE, padding
from miml_jax.sources.pool import Pool
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import Drawing, unpack_drawing

_ALL_MASKS = 32768  # rows that a run's masks share
_FEWEST = 32  # of one mask
_OUTLINE_SHARE, _OUTLINE_WIDTH = 0.25, 3  # of a mask's rows, and in pixels
_SPACING = 5  # pixels of a stroke for each row
_CELLS, _IN_A_CELL, _MOST_OF_LONG_STROKES = 24, 4, 256  # along a side; and rows of one class
_PIXELS_LOOKED_AT = 500_000
_ENOUGH_SAMPLED = 256  # pixels of each image, for a region to be observed through those


def rows_per_mask(masks: int) -> int:
    """How many rows each mask gives. The number halves as the masks grow in number."""
    share = max(_FEWEST, _ALL_MASKS // max(masks, 1))
    return min(segmentation.MARKING.most, 1 << (share.bit_length() - 1))


def _from_mask(labels: LabelMap, random: np.random.Generator) -> Int[np.ndarray, "pixel"]:
    """Each class in proportion to the root of its area, and partly from along its outlines."""
    named, side = is_named(labels), 2 * _OUTLINE_WIDTH + 1
    highest = ndimage.maximum_filter(np.where(named, labels, NO_CLASS), side)
    near = highest > ndimage.minimum_filter(np.where(named, labels, labels.max()), side)
    roots = np.sqrt(np.bincount(labels[named] - NO_CLASS))
    chosen, turns = [], []
    for code in np.flatnonzero(roots):
        own = labels == code + NO_CLASS
        wanted = np.ceil(segmentation.MARKING.most * roots[code] / roots.sum())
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
    drawing: Drawing, kind: Rules, random: np.random.Generator
) -> tuple[Places, Int[np.ndarray, "pixel"]]:
    """The pixels to mark of a drawing that is not a whole mask, and their labels."""
    painted, most = np.flatnonzero(drawing.labels != UNLABELLED), kind.marking.most
    painted = painted[:: 1 + len(painted) // _PIXELS_LOOKED_AT]
    labels, chosen = drawing.labels.ravel()[painted], [np.zeros(0, int)]
    places = np.column_stack(np.divmod(painted, drawing.labels.shape[1])) + drawing.corner()
    for label in np.unique(labels):
        own = np.flatnonzero(labels == label)
        if (count := -(-len(own) // _SPACING)) > most and kind.form is Form.STROKE:
            chosen.append(own[_by_cell(places[own], drawing.size)])
        else:
            count = min(count, most)
            chosen.append(
                own[((np.arange(count) + random.random()) * len(own) / count).astype(int)]
            )
    return places[np.concatenate(chosen)], labels[np.concatenate(chosen)]


def drawn_rows(
    bag: int | Int[np.ndarray, "pixel"],
    places: Places,
    labels: Int[np.ndarray, "pixel"],
    features: Float[np.ndarray, "pixel feature"],
    weight: float | Float[np.ndarray, "pixel"],
    group: int = NOWHERE,
) -> Observations:
    bags, groups = (np.full(len(labels), value, np.int32) for value in (bag, group))
    weights = np.full(len(labels), weight, np.float32)
    return Observations(features, bags, places.astype("i4"), groups, labels.astype("i4"), weights)


def all_rows(parts: Sequence[Observations], width: int) -> Observations:
    """On the host, where their number varies. `width` is that of the features."""
    return Observations(*map(np.concatenate, zip(padding(0, width), *parts, strict=True)))


def clicks_of(rows: Observations) -> Float[np.ndarray, "row"]:
    """What the rows are worth in clicks. A group counts once."""
    is_first = np.diff(np.stack([rows.bags, rows.groups, rows.labels]), prepend=-9).any(axis=0)
    return np.asarray(rows.weights) * (is_first | (rows.groups == NOWHERE))


def sample_of(pool: Pool, answer: Answer, per_mask: int) -> Observations | None:
    """It depends on the answer's pixels alone. None if there is nothing to learn from."""
    if not answer.pixels or (answer.skipped and not answer.is_pooled()):
        return None
    bag, drawing = pool.bag_by_content[answer.picture], unpack_drawing(answer.pixels)
    kind, size, group = answer.rules, pool.images[bag].size, NOWHERE
    random, labels = np.random.default_rng(zlib.crc32(answer.pixels)), drawing.labels
    if kind.form is not Form.LABEL:  # there, "can't tell" is only unpainted
        labels = np.where(labels == NO_ANSWER, UNLABELLED, labels)
    if (labels == UNLABELLED).all():
        return None
    if answer.is_pooled():
        group, sampled = pool.region_of(bag, labels != UNLABELLED), pool.points(bag)
        under = np.where(pool.bags.mask[bag], labels_at(drawing, sampled, size), UNLABELLED)
        own = np.flatnonzero(under != UNLABELLED)[: kind.marking.most]
        if len(sampled) >= _ENOUGH_SAMPLED and len(own) and len(np.unique(labels)) <= 2:
            features = np.asarray(pool.bags.features[bag, own])
            return drawn_rows(bag, sampled[own], under[own], features, kind.marking.weight, group)
    if answer.is_mask():
        chosen = _from_mask(labels, random)[:per_mask]
        places = np.column_stack(np.unravel_index(chosen, labels.shape)) + drawing.corner()
        marked = labels.ravel()[chosen]
    else:
        places, marked = stroke_places(drawing._replace(labels=labels), kind, random)
    places = rescale_places(places, drawing.size, size)
    return drawn_rows(
        bag, places, marked, pool.features_at(bag, places), kind.marking.weight, group
    )


def standing_rows(
    answers: Sequence[Answer],
    samples: Mapping[str, Observations | None],
    size: tuple[int, int],
    per_mask: int,
    on_top: Drawing | None = None,
) -> Iterator[tuple[str, Observations]]:
    """The rows of each of one image's `answers`, less those that have been drawn over.

    The table knows only the pixels that became rows, and a stroke covers many more. Strokes
    `on_top` count as the latest answer.
    """
    taken = [
        (answer, take(sample, slice(per_mask if answer.is_mask() else None)))
        for answer in answers
        if (sample := samples[answer.key]) is not None and not answer.skipped
    ]
    if not taken or (len(answers) == 1 and not on_top):
        yield from ((answer.key, rows) for answer, rows in taken)
        return
    places = np.concatenate([rows.places for _, rows in taken])
    layers = np.stack([drawn_at(answers, places, size), exactly_at(answers, places, size)])
    if on_top:
        layers = np.where((over := labels_at(on_top, places, size)) == UNLABELLED, layers, over)
    ends = np.cumsum([len(rows.labels) for _, rows in taken])
    for (answer, rows), (final, exact) in zip(taken, np.split(layers, ends[:-1], 1), strict=True):
        if answer.is_pooled():  # a pixel that was asked about by itself is none of the group
            kept = (final == rows.labels) & (exact != rows.labels) & (exact != NO_ANSWER)
        else:
            kept = np.where(rows.labels == NO_ANSWER, exact, final) == rows.labels
        yield answer.key, take(rows, kept)
