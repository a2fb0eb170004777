"""Learns during a run how an answer's time depends on its image.

    log seconds = prior + level + slope · difficulty + the person's offset + noise

All terms are Gaussian, so a few timings correct the prior, and many replace it.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from miml_jax.cost.online import DECAY

_LEVEL, _SLOPE, _PERSON, _NOISE = 0.5, 0.25, 0.1, 0.15  # prior variances
_FARTHEST = 1.0  # a timing further than this from the fit counts for less


class Timing(NamedTuple):
    difficulty: float  # the log of a measure such as the length of the outlines, near 0 if usual
    excess: float  # the log of the seconds taken over the prior's
    person: Hashable


class Line(NamedTuple):
    level: float = 0.0
    slope: float = 0.0
    variance: float = _LEVEL + _PERSON  # of the level


def line_for(person: Hashable, timings: Sequence[Timing]) -> Line:
    """The posterior mean for this `person`, given everyone's `timings` in order.

    >>> timings = [Timing(x, 0.5 * x + 1, "ann") for x in (-2, -1, 0, 1, 2) * 9]
    >>> [round(value, 1) for value in line_for("ann", timings)[:2]]
    [1.0, 0.5]
    """
    if not timings:
        return Line()
    difficulty, excess, people = zip(*timings, strict=True)
    names = list(dict.fromkeys([person, *people]))
    own = np.eye(len(names))[[names.index(name) for name in people]]
    design = np.column_stack([np.ones(len(own)), difficulty, own])
    precision = np.diag(1 / np.array([_LEVEL, _SLOPE, *[_PERSON] * len(names)]))
    later = np.sum(own * (own.sum(axis=0) - own.cumsum(axis=0)), axis=1)
    weights = fading = DECAY**later / _NOISE
    for _ in range(3):  # Huber's weights
        weighted = design.T * weights
        terms = np.linalg.solve(weighted @ design + precision, weighted @ excess)
        weights = fading / np.maximum(np.abs(excess - design @ terms) / _FARTHEST, 1)
    covariance = np.linalg.inv(weighted @ design + precision)[np.ix_([0, 2], [0, 2])]
    return Line(float(terms[0] + terms[2]), float(terms[1]), float(covariance.sum()))
