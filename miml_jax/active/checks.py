"""Whether a question and its answer fit a pool: a status, which the host turns into an error."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float

from miml_jax.active.state import State
from miml_jax.bags import NO_CLASS, UNLABELLED
from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array, Flag, Integer
from miml_jax.numerics.tracing import is_concrete
from miml_jax.questions import About, Form, Observations, Question, Rules, check_kinds
from miml_jax.questions.observations import DOT
from miml_jax.status import Status


def as_numbers(value: Any, what: str) -> Float[Array, "..."]:
    """Floats, so that 1.7 can be told from 1."""
    try:
        jnp.asarray(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{what} takes whole numbers, not {value!r}.") from None
    return jnp.asarray(value, jnp.float32)


def _is_index(value: Any, first: Any, stop: Any) -> Bool[Array, "..."]:
    return (first <= value) & (value < stop) & (value // 1 == value)


def _first_of(*faults: tuple[Flag, Status]) -> Integer:
    """The status of the first condition that does not hold."""
    return jnp.select([~holds for holds, _ in faults], [int(s) for _, s in faults], int(Status.OK))


def read_question(state: State, question: Question) -> Question:
    """With numbers, and with the name of its kind in place of a code, unless that is traced."""
    kind, place = question.kind, [as_numbers(part, "A question") for part in question[1:]]
    if any(part.ndim for part in place):
        raise InputError(f"A question is about one bag and one region, unlike {question}.")
    if is_concrete(kind):
        kind = kind if isinstance(kind, str) else np.asarray(kind).tolist()
        is_code = kind in range(len(state.kinds))
        check_kinds([kind := state.kinds[int(kind)] if is_code else str(kind)], state.kinds)
    return Question(kind, *place)


def place_fault(state: State, kind: Rules, question: Question) -> Integer:
    _, bag, index = question
    rows, mask = state.asked_without_result[kind.name], state.bags.regions.mask
    has_region = _is_index(index, 0, rows.shape[1]) if rows.ndim == 2 else jnp.array(True)
    if kind.about is About.REGION:
        has_region &= mask[bag.astype(int), index.astype(int)]
    has_bag = _is_index(bag, 0, len(mask))
    return _first_of((has_bag, Status.UNKNOWN_BAG), (has_region, Status.UNKNOWN_REGION))


def shaped_answer(
    state: State, kind: Rules, bag: Any, answer: Float[Array, "..."]
) -> Float[Array, "..."]:
    """In the shape of its kind. A code stands for a pair, and a mask may leave the padding out."""
    mask = state.bags.mask[jnp.asarray(bag, int)]
    if answer.shape == (shape := kind.answer_shape(len(mask))):
        return answer
    if kind.form is Form.MASK and answer.ndim == 1 and 0 < len(answer) < len(mask):
        padded = jnp.where(mask, answer[jnp.cumsum(mask) - 1], UNLABELLED)
        return jnp.where(mask.sum() == len(answer), padded, jnp.nan)
    if kind.form is not Form.MASK and answer.size == 1:
        return jnp.full(shape, jnp.where(bool(shape) & (answer >= 0), jnp.nan, answer).reshape(()))
    wanted = {
        Form.LABEL: "one label",
        Form.MASK: f"a label for each of up to {len(mask)} instances",
    }
    raise InputError(
        f"A {kind.name} takes {wanted.get(kind.form, 'two numbers')}, and not an array of shape "
        f"{answer.shape}."
    )


def answer_fault(state: State, kind: Rules, answer: Float[Array, "..."]) -> Integer:
    (bags, instances), classes = state.bags.mask.shape, state.annotations.tags.shape[1]
    stops = {Form.CLICK: [bags, instances], Form.STROKE: [instances, classes]}
    is_valid = _is_index(answer, NO_CLASS, np.array(stops.get(kind.form, classes)))
    is_valid &= (answer != UNLABELLED) | (kind.form is Form.MASK)
    if kind.form is Form.CLICK:
        is_valid &= (answer[0] < 0) | (answer[1] >= 0)
    return _first_of((is_valid.all(), Status.INVALID_ANSWER))


def rows_fault(state: State, rows: Observations) -> Integer:
    (bags, classes), real = state.annotations.tags.shape, rows.bags >= 0
    is_tag, width = rows.places[:, 0] < 0, state.bags.row_width
    if rows.features.shape[1] < width:
        raise InputError(f"Observations take {width} features, not {rows.features.shape[1]}.")
    has_place = is_tag | (rows.places[:, 1] >= 0) & (
        bool(width) or rows.places[:, 1] < state.bags.mask.shape[1]
    )
    is_label = _is_index(rows.labels, NO_CLASS * ~is_tag, classes)
    is_label &= jnp.isfinite(rows.weights) & jnp.isfinite(rows.features).all(axis=1)
    is_label &= _is_index(rows.roles, 0, DOT + 1) & _is_index(rows.people, 0, np.inf)
    return _first_of(
        ((rows.bags < bags).all(), Status.UNKNOWN_BAG),
        (has_place.all(where=real), Status.UNKNOWN_REGION),
        (is_label.all(where=real), Status.INVALID_ANSWER),
    )


def refuse(fault: Integer, state: State, *given: Any) -> None:
    """Raises on the host, unless all is well. `given` are a question and any answer, or nothing."""
    if is_concrete(fault) and int(fault) != Status.OK:
        (bags, instances), classes = state.bags.mask.shape, state.annotations.tags.shape[1]
        what = " with the answer ".join(map(str, given)) or "An observation"
        raise InputError(
            f"{what} does not fit {bags} bags of up to {instances} instances and {classes} "
            f"classes, all counted from 0. {Status(int(fault)).message}"
        )


def require_regions(state: State, who: str) -> None:
    if state.bags.regions is not state.bags:
        raise InputError(f"{who} needs bags of regions, and these are of pixels.")
