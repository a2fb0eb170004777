"""Turns a stored answer into rows: chooses the pixels that the learner takes, with features."""

import itertools
import operator
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED, take
from miml_jax.io.images import LabelMap, Places, rescale_places, resize_labels
from miml_jax.labelling.given_objects import is_dotted, shape_samples
from miml_jax.labelling.knowledge import is_named
from miml_jax.labelling.layers import labels_at
from miml_jax.labelling.pieces import contrast, pieces_of
from miml_jax.questions import OUTLINE, RULES, About, Form, Observations
from miml_jax.questions.observations import (
    BESIDE,
    CROWDED,
    DOT,
    NOWHERE,
    PLAIN,
    SHAPE,
    STROKE,
    padding,
)
from miml_jax.sources.pool import Pool
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import Drawing, unpack_drawing

_ALL_MASKS = 32768  # rows that a run's masks share
_FEWEST, _MOST = 32, 8192  # of one mask. Half as many again may be of its objects
_DOT_HEIGHT = 0.9
_REMOVED = 6  # rows of what was taken for an object, and is none
_OUTLINE_SHARE, _OUTLINE_WIDTH = 0.25, 3  # of a mask's rows, and in pixels
_SPACING = 5  # pixels of a click or a region for each row
# Rows of a window. They share their tokens, so all of them would speak for the filters, and thereby
# for more windows.
_FOR_THE_KERNEL = 3
GROUPS_A_PIECE = 3  # of a stroke: its own, and then those of its sides
_ENOUGH_SAMPLED = 256  # pixels of each image, for a region to be observed through those

Features = Callable[[int, Places], Float[np.ndarray, "pixel feature"]]


