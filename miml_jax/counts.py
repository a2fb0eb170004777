"""How many objects a pool truly has, from a few windows that a person has dotted.

The model's count is known in every window. Windows with known chances say how far off it is:

    total = Σ all windows' found + mean((dotted − found) / chance)

That is Hansen and Hurwitz's estimate of the difference, and unbiased however poor the model is.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import stats

from miml_jax.quality import Interval

_EMPTY = 0.5  # objects that a window may hold beyond those found, for its chance
_UNSEEN = 1.0  # a miscount of this many is allowed for, as a few windows may all be right by luck
_GOLDEN = (5**0.5 - 1) / 2


class Counts(NamedTuple):
    total: Interval
    by_class: dict[int, Interval]
    found: int  # by the model
    windows: int


def draw_windows(
    found: Float[np.ndarray, "window"], seed: int, turns: Int[np.ndarray, "turn"]
) -> tuple[Int[np.ndarray, "turn"], Float[np.ndarray, "turn"]]:
    """The windows that have these turns, and their chances, which go by the root of their count.

    Turns step through the windows by the golden ratio, so any first few are spread over the pool.
    """
    chances = np.sqrt(found + _EMPTY) / np.sqrt(found + _EMPTY).sum()
    lots = (np.random.default_rng(seed).random() + _GOLDEN * turns) % 1
    chosen = np.searchsorted(np.cumsum(chances), lots).clip(max=len(found) - 1)
    return chosen, chances[chosen]


def estimate_count(
    found: float,
    errors: Float[np.ndarray, "window"],
    chances: Float[np.ndarray, "window"],
    level: float = 0.9,
) -> Interval:
    """From the model's total, and by how much the dots of each window exceed its count there."""
    each, count = errors / chances, len(errors)
    squares = np.sum((each - each.mean()) ** 2) + np.mean((_UNSEEN / chances) ** 2)
    freedom = max(count - 1, 1)
    half = stats.t.ppf((1 + level) / 2, freedom) * np.sqrt(squares / freedom / count)
    return Interval(*np.maximum(found + each.mean() + np.array([0, -half, half]), 0).tolist())
