"""What a simulated annotator knows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from miml_jax.bags import NO_ANSWER, UNLABELLED, Annotations
from miml_jax.numerics.arrays import Array
from miml_jax.pixels import PixelTruth


def slipped(label: int, classes: int, wrong: float, random: np.random.Generator) -> int:
    """`label`, or with the chance `wrong` another class. Nobody can name void."""
    if label < 0:
        return NO_ANSWER
    if classes > 1 and random.random() < wrong:
        return int(label + random.integers(1, classes)) % classes
    return int(label)


class Masks(NamedTuple):
    """True masks at their full size, and how carelessly they are read."""

    read: Callable[[int], Int[np.ndarray, "height width"]]  # a bag's classes; void is negative
    counts: Shaped[np.ndarray, "bag classes"]  # pixels
    places: Int[np.ndarray, "bag pixel 2"]  # evenly drawn rows and columns; the pool's come first
    # The classes that the model's mask shows at a bag's `places`.
    predicted: Callable[[int], Int[np.ndarray, "pixel"]]
    painted: Callable[[int], Int[np.ndarray, "height width"]]  # and at every pixel
    random: np.random.Generator
    wrong: float = 0.0  # the share of answers that name another class
    misplaced: bool = False  # whether each click lands on a neighbour of its pixel
    is_hand: bool = False  # see `active.hand`
    is_unasked: bool = False  # whether the stroke in hand is the person's own idea
    objects: Callable[[int], Int[np.ndarray, "height width"]] | None = None  # numbered from 1
    # The outlines that one click at a row and column of a bag suggests, as masks of the image.
    suggest: Callable[[int, Int[np.ndarray, "2"]], list[Bool[np.ndarray, "_ _"]]] | None = None

    def slip(self, label: int) -> int:
        return slipped(label, self.counts.shape[1], self.wrong, self.random)

    def shift(
        self, places: Int[np.ndarray, "*batch 2"], size: tuple[int, ...]
    ) -> Int[np.ndarray, "*batch 2"]:
        """Rows and columns, as the person places them."""
        if self.is_hand:
            step = np.round(self.random.normal(size=2)).astype(int)
        elif self.misplaced:
            step = np.array([(0, 1), (0, -1), (1, 0), (-1, 0)])[self.random.integers(4)]
        else:
            return places
        return np.clip(places + step, 0, np.subtract(size, 1))


class Annotator(NamedTuple):
    """Its mistakes and choices are drawn in advance, so that all strategies meet the same one."""

    truth: Annotations | PixelTruth
    turns: Float[Array, "bag classes"]  # a bag's tags are named in rising order of this
    said_tags: Int[Array, "bag classes"]  # what is said when that class's turn comes
    said_regions: Int[Array, "bag region"]
    said: Int[Array, "bag instance"]
    picks: Float[Array, "bag instance"]  # of some instances, it points at that with the least
    drawn: Int[Array, "bag instance"]  # what its masks have
    finished: Bool[Array, "bag instance"]  # whether a whole mask gets that far


def said_at(labels: Int[Array, "bag _"], *place: Any) -> Int[jax.Array, "..."]:
    """Where the truth has no label, the answer is "can't tell"."""
    said = jnp.asarray(labels)[place]
    return jnp.where(said == UNLABELLED, NO_ANSWER, said)