def rows_per_mask(masks: int) -> int:
    """How many rows each mask may give. The number halves as the masks grow in number."""
    share = min(max(_FEWEST, _ALL_MASKS // max(masks, 1)), _MOST)
    return 1 << (share.bit_length() - 1)


def _from_mask(
    labels: LabelMap, most: int, random: np.random.Generator
) -> Int[np.ndarray, "pixel"]:
    """Each class in proportion to the root of its area, and partly from along its outlines."""
    named, side = is_named(labels), 2 * _OUTLINE_WIDTH + 1
    highest = ndimage.maximum_filter(np.where(named, labels, NO_CLASS), side)
    near = highest > ndimage.minimum_filter(np.where(named, labels, labels.max()), side)
    roots = np.sqrt(np.bincount(labels[named] - NO_CLASS))
    chosen, turns = [], []
    for code in np.flatnonzero(roots):
        own = labels == code + NO_CLASS
        wanted = np.ceil(most * roots[code] / roots.sum())
        outline, whole = np.flatnonzero(own & near), np.flatnonzero(own)
        picks = random.choice(whole, min(int(wanted), len(whole)), replace=False)
        if len(outline) and len(picks) < len(whole):
            swapped = random.random(len(picks)) < _OUTLINE_SHARE
            picks = np.where(swapped, random.choice(outline, len(picks)), picks)
        chosen.append(picks)
        turns.append(np.arange(len(picks)) / wanted)  # so that any first few have every class
    return np.concatenate(chosen)[np.argsort(np.concatenate(turns), kind="stable")]


def _spread(drawing: Drawing, most: int, random: np.random.Generator) -> tuple[Places, LabelMap]:
    """Some pixels of each label in a click or a region, and those labels."""
    if drawing.labels.size == 1:  # a restart goes through thousands of points
        return drawing.corner()[None], drawing.labels[0]
    chosen = []
    for label in np.unique(drawing.labels[drawing.labels != UNLABELLED]):
        own = np.flatnonzero(drawing.labels == label)
        count = min(-(-len(own) // _SPACING), most)
        chosen.append(own[((np.arange(count) + random.random()) * len(own) / count).astype(int)])
    places = np.column_stack(np.divmod(np.concatenate(chosen), drawing.labels.shape[1]))
    return places + drawing.corner(), drawing.labels[*places.T]


def _stroke_rows(pool: Pool, bag: int, drawing: Drawing, features_at: Features) -> Observations:
    """A group for each piece, and one for each of its sides if it stands out from them."""
    pieces, size, parts = list(pieces_of(drawing)), pool.images[bag].size, []
    places = [rescale_places(x, drawing.size, size) for p in pieces for x in (p.places, *p.sides)]
    features = np.split(features_at(bag, np.concatenate(places)), np.cumsum([*map(len, places)]))
    described = zip(places, features, strict=False)
    for number, piece in enumerate(pieces):
        groups = list(itertools.islice(described, 1 + len(piece.sides)))
        filters = (own[:, pool.bags.groups.tokens :] for _, own in groups)
        beside = piece.weight * contrast(*filters) if piece.sides else 0.0
        for side, (at, own) in enumerate(groups if beside else groups[:1]):
            labels, weight = np.full(len(at), piece.label), beside if side else piece.weight
            rows = drawn_rows(bag, at, labels, own, weight, GROUPS_A_PIECE * number + side)
            parts.append(rows._replace(roles=rows.roles + (BESIDE if side else STROKE)))
    return all_rows(parts, pool.bags.row_width)


def _object_rows(
    bag: int, drawing: Drawing, most: int, features_at: Features, random: np.random.Generator
) -> list[Observations]:
    """Of the shapes of the objects, if there are any."""
    if drawing.objects is None or not (samples := [*shape_samples(drawing, most, random)]):
        return []
    places, labels, heights = map(np.concatenate, zip(*samples, strict=True))
    rows = drawn_rows(bag, places, labels, features_at(bag, places), RULES[OUTLINE].marking.weight)
    return [rows._replace(roles=rows.roles + SHAPE, heights=heights.astype(np.float32))]


def _outline_rows(
    pool: Pool, bag: int, drawing: Drawing, features_at: Features, random: np.random.Generator
) -> Observations:
    """The deepest pixel of each object is a click too, and so are a few of what is no object."""
    parts = _object_rows(bag, drawing, _MOST, features_at, random)
    for rows in parts:
        is_click = np.append(True, (rows.labels[:-1] < 0) & (rows.labels[1:] >= 0))
        rows.roles[is_click], rows.weights[is_click] = PLAIN, 1.0
    rest = np.where(drawing.objects, UNLABELLED, drawing.labels)  # type: ignore[arg-type]
    if (rest != UNLABELLED).any():
        places, labels = _spread(drawing._replace(labels=rest), _REMOVED, random)
        parts.append(
            drawn_rows(bag, places, labels, features_at(bag, places), 1 / len(labels) ** 0.5)
        )
    return all_rows(parts, pool.bags.row_width)


def _dot_rows(
    answer: Answer, bag: int, drawing: Drawing, features_at: Features
) -> Observations | None:
    most, weight = answer.rules.marking
    if not len(places := np.argwhere(drawing.labels >= 0)):
        return None
    places = places[:: 1 + len(places) // most]
    labels, places = drawing.labels[*places.T], places + drawing.corner()
    rows = drawn_rows(bag, places, labels, features_at(bag, places), weight)
    return rows._replace(roles=rows.roles + DOT, heights=np.full(len(labels), _DOT_HEIGHT, "f4"))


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
    own = features, bags, places.astype("i4"), groups, labels.astype("i4"), weights
    return Observations(*own, *padding(len(labels), 0)[-3:])


def all_rows(parts: Sequence[Observations], width: int) -> Observations:
    """On the host, where their number varies. `width` is that of the features."""
    return Observations(*map(np.concatenate, zip(padding(0, width), *parts, strict=True)))


class RowStack:
    """`all_rows` of a long list that mostly changes at its end. Any thread may call it."""

    def __init__(self) -> None:
        self._last: tuple[Sequence[Observations], Any] = (), None

    def __call__(self, parts: Sequence[Observations], width: int) -> Observations:
        before, table = self._last
        same = len(list(itertools.takewhile(bool, map(operator.is_, before, parts))))
        kept = [take(table, slice(sum(len(own.bags) for own in parts[:same])))] if same else []
        self._last = parts, (table := all_rows([*kept, *parts[same:]], width))
        return table


def clicks_of(rows: Observations) -> Float[np.ndarray, "row"]:
    """What the rows are worth in clicks. A group counts once."""
    is_first = np.diff(np.stack([rows.bags, rows.groups, rows.labels]), prepend=-9).any(axis=0)
    return np.asarray(rows.weights) * (is_first | (rows.groups == NOWHERE)) * (rows.roles < BESIDE)


def sample_of(
    pool: Pool, answer: Answer, per_mask: int, features_at: Features | None = None
) -> Observations | None:
    """It depends on the answer's pixels alone. None if there is nothing to learn from."""
    if not answer.pixels or (answer.skipped and not answer.is_pooled()):
        return None
    bag, drawing = pool.bag_by_content[answer.picture], unpack_drawing(answer.pixels)
    kind, size, group = answer.rules, pool.images[bag].size, NOWHERE
    random, labels = np.random.default_rng(zlib.crc32(answer.pixels)), drawing.labels
    if kind.form is not Form.LABEL:  # there, "can't tell" is only unpainted
        labels = np.where(labels == NO_ANSWER, UNLABELLED, labels)
    if (valid := pool.describer.valid(pool.file(bag))) is not None:
        has_data = resize_labels(valid, drawing.size)[drawing.box()]
        labels = np.where(has_data, labels, np.int16(UNLABELLED))
        drawing = drawing._replace(
            labels=np.where(has_data, drawing.labels, np.int16(UNLABELLED)),
            objects=None if drawing.objects is None else drawing.objects * has_data,
        )
    if (labels == UNLABELLED).all():
        return None
    if answer.is_pooled():
        group, sampled = pool.region_of(bag, labels != UNLABELLED), pool.points(bag)
        under = np.where(pool.bags.mask[bag], labels_at(drawing, sampled, size), UNLABELLED)
        own = np.flatnonzero(under != UNLABELLED)[: kind.marking.most]
        if len(sampled) >= _ENOUGH_SAMPLED and len(own) and len(np.unique(labels)) <= 2:
            features = np.asarray(pool.bags.features[bag, own])
            return drawn_rows(bag, sampled[own], under[own], features, kind.marking.weight, group)
    features_at = features_at or pool.features_at
    if is_dotted(answer):
        return _dot_rows(answer, bag, drawing, features_at)
    if drawing.objects is not None and kind.of_objects:
        return _outline_rows(pool, bag, drawing, features_at, random)
    if kind.form is Form.STROKE:
        return _stroke_rows(pool, bag, drawing._replace(labels=labels), features_at)
    if kind.form is Form.MASK:
        most = kind.marking.most
        chosen = _from_mask(labels, most, random)[: per_mask if answer.is_mask() else most]
        places = np.column_stack(np.unravel_index(chosen, labels.shape)) + drawing.corner()
        marked = labels.ravel()[chosen]
    else:
        places, marked = _spread(drawing._replace(labels=labels), kind.marking.most, random)
    places = rescale_places(places, drawing.size, size)
    rows = drawn_rows(bag, places, marked, features_at(bag, places), kind.marking.weight, group)
    if kind.about is About.WINDOW:
        rows.roles[_FOR_THE_KERNEL:] = CROWDED
    shapes = _object_rows(bag, drawing, per_mask // 2, features_at, random)
    return all_rows([rows, *shapes], pool.bags.row_width)
