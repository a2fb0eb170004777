"""A run on the host, step by step, so that its parts need not trace."""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from miml_jax.active import loop
from miml_jax.active.annotator import AnyAnnotator
from miml_jax.active.batch import choose_batch
from miml_jax.active.state import State
from miml_jax.active.step import (
    Seconds,
    Tell,
    answerable_questions,
    charged_by,
    checked_seconds,
    receive,
    step,
)
from miml_jax.errors import InputError
from miml_jax.questions import Question
from miml_jax.questions.choice import Choice
from miml_jax.questions.values import NO_QUESTION, named, view
from miml_jax.status import Status, warn

MARK_SECONDS = 150.0  # the protocol scores a run this often


class Step(NamedTuple):
    question: Question
    answer: Any
    seconds: float  # charged for this answer
    spent: float  # in all, this answer included
    state: State  # after the answer


def simulate(
    state: State,
    annotator: AnyAnnotator,
    strategy: loop.Strategy,
    budget: float,
    seed: int = 0,
    *,
    kinds: Collection[str] | None = None,
    seconds: Seconds = None,
    charged: Seconds = None,
    reprice: Callable[[Question, float], Seconds] | None = None,
    batch: float | None = None,
    condition: bool = True,
    tell: Tell = loop.tell,
    timed: Callable[[], float | None] = lambda: None,
) -> Iterator[Step]:
    """`run` as a generator: the same `step`s, with the key `jax.random.key(seed)`.

    The `budget` counts from here. `reprice` is told each answer's time and returns new `seconds`.
    With `batch`, that many seconds of questions are chosen at a time, by `choose_batch`.
    `timed` gives the seconds of the last answer, where they could not be `charged` beforehand.
    """
    kinds, charged = loop.default_kinds(state, kinds), charged_by(annotator, charged)
    state = state._replace(spent=np.float32(0), answers=np.int32(0))
    questions = loop.candidates(state, kinds)
    expected = checked_seconds(state, questions, seconds)
    paid = expected if charged is None else checked_seconds(state, questions, charged)
    spent, waiting = 0.0, list[Question]()
    for number in itertools.count():
        key = jax.random.fold_in(jax.random.key(seed), number)
        if batch is None:
            options: dict[str, Any] = {"kinds": kinds, "seconds": expected, "charged": paid}
            state, info = step(state, key, annotator, strategy, budget, tell=tell, **options)
        else:
            if not waiting:
                questions = answerable_questions(state, annotator, kinds, None)
                room = min(batch, budget - spent + 1e-6)
                waiting = choose_batch(
                    state, strategy, key, room, expected, kinds, questions, condition
                )
            if not waiting:
                return
            kind, *place = waiting.pop(0)
            choice = Choice(Question(state.kinds.index(kind), *place), int(Status.OK))
            state, info = receive(state, choice, key, annotator, budget, paid, kinds, tell)
        if info.status == Status.NAN_SCORES:
            raise InputError(Status.NAN_SCORES.message)
        if info.question.kind == NO_QUESTION:
            if number == 0 and info.status != Status.OUT_OF_BUDGET:
                warn(info.status)
            return
        question = named(info.question, state.kinds)
        assert question is not None
        taken = (own := timed()) or float(view(paid, state.kinds).at(question))
        spent += taken
        if own:
            if spent > budget + 1e-6:
                return
            state = state._replace(spent=np.float32(spent))
        if reprice is not None:
            expected = reprice(question, taken)
        yield Step(question, state.rules[question.kind].answer_in(info.answer), taken, spent, state)


def marks(budget: float, every: float = MARK_SECONDS) -> list[float]:
    """0, `every`, … and the budget itself."""
    return [*np.arange(0.0, budget, every).tolist(), float(budget)]


def states_at(
    start: State, steps: Iterable[Step], times: Iterable[float]
) -> Iterator[tuple[float, State]]:
    """At each of the rising `times`, the state after the answers that were complete by then."""
    waiting, state = list(times), start
    for taken in steps:
        while waiting and taken.spent > waiting[0] + 1e-6:
            yield waiting.pop(0), state
        state = taken.state
    yield from ((time, state) for time in waiting)
