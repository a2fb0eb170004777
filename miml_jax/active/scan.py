"""A whole run as one compiled function."""

import dataclasses
from collections.abc import Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from miml_jax import ridge
from miml_jax.active import loop
from miml_jax.active.annotator import AnyAnnotator
from miml_jax.active.learn import refitted, row_count, with_table_of
from miml_jax.active.state import State
from miml_jax.active.step import Info, Score, Seconds, charged_by, checked_seconds, step
from miml_jax.bags import NO_ANSWER
from miml_jax.errors import InputError
from miml_jax.kernels import as_pytree
from miml_jax.numerics.arrays import Integer, Scalar
from miml_jax.numerics.capacity import Capacity
from miml_jax.numerics.tracing import is_concrete, largest_in_batch, with_static_integers
from miml_jax.questions import Question, Values
from miml_jax.questions.observations import Known
from miml_jax.questions.values import NO_QUESTION, as_values
from miml_jax.status import Status, warn

# The fields of a state that a step changes. The scan carries only these.
_CHANGING = (
    "observations",
    *Known._fields,
    "belief",
    "weighing",
    "status",
    "fitted",
    "spent",
    "answers",
    "asked_without_result",
)
_OF_THE_KERNEL = ("kernel_rows", "space", "embedding")
_MOST_NEW_ROWS = 8192  # of pixels that a run makes room for, unless `start` was given a capacity


def _enough_steps(state: State, kinds: Collection[str], paid: Values, budget: Scalar) -> int:
    """One more than the answers that can fit, so that the last step says why the run ended."""
    if not is_concrete(paid, budget):
        raise InputError(
            "The budget or the seconds are traced, so the number of steps cannot follow from them. "
            "Pass `steps`: the most questions that a run may ask."
        )
    seconds = np.concatenate([[np.inf], *(np.ravel(paid[name]) for name in kinds)])
    every_question = seconds.size + state.annotations.tags.size
    return 1 + int(min(1.000001 * float(budget) / seconds[seconds > 0].min(), every_question))


def with_room_for(state: State, steps: int, kinds: Collection[str] | None = None) -> State:
    """With a fixed capacity that holds so many more answers, as a scan needs."""
    if state.method.capacity is None:
        rules = [state.rules[name] for name in loop.default_kinds(state, kinds)]
        width, size = state.bags.mask.shape[1], len(state.observations.bags)
        with jax.ensure_compile_time_eval():
            counts = (
                row_count(state.observations),
                ridge.count(state.bags.mask, state.annotations).tags,
            )
        is_bounded = is_concrete(counts) and not any(kind.is_own for kind in rules)
        labels, tags = map(int, counts) if is_bounded else (size, state.annotations.tags.size)
        if state.bags.row_width:
            width = max(
                [kind.marking.most if not kind.is_own else width for kind in rules], default=0
            )
            state = with_table_of(state, labels + min(steps * width, _MOST_NEW_ROWS))
        everything = Capacity(len(state.observations.bags), state.annotations.tags.size)
        capacity = Capacity(labels + steps * width, tags + steps).at_most(everything)
        state = state._replace(method=dataclasses.replace(state.method, capacity=capacity))
    # The model of another learner takes the shapes of the capacity.
    return state if state.learner is None else refitted(state, row_count(state.observations))


