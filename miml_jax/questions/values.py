"""One question, and a value for every question."""

from typing import NamedTuple, TypeVar

import numpy as np

from miml_jax.arrays import Array
from miml_jax.bags import Bags


class Question(NamedTuple):
    """What to ask, and of which bag."""

    kind: str
    bag: int
    region: int = (
        -1
    )  # which region; of a `point`, which sampled pixel; of an `example`, which class


def _place(values: Array, question: Question) -> tuple[int, ...]:
    return (question.bag, question.region)[: np.ndim(values)]


def _at(every: "Values", question: Question) -> Array:
    values = np.asarray(getattr(every, question.kind))
    return values[_place(values, question)]


def _updated(every: "Either", question: Question, value: Array) -> "Either":
    values = np.array(getattr(every, question.kind))
    values[_place(values, question)] = value
    return type(every)(**every._asdict() | {question.kind: values})


class PerQuestion(NamedTuple):
    """A value for every candidate: its score, its seconds, or whether it may be asked."""

    tag: Array  # [bag]
    region: Array  # [bag, region]
    segmentation: Array  # [bag]

    def at(self, question: Question) -> Array:
        return _at(self, question)

    def updated(self, question: Question, value: Array) -> "PerQuestion":
        return _updated(self, question, value)


class PerPixelQuestion(NamedTuple):
    """The same for a pool of images, which has three more kinds."""

    tag: Array
    region: Array
    segmentation: Array
    point: Array  # [bag, pixel]
    example: Array  # [bag, class]: the bag is where the search begins
    fix: Array  # [bag]

    def at(self, question: Question) -> Array:
        return _at(self, question)

    def updated(self, question: Question, value: Array) -> "PerPixelQuestion":
        return _updated(self, question, value)


Values = PerQuestion | PerPixelQuestion
Either = TypeVar("Either", bound=Values)


def like(model: Either, values: Values) -> Either:
    """The kinds of `values` that `model` has."""
    return type(model)(*values[: len(model)])


class Strokes(NamedTuple):
    """Pixels that a person has named in one image, at its own size."""

    bag: int
    places: np.ndarray  # [pixel, 2] rows and columns
    labels: np.ndarray  # [pixel]


def by_kind(bags: Bags, tag: Array, region: Array, segmentation: Array) -> PerQuestion:
    """One value for all questions of each kind."""
    count = len(bags.mask)
    return PerQuestion(
        np.full(count, tag), np.full(bags.mask.shape, region), np.full(count, segmentation)
    )


def best(scores: Values, allowed: Values) -> Question | None:
    """The allowed question with the highest score, or None if none is worth asking (above 0)."""
    top, choice = 0.0, None
    for kind, values, mask in zip(allowed._fields, scores, allowed, strict=False):
        values = np.where(np.asarray(mask) & ~np.isnan(values), values, -np.inf)
        place = np.unravel_index(np.argmax(values), values.shape)
        if values[place] > top:
            top, choice = values[place], Question(kind, *map(int, place))
    return choice
