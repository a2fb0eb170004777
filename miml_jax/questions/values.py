"""One question, and a value for every question."""

from typing import NamedTuple

import numpy as np

from miml_jax.arrays import Array
from miml_jax.bags import Bags


class Question(NamedTuple):
    """Name a class of the bag not yet named; name one region's class; or label every region."""

    kind: str
    bag: int
    region: int = -1


class PerQuestion(NamedTuple):
    """A value for every candidate: its score, its seconds, or whether it may be asked."""

    tag: Array  # [bag]
    region: Array  # [bag, region]
    segmentation: Array  # [bag]

    def at(self, question: Question) -> Array:
        return np.asarray(getattr(self, question.kind))[_place(question)]

    def updated(self, question: Question, value: Array) -> "PerQuestion":
        values = np.array(getattr(self, question.kind))
        values[_place(question)] = value
        return self._replace(**{question.kind: values})


def _place(question: Question) -> tuple[int, ...]:
    return (question.bag, question.region) if question.kind == "region" else (question.bag,)


def by_kind(bags: Bags, tag: Array, region: Array, segmentation: Array) -> PerQuestion:
    """One value for all questions of each kind."""
    count = len(bags.mask)
    return PerQuestion(
        np.full(count, tag), np.full(bags.mask.shape, region), np.full(count, segmentation)
    )


def best(scores: PerQuestion, allowed: PerQuestion) -> Question | None:
    """The allowed question with the highest score, or None if none is worth asking (above 0)."""
    top, choice = 0.0, None
    for kind, values, mask in zip(PerQuestion._fields, scores, allowed, strict=True):
        values = np.where(np.asarray(mask) & ~np.isnan(values), values, -np.inf)
        place = np.unravel_index(np.argmax(values), values.shape)
        if values[place] > top:
            top, choice = values[place], Question(kind, *map(int, place))
    return choice
