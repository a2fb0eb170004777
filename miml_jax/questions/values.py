"""One question, and a value for every question."""

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int, Shaped

from miml_jax.numerics.arrays import Array, Integer
from miml_jax.numerics.tracing import to_host

NO_QUESTION = -1  # the code of the kind, where compiled code asks nothing

# By the name of its kind, an array with a row for each bag: scores, seconds, or what may be asked.
Values = dict[str, Any]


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


def code_of(question: Question, kinds: Sequence[str]) -> Integer:
    return kinds.index(question.kind) if isinstance(question.kind, str) else question.kind


def is_at(rows: Shaped[Array, "bag ..."], question: Question) -> Bool[jax.Array, "bag ..."]:
    """Which entry of one kind's `rows` has the bag and the region of the `question`."""
    places = zip(jnp.indices(rows.shape), question[1:], strict=False)
    return jnp.stack([index == own for index, own in places]).all(axis=0)


@jax.jit
def _at(every: Any, question: Question) -> Shaped[Array, ""]:
    entries = [rows[question[1 : 1 + rows.ndim]] for rows in every]
    return jnp.stack(entries)[code_of(question, every._fields)]


@jax.jit
def _updated(every: Any, question: Question, value: Any) -> Any:
    code = code_of(question, every._fields)
    return every._make(
        jnp.where((code == index) & is_at(rows, question), jnp.asarray(value, rows.dtype), rows)
        for index, rows in enumerate(every)
    )


class PerQuestion(NamedTuple):
    """A view of `Values` with a field for each kind. A pool with more kinds has more fields."""

    tag: Shaped[Array, "bag"]
    region: Shaped[Array, "bag region"]
    segmentation: Shaped[Array, "bag"]

    def at(self, question: Question) -> Shaped[Array, ""]:
        return to_host(_at(self, question))[()]

    def updated(self, question: Question, value: Any) -> "PerQuestion":
        return to_host(_updated(self, question, value))


@functools.cache
def _view_type(kinds: tuple[str, ...]) -> Any:
    if kinds == PerQuestion._fields:
        return PerQuestion
    methods = {"at": PerQuestion.at, "updated": PerQuestion.updated, "__slots__": ()}
    return type("PerQuestion", (collections.namedtuple("PerQuestion", kinds),), methods)  # type: ignore[misc]


def view(values: Values, kinds: Sequence[str]) -> Any:
    """The `PerQuestion` of `values`, with its fields in the order of `kinds`."""
    own = tuple(kind for kind in kinds if kind in values)
    return _view_type(own)(*(values[kind] for kind in own))


def as_values(given: Any, kinds: Sequence[str]) -> Values:
    """A mapping, a `PerQuestion`, or arrays in the order of `kinds`. Other kinds are left out."""
    if not isinstance(given, Mapping):
        given = dict(zip(getattr(given, "_fields", kinds), given, strict=False))
    return {kind: given[kind] for kind in kinds if kind in given}


class Strokes(NamedTuple):
    """Pixels that a person has named in one image, at its own size."""

    bag: int
    places: Int[np.ndarray, "pixel 2"]  # rows and columns
    labels: Int[np.ndarray, "pixel"]


def flattened(values: Sequence[Any]) -> Shaped[jax.Array, "question"]:
    """All the values of a `PerQuestion` in a row, kind after kind."""
    return jnp.concatenate([jnp.ravel(rows) for rows in values])


def question_at(values: Sequence[Any], index: Integer) -> Question:
    """The question at an `index` of `flattened(values)`, with the code of its kind."""
    starts = jnp.cumsum(jnp.array([0, *(rows.size for rows in values[:-1])]))
    widths = jnp.array([rows.shape[1] if rows.ndim == 2 else 0 for rows in values])
    kind = jnp.sum(starts[1:] <= index)
    bag, region = jnp.divmod(index - starts[kind], jnp.maximum(widths[kind], 1))
    return Question(kind, bag, jnp.where(widths[kind] > 0, region, -1))


def named(question: Question, kinds: Sequence[str]) -> Question | None:
    """A question with a code, as the host has it: with a name and plain numbers, or None."""
    kind, bag, region = map(int, question)
    return None if kind == NO_QUESTION else Question(kinds[kind], bag, region)


class Objects(NamedTuple):
    """An answer that outlines objects in an image, or dots them. Each dot is an object's number."""

    places: Int[np.ndarray, "pixel 2"]
    labels: Int[np.ndarray, "pixel"]
    numbers: Int[np.ndarray, "pixel"]  # from 1; 0 where there is no object
    seconds: float | None = None  # that a simulated person took
