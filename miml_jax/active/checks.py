"""Whether a question and its answer fit a pool: an error on the host, a status under a trace."""

from typing import Any

import numpy as np
from jaxtyping import Float

from miml_jax.active.state import State
from miml_jax.bags import NO_CLASS, UNLABELLED
from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array, Integer
from miml_jax.numerics.tracing import is_traced, namespace
from miml_jax.questions import Question, check_kinds
from miml_jax.status import Status

_ANSWERED_BY_A_PLACE = ("example", "fix")


def as_numbers(value: Any, what: str) -> Float[Array, "..."]:
    """Floats, so that 1.7 can be told from 1."""
    xp = namespace(value)
    if xp is np and np.asarray(value).dtype.kind not in "biuf":
        raise InputError(f"{what} takes whole numbers, not {value!r}.")
    return xp.asarray(value, float)


def _is_index(value: Any, first: int, stop: int) -> Any:
    return (first <= value) & (value < stop) & (value // 1 == value)


def with_name(state: State, question: Question) -> Question:
    """`question` with the name of its kind in place of a code, unless that is traced."""
    kind = question.kind
    if is_traced(kind):
        return question
    if not isinstance(kind, str):
        code = as_numbers(kind, "A kind's code")
        known = code.ndim == 0 and _is_index(code, 0, len(state.kinds))
        kind = state.kinds[int(code)] if known else str(kind)
    check_kinds([kind], state.kinds)
    return question._replace(kind=kind)


def _row_length(state: State, kind: str) -> int | None:
    """How many questions of this kind a bag has, where it has several."""
    if state.images is not None and kind in ("point", "example"):
        return (state.images.marked.covered if kind == "point" else state.annotations.tags).shape[1]
    rows = state.bags.mask if kind == "region" else getattr(state.asked_without_result, kind, None)
    return rows.shape[1] if rows is not None and rows.ndim == 2 else None


def place_fault(state: State, question: Question) -> Integer:
    """Of a question with a named kind."""
    bag, index = (as_numbers(part, "A question") for part in question[1:])
    if bag.ndim or index.ndim:
        raise InputError(f"A question is about one bag and one region, unlike {question}.")
    xp, length = namespace(state.bags.mask, question), _row_length(state, question.kind)
    has_bag = _is_index(bag, 0, len(state.bags.mask))
    has_region = True if length is None else _is_index(index, 0, length)
    if question.kind == "region":
        place = (xp.where(has_bag & has_region, part, 0).astype(int) for part in (bag, index))
        has_region &= xp.asarray(state.bags.mask)[tuple(place)]
    of_region = xp.where(has_region, int(Status.OK), int(Status.UNKNOWN_REGION))
    return xp.where(has_bag, of_region, int(Status.UNKNOWN_BAG))


def shaped_answer(state: State, question: Question, answer: Any) -> Float[Array, "..."]:
    """`answer` in the shape of its kind. On the host, the padding's labels may be left out."""
    answer, width = as_numbers(answer, "An answer"), state.bags.mask.shape[1]
    if question.kind in _ANSWERED_BY_A_PLACE:
        return answer
    if not state.kinds_by_name()[question.kind].labels_every_region:
        if answer.size != 1:
            raise InputError(f"A {question.kind} takes one label, not {answer.size}.")
        return answer.reshape(())
    if not is_traced(state.bags.mask, question, answer) and answer.ndim == 1:
        real = np.asarray(state.bags.mask)[int(question.bag)]
        if len(answer) == real.sum():
            padded = np.full(width, float(UNLABELLED))
            padded[real] = answer
            return padded
    if answer.shape != (width,):
        raise InputError(
            f"A {question.kind} takes a label for each of the bag's regions, of which there are up "
            f"to {width}, and not an array of shape {answer.shape}."
        )
    return answer


def answer_fault(state: State, question: Question, answer: Float[Array, "..."]) -> Integer:
    if question.kind in _ANSWERED_BY_A_PLACE:
        return int(Status.OK)
    is_label = _is_index(answer, NO_CLASS, state.annotations.tags.shape[1])
    is_valid = (is_label & ((answer != UNLABELLED) | bool(answer.ndim))).all()
    return namespace(answer).where(is_valid, int(Status.OK), int(Status.INVALID_ANSWER))


def refuse(fault: Integer, state: State, question: Question, answer: Any = None) -> None:
    """Raises on the host, unless all is well."""
    if is_traced(fault) or fault == Status.OK:
        return
    (bags, regions), classes = state.bags.mask.shape, state.annotations.tags.shape[1]
    given = f"{question}" if answer is None else f"The answer {answer} to {question}"
    raise InputError(
        f"{given} does not fit {bags} bags of up to {regions} regions and {classes} classes, all "
        f"counted from 0. {Status(int(fault)).message}"
    )
