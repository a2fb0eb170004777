"""Joins the objects that windows have cut apart, and those that go on from slice to slice."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from miml_jax.vision.objects import MaskObject, Pixels

Links = Int[np.ndarray, "link 2"]


class Piece(NamedTuple):
    """What one window holds of an object. Its box counts from the whole image's corner."""

    label: int
    top: int
    left: int
    height: int
    width: int
    bits: UInt8[np.ndarray, "byte"]  # its pixels, packed, since a mosaic's seams cut much
    sums: Float[np.ndarray, "sum"]  # anything that adds up over an object's pieces

    def patch(self) -> tuple[int, int, Pixels]:
        pixels = np.unpackbits(self.bits, count=self.height * self.width).view(bool)
        return self.top, self.left, pixels.reshape(self.height, self.width)


def piece_of(shape: MaskObject, corner: Sequence[int], sums: Sequence[float] = ()) -> Piece:
    """Its first sum is the number of its pixels."""
    top, left, (height, width) = shape.top + corner[0], shape.left + corner[1], shape.pixels.shape
    own = np.array([np.count_nonzero(shape.pixels), *sums], float)
    return Piece(shape.label, top, left, height, width, np.packbits(shape.pixels), own)


def box_of(pieces: Sequence[Piece]) -> tuple[int, int, int, int]:
    """The top, left, height and width."""
    top, left = min(one.top for one in pieces), min(one.left for one in pieces)
    bottom = max(one.top + one.height for one in pieces)
    return top, left, bottom - top, max(one.left + one.width for one in pieces) - left


def links_between(
    first: Int[np.ndarray, "*place"],
    second: Int[np.ndarray, "*place"],
    labels: Int[np.ndarray, "object"],
    one_to_one: bool,
) -> Links:
    """Objects of one class that face each other in two arrays of numbers from 1, as indices.

    Objects that are told apart where they touch go `one_to_one`, where each faces the other most.
    """
    both = (first > 0) & (second > 0)
    codes, counts = np.unique(first[both].astype(np.int64) << 32 | second[both], return_counts=True)
    pairs = np.column_stack(np.divmod(codes[np.argsort(-counts, kind="stable")], 1 << 32)) - 1
    pairs = pairs[labels[pairs[:, 0]] == labels[pairs[:, 1]]]
    if not one_to_one:
        return pairs
    forwards, backwards = (np.unique(side, return_index=True)[1] for side in pairs.T)
    return pairs[np.intersect1d(forwards, backwards)]


def groups_of(count: int, links: Sequence[Links]) -> list[list[int]]:
    """The indices that the `links` join, in the order of each group's first."""
    first, second = np.concatenate([np.zeros((0, 2), int), *links]).T
    graph = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    groups = defaultdict(list)
    for index, group in enumerate(connected_components(graph, directed=False)[1].tolist()):
        groups[group].append(index)
    return list(groups.values())


class Seams:
    """Keeps the pieces that reach the edges between an image's windows."""

    def __init__(self, size: Sequence[int], one_to_one: bool) -> None:
        self._size, self._one_to_one, self._pieces = size, one_to_one, list[Piece]()
        # By axis and place: the numbers of the pieces before a seam, and after it.
        self._lines: dict[tuple[int, int], Int[np.ndarray, "2 length"]] = {}

    def keeps(self, piece: Piece, window: Sequence[slice]) -> bool:
        """Whether it reaches a seam. Otherwise it is a whole object."""
        starts, sides, is_kept = (piece.top, piece.left), (piece.height, piece.width), False
        for axis, part in enumerate(window):
            ends = (1, starts[axis], part.start), (0, starts[axis] + sides[axis], part.stop)
            for side, reach, seam in ends:
                if reach == seam and 0 < seam < self._size[axis]:
                    if (axis, seam) not in self._lines:
                        self._lines[axis, seam] = np.zeros((2, self._size[1 - axis]), np.int32)
                    along = starts[1 - axis] + np.flatnonzero(piece.patch()[2].take(side - 1, axis))
                    self._lines[axis, seam][side, along], is_kept = len(self._pieces) + 1, True
        self._pieces += [piece] * is_kept
        return is_kept

    def joined(self) -> Iterator[list[Piece]]:
        labels, links = np.array([piece.label for piece in self._pieces]), []
        for before, after in self._lines.values():
            facing = [(before, after), (before[1:], after[:-1]), (before[:-1], after[1:])]
            for pair in facing[:1] if self._one_to_one else facing:
                links.append(links_between(*pair, labels, self._one_to_one))
        for group in groups_of(len(labels), links):
            yield [self._pieces[index] for index in group]
