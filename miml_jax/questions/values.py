"""One question, and a value for every question."""

import collections
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from jaxtyping import Int, Shaped

from miml_jax.bags import Bags
from miml_jax.numerics.arrays import Array, Integer
from miml_jax.numerics.tracing import namespace

NO_QUESTION = -1  # the code of the kind, where compiled code asks nothing


class Question(NamedTuple):
    """What to ask, and of which bag.

    `kind` is a name, or its index in `state.kinds`: compiled code returns the latter. `region` is,
    for a `point`, the sampled pixel; for an `example`, the class.
    """

    kind: Any
    bag: Any
    region: Any = -1


def _flatten(question: Question) -> tuple[tuple, str | None]:
    """A kind's name is static, so that a question with one can be passed to `jit` and `vmap`."""
    is_named = isinstance(question.kind, str)
    return (tuple(question[1:]), question.kind) if is_named else (tuple(question), None)


jax.tree_util.register_pytree_node(
    Question, _flatten, lambda name, parts: Question(*(parts if name is None else (name, *parts)))
)


def _entry(values: Any, question: Question) -> Shaped[Array, ""]:
    return values[(question.bag, question.region)[: values.ndim]]


def _at(every: "Values", question: Question) -> Shaped[Array, ""]:
    xp = namespace(every, question)
    if isinstance(question.kind, str):
        return _entry(xp.asarray(getattr(every, question.kind)), question)
    if xp is np:
        return _entry(np.asarray(every[int(question.kind)]), question)
    return xp.stack([_entry(xp.asarray(values), question) for values in every])[question.kind]


def _updated(every: "Either", question: Question, value: Any) -> "Either":
    xp = namespace(every, question, value)
    code = every._fields.index(question.kind) if isinstance(question.kind, str) else question.kind

    def with_value(index: int, values: Any) -> Shaped[Array, "bag ..."]:
        is_it = (code == index) & (xp.arange(len(values)) == question.bag)
        if values.ndim == 2:
            is_it = is_it[:, None] & (xp.arange(values.shape[1]) == question.region)
        return xp.where(is_it, xp.asarray(value, values.dtype), values)

    return type(every)(*(with_value(*pair) for pair in enumerate(map(xp.asarray, every))))


class PerQuestion(NamedTuple):
    """A value for every candidate: its score, its seconds, or whether it may be asked."""

    tag: Shaped[Array, "bag"]
    region: Shaped[Array, "bag region"]
    segmentation: Shaped[Array, "bag"]

    def at(self, question: Question) -> Shaped[Array, ""]:
        return _at(self, question)

    def updated(self, question: Question, value: Any) -> "PerQuestion":
        return _updated(self, question, value)


class PerPixelQuestion(NamedTuple):
    """The same for a pool of images, which has three more kinds."""

    tag: Shaped[Array, "bag"]
    region: Shaped[Array, "bag region"]
    segmentation: Shaped[Array, "bag"]
    point: Shaped[Array, "bag pixel"]
    example: Shaped[Array, "bag classes"]  # the bag is where the search begins
    fix: Shaped[Array, "bag"]

    def at(self, question: Question) -> Shaped[Array, ""]:
        return _at(self, question)

    def updated(self, question: Question, value: Any) -> "PerPixelQuestion":
        return _updated(self, question, value)


Values = PerQuestion | PerPixelQuestion
Either = TypeVar("Either", bound=Values)


@functools.cache
def values_type(kinds: tuple[str, ...]) -> Any:
    """The class with a field for each of these `kinds`, which may include a user's own."""
    for built_in in (PerQuestion, PerPixelQuestion):
        if kinds == built_in._fields:
            return built_in
    fields = collections.namedtuple("PerQuestion", kinds)  # type: ignore[misc]
    return type("PerQuestion", (fields,), {"at": _at, "updated": _updated, "__slots__": ()})


def like(model: Either, values: Values) -> Either:
    """The kinds of `values` that `model` has."""
    return type(model)(*values[: len(model)])


def both(first: Values, second: Values) -> Any:
    """The questions that both allow, of the kinds that both have."""
    xp = namespace(first, second)
    return type(min(first, second, key=len))(*map(xp.logical_and, first, second))


class Strokes(NamedTuple):
    """Pixels that a person has named in one image, at its own size."""

    bag: int
    places: Int[np.ndarray, "pixel 2"]  # rows and columns
    labels: Int[np.ndarray, "pixel"]


def by_kind(bags: Bags, tag: Any, region: Any, segmentation: Any) -> PerQuestion:
    """One value for all questions of each kind."""
    full, count = namespace(tag, region, segmentation).full, len(bags.mask)
    return PerQuestion(full(count, tag), full(bags.mask.shape, region), full(count, segmentation))


def flattened(values: Sequence[Any], xp: Any) -> Shaped[Array, "question"]:
    """All the values in a row, kind after kind."""
    return xp.concatenate([xp.ravel(xp.asarray(rows)) for rows in values])


def question_at(values: Values, index: Integer) -> Question:
    """The question at an `index` of `flattened(values)`, with the code of its kind."""
    xp = namespace(index)
    starts = xp.asarray(np.cumsum([0, *(np.size(rows) for rows in values[:-1])]))
    widths = xp.asarray([np.shape(rows)[1] if np.ndim(rows) == 2 else 0 for rows in values])
    kind = xp.sum(starts[1:] <= index)
    bag, region = xp.divmod(index - starts[kind], xp.maximum(widths[kind], 1))
    return Question(kind, bag, xp.where(widths[kind] > 0, region, -1))


def named(question: Question, kinds: tuple[str, ...]) -> Question | None:
    """A question with a code, as the host has it: with a name and plain numbers, or None."""
    kind, bag, region = map(int, question)
    return None if kind == NO_QUESTION else Question(kinds[kind], bag, region)
