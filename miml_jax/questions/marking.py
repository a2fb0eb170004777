"""How the pixels of an answer become marks."""

from typing import NamedTuple


class Marking(NamedTuple):
    most: int  # pixels of one answer that the learner takes
    weight: float  # of each observation, where a click has 1: neighbours say much the same
    pooled: bool = False  # whether they are observed only through their mean
