"""Cuts a drawing's strokes into pieces, each of which is one label, and finds their sides."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from miml_jax.bags import UNLABELLED
from miml_jax.io.images import Places
from miml_jax.labelling.layers import labels_at
from miml_jax.questions import RULES, STROKES
from miml_jax.store.drawings import Drawing

MARKING = RULES[STROKES].marking
_CELLS, _CELL_SIDES = 10, (24, 48)  # along an image's side, and the pixels along theirs
_MOST = 48  # pieces of one class in one drawing
_LOOKED_AT = 2_000_000  # pixels of a drawing
_IN_FULL = 4.0  # cells' worth of a class's strokes; more count by their root
_CLEARLY = 0.6  # the contrast from which a side counts in full


class Piece(NamedTuple):
    label: int
    weight: float
    places: Places  # in the drawing's image; the one nearest its middle comes first
    sides: tuple[Places, ...]  # two, or none


def _shaped(drawing: Drawing, label: int, pixels: Places, step: int, cell: int) -> Piece:
    """Its weight is its length in cells. Each side is about as wide as it, a pixel further out."""
    offsets = pixels - pixels.mean(axis=0)
    across, along = np.linalg.eigh(offsets.T @ offsets)[1].T
    length = np.ptp(offsets @ along) + step
    width = len(pixels) * step**2 / length
    count = min(MARKING.most, len(pixels))
    turns = ((np.arange(count) + 0.5) * len(pixels) / count).astype(int)
    chosen = np.argsort(offsets @ along, kind="stable")[turns]
    places = pixels[chosen[np.argsort(np.sum(offsets[chosen] ** 2, axis=1), kind="stable")]]
    away = np.linspace(0.5 * width + 1.5, 1.5 * width + 3, len(places[::2]))[:, None] * across
    sides = [np.round(places[::2] + sign * away).astype(int) for sign in (-1, 1)]
    sides = [own[((own >= 0) & (own < drawing.size)).all(axis=1)] for own in sides]
    sides = [own[labels_at(drawing, own, drawing.size) == UNLABELLED] for own in sides]
    has_sides = length > 1.5 * width and min(map(len, sides)) > 1
    return Piece(label, min(length / cell, 1.0), places, tuple(sides) if has_sides else ())


def _of_class(drawing: Drawing, label: int, step: int, cell: int) -> Iterator[Piece]:
    """Each stroke is cut by a grid over its own box, and counts for a click at least."""
    strokes = ndimage.label(drawing.labels[::step, ::step] == label, np.ones((3, 3)))[0]
    boxes = ndimage.find_objects(strokes)
    for number in range(0, len(boxes), 1 + len(boxes) // (4 * _MOST)):
        inside = step * np.argwhere(strokes[boxes[number]] == number + 1)
        extent = inside.max(axis=0) + 1
        cells = (inside * np.maximum(np.round(extent / cell), 1) // extent) @ (1 << 16, 1)
        order = np.argsort(cells, kind="stable")
        inside = inside[order] + drawing.corner() + [step * part.start for part in boxes[number]]
        parts = np.split(inside, 1 + np.flatnonzero(np.diff(cells[order])))
        own = [_shaped(drawing, label, part, step, cell) for part in parts]
        least = max(1, 1 / MARKING.weight / sum(piece.weight for piece in own))
        yield from (piece._replace(weight=least * piece.weight) for piece in own)


def pieces_of(drawing: Drawing) -> Iterator[Piece]:
    """Of a drawing that has only labels and UNLABELLED."""
    cell = round(np.clip(math.sqrt(math.prod(drawing.size)) / _CELLS, *_CELL_SIDES))
    step = 1 + math.isqrt(int(np.sum(drawing.labels != UNLABELLED)) // _LOOKED_AT)
    for label in np.unique(drawing.labels[drawing.labels != UNLABELLED]).tolist():
        own = list(_of_class(drawing, label, step, cell))
        own = own or list(_of_class(drawing, label, 1, cell))  # a thin stroke beside huge ones
        total, own = sum(piece.weight for piece in own), own[:: -(-len(own) // _MOST)]
        scale = min(total, math.sqrt(_IN_FULL * total)) / sum(piece.weight for piece in own)
        yield from (piece._replace(weight=MARKING.weight * scale * piece.weight) for piece in own)


def contrast(
    own: Float[np.ndarray, "pixel filter"], *sides: Float[np.ndarray, "_ filter"]
) -> float:
    """From 0 to 1: how clearly a piece stands out from both its sides, in the same way."""
    first, second = (own.mean(axis=0) - side.mean(axis=0) for side in sides)
    spread = own.var(axis=0).sum() + np.mean([side.var(axis=0).sum() for side in sides])
    return float(np.clip(first @ second / (spread + 1e-9) / _CLEARLY, 0, 1))