@partial(jax.jit, static_argnames=("kinds", "steps"))
def _scan(
    state: State, key: PRNGKeyArray, options: dict[str, Any], kinds: tuple[str, ...], steps: int
) -> tuple[dict[str, Any], Info]:
    score = options.pop("score") or (lambda _: None)

    def changing(state: State) -> dict[str, Any]:
        return {
            field: getattr(state, field)
            for field in _CHANGING + _OF_THE_KERNEL * state.method.learns_kernel
        }

    def ask_and_tell(carry: tuple, number: Integer) -> tuple[tuple, Info]:
        fields, status, before = carry
        # In a batch, a run that has ended waits for the others with nothing left to spend.
        has_ended = status != int(Status.OK)
        own: dict[str, Any] = options | {"budget": jnp.where(has_ended, -1.0, options["budget"])}
        draw = jax.random.fold_in(key, number)
        after, info = step(state._replace(**fields), draw, kinds=kinds, **own)
        status, latest = jnp.where(has_ended, status, info.status), score(after)
        info = info._replace(status=status, score=latest, score_before=before)
        return (changing(after), status, latest), info

    def wait(carry: tuple, number: Integer) -> tuple[tuple, Info]:
        fields, status, latest = carry
        nothing, zero = jnp.int32(NO_QUESTION), jnp.float32(0)
        answer = jnp.full(state.bags.mask.shape[1], NO_ANSWER, jnp.int32)
        question = Question(nothing, nothing, nothing)
        return carry, Info(question, answer, zero, fields["spent"], status, zero, latest, latest)

    # A gradient recomputes each step, so that it stores only what the scan carries.
    @partial(jax.checkpoint, prevent_cse=False)
    def one_step(carry: tuple, number: Integer) -> tuple[tuple, Info]:
        any_is_running = largest_in_batch(jnp.int32(carry[1] == int(Status.OK)))
        return jax.lax.switch(any_is_running, [wait, ask_and_tell], carry, number)

    first = changing(state), state.status, score(state)
    (fields, _, _), infos = jax.lax.scan(one_step, first, jnp.arange(steps))
    return fields, infos


def run(
    state: State,
    key: PRNGKeyArray,
    annotator: AnyAnnotator,
    strategy: loop.Strategy,
    budget: Scalar = np.inf,
    *,
    steps: int | None = None,
    kinds: Collection[str] | None = None,
    seconds: Seconds = None,
    charged: Seconds = None,
    allowed: Any = None,
    score: Score | None = None,
    temperature: Scalar | None = None,
) -> tuple[State, Info]:
    """A `lax.scan` of `step`, until the `budget` is spent or no question is worth asking.

    It returns the last state, and each step's `Info`. The steps after the end ask nothing, and
    their status says why it came. A last status of OK means that `steps` ran out first.

    Args:
        steps: the length of the scan. By default it follows from the budget and the least seconds.
    """
    kinds, charged = loop.default_kinds(state, kinds), charged_by(annotator, charged)
    questions = loop.candidates(state, kinds)
    shapes = {name: np.empty(rows.shape, bool) for name, rows in questions.items()}
    with jax.ensure_compile_time_eval():  # so that constant seconds give the steps under `jit` too
        prices = loop.priced(state, shapes, seconds)
        paid = prices if charged is None else loop.priced(state, shapes, charged)
    seconds, charged = (checked_seconds(state, questions, values) for values in (prices, paid))
    if is_concrete(budget) and not budget >= 0:
        raise InputError(f"The budget is {budget}, but must be 0 or more seconds.")
    steps = _enough_steps(state, kinds, paid, budget) if steps is None else steps
    options: dict[str, Any] = {
        "annotator": as_pytree(annotator) if callable(annotator) else annotator,
        "strategy": with_static_integers(as_pytree(strategy)),
        "score": None if score is None else as_pytree(score),
        "budget": budget,
        "seconds": seconds,
        "charged": charged,
        "allowed": as_values(allowed or {}, state.kinds),
        "temperature": temperature,
    }
    try:
        fields, infos = _scan(with_room_for(state, steps, kinds), key, options, kinds, steps)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise InputError(
            "`run` compiles the strategy, the annotator, the learner and the score, so they have "
            "to be written in JAX. `simulate` also takes NumPy code."
        ) from error
    if steps and is_concrete(infos):
        first, last = np.asarray(infos.status)[[0, -1]]
        if last >= Status.NAN_SCORES or first in (Status.NOTHING_OPEN, Status.NOT_WORTH_ASKING):
            warn(last)
    return state._replace(**fields), infos
