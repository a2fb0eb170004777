"""One question and its answer. `scan.run` scans this, and `simulation.simulate` loops over it."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

from miml_jax.active import checks, loop
from miml_jax.active.annotator import AnyAnnotator, can_answer
from miml_jax.active.beliefs import expected_of
from miml_jax.active.hand import Hand, interrupts
from miml_jax.active.learn import first_fault
from miml_jax.active.state import State
from miml_jax.bags import NO_ANSWER
from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array, Flag, Integer, Scalar
from miml_jax.numerics.tracing import is_concrete, switch, to_host
from miml_jax.questions import STROKES, Question, Rules, Values
from miml_jax.questions.choice import Choice, only_if
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import NO_QUESTION, named, view
from miml_jax.status import Status

# The seconds of every question, as `Values` or a `PerQuestion`, or a cost model that gives them.
Seconds = Any
Score = Callable[[State], Any]
Tell = Callable[[State, Question, Any], State]
_ROUNDING = 1 + 1e-6  # seconds that add up to the budget may round to just above it


class Info(NamedTuple):
    """What a step did. From `run`, every field has a first axis for the steps."""

    question: Question  # with the code of its kind; −1 in all three if nothing was asked
    answer: Int[Array, "*step instance"]  # a label or a pair is repeated to this length
    seconds: Float[Array, "*step"]  # paid for this answer
    spent: Float[Array, "*step"]  # in all, this answer included
    status: Int[Array, "*step"]  # OK, or why nothing was asked or learned
    log_probability: Float[Array, "*step"]  # of the question, where it was drawn at a temperature
    score: Any = None  # after the answer
    score_before: Any = None

    def score_at(self, times: Float[Array, "time"]) -> Any:
        """The score after the answers that were complete by each time, for one run or a batch."""
        is_done = self.spent[..., None, :] <= _ROUNDING * jnp.asarray(times)[:, None]
        done, axis = jnp.sum(is_done, axis=-1), self.spent.ndim - 1

        def at_times(before: Any, after: Any) -> Any:
            history = jnp.concatenate([jnp.take(before, np.array([0]), axis), after], axis)
            places = done.reshape(*done.shape, *[1] * (history.ndim - done.ndim))
            return jnp.take_along_axis(history, places, axis)

        return jax.tree.map(at_times, self.score_before, self.score)


@jax.jit
def _are_positive(seconds: Values, questions: Values) -> Flag:
    return jnp.stack([(seconds[k] > 0).all(where=rows) for k, rows in questions.items()]).all()


def checked_seconds(state: State, questions: Values, seconds: Seconds) -> Values:
    """`loop.priced`, for questions that are to be paid for."""
    values = loop.priced(state, questions, seconds)
    if is_concrete(are_positive := _are_positive(values, questions)) and not are_positive:
        raise InputError("Every open question has to take some seconds above 0.")
    return values


def charged_by(annotator: AnyAnnotator, charged: Seconds) -> Seconds:
    """Unless told otherwise, a run pays the hand's own seconds."""
    return annotator.seconds if charged is None and isinstance(annotator, Hand) else charged


@jax.jit
def within(allowed: Values, seconds: Values, budget: Scalar, spent: Scalar = 0.0) -> Values:
    """The `allowed` questions that fit what is left of a `budget`."""
    return {k: rows & (seconds[k] <= _ROUNDING * budget - spent) for k, rows in allowed.items()}


def answerable_questions(
    state: State, annotator: AnyAnnotator, kinds: Collection[str] | None, allowed: Any
) -> Values:
    """The open ones of the `allowed`, less those that a simulated annotator has no truth for."""
    questions = loop.candidates(state, kinds, allowed)
    if isinstance(annotator, Annotator):
        return can_answer(annotator.truth, questions, state.method)
    return questions


@partial(jax.jit, static_argnames="kind")
def _simulated(state: State, annotator: Annotator, kind: Rules, question: Question) -> Array:
    shown = expected_of(state, question.bag).labels()
    return kind.simulate(annotator, state.annotations, question, shown)


@partial(jax.jit, static_argnames="kind")
def _repeated(state: State, kind: Rules, bag: Integer, said: Array) -> Float[Array, "instance"]:
    return jnp.resize(checks.shaped_answer(state, kind, bag, said), state.bags.mask.shape[1:])


def _answer(
    state: State,
    annotator: AnyAnnotator,
    question: Question,
    kinds: Collection[str],
    key: PRNGKeyArray,
) -> Float[Array, "instance"]:
    """The annotator is called with the name of the kind, so it may branch on that in Python."""

    def nothing() -> Float[Array, "instance"]:
        return np.full(state.bags.mask.shape[1], NO_ANSWER, np.float32)

    def to_kind(kind: Rules) -> Float[Array, "instance"]:
        asked = question._replace(kind=kind.name)
        if not isinstance(annotator, Annotator):
            said = annotator(state.annotations, asked, jax.random.fold_in(key, 2))
        elif kind.is_own:  # it may be written in NumPy
            said = kind.simulate(annotator, state.annotations, asked, nothing())
        else:
            said = _simulated(state, annotator, kind, asked)
        return _repeated(state, kind, question.bag, checks.as_numbers(said, "An answer"))

    own = [partial(to_kind, k) if k.name in kinds else nothing for k in state.method.kinds]
    return switch(question.kind - NO_QUESTION, [nothing, *own])


@jax.jit
def _paid(
    choice: Choice, charged: Any, spent: Scalar, budget: Scalar
) -> tuple[Choice, Scalar, Scalar]:
    """The choice, unless it overruns the budget; its seconds; and those spent after it."""
    seconds = charged.at(choice.question)
    overruns = (choice.status == int(Status.OK)) & ~(spent + seconds <= _ROUNDING * budget)
    choice = only_if(choice, overruns * int(Status.OUT_OF_BUDGET))
    seconds = jnp.where(choice.status, 0.0, seconds)
    return choice, seconds, spent + seconds


@jax.jit
def _asked_without_result(before: State, after: State, question: Question) -> Values:
    old, new = (jax.tree.leaves((one.known, one.belief.counts)) for one in (before, after))
    unchanged = jnp.stack([*map(jnp.array_equal, old, new)]).all()
    found = dict(after.asked_without_result)
    for code, kind in enumerate(after.method.kinds):
        asked = (question.kind == code) & kind.same_as(found[kind.name], question)
        found[kind.name] |= asked & unchanged
    return found


@jax.jit
def _unless_interrupted(state: State, choice: Choice, hand: Hand, key: PRNGKeyArray) -> Choice:
    own = hand.unasked(key)
    own, now = own._replace(kind=state.kinds.index(own.kind)), interrupts(state.answers)
    parts = (
        jnp.where(now & (choice.status == int(Status.OK)), *pair)
        for pair in zip(own, choice.question, strict=True)
    )
    return Choice(Question(*parts), choice.status, choice.log_probability * ~now)


def receive(
    state: State,
    choice: Choice,
    key: PRNGKeyArray,
    annotator: AnyAnnotator,
    budget: Scalar,
    charged: Values,
    kinds: Collection[str],
    tell: Tell = loop.tell,
) -> tuple[State, Info]:
    """Pays for the chosen question and takes in its answer, unless that overruns the `budget`."""
    if isinstance(annotator, Hand):
        choice = _unless_interrupted(state.without_rows(), choice, annotator, key)
        kinds = {*kinds, STROKES}
    paid = _paid(choice, view(charged, state.kinds), state.spent, budget)
    (question, status, log_probability), seconds, spent = to_host(paid)
    if on_host := is_concrete(question):
        question = Question(*map(int, question))
    labels = to_host(_answer(state.without_rows(), annotator, question, kinds, key))
    if not on_host:
        after = tell(state, question, labels)
    elif asked := named(question, state.kinds):
        after = tell(state, asked, state.rules[asked.kind].answer_in(labels))
    else:
        after = state
    closed = _asked_without_result(state.without_rows(), after.without_rows(), question)
    answers = state.answers + np.int32(1) * (question.kind != NO_QUESTION)
    after = after._replace(spent=spent, answers=answers, asked_without_result=closed)
    status, answer = to_host(first_fault(after.status, status)), labels.astype(np.int32)
    return after, Info(question, answer, seconds, spent, status, log_probability)  # type: ignore[arg-type]


@jax.jit
def _unless_too_dear(choice: Choice, questions: Values) -> Choice:
    """Where no question was allowed, though some are open, the budget is at fault."""
    any_is_open = jnp.stack([rows.any() for rows in questions.values()]).any()
    too_dear = (choice.status == int(Status.NOTHING_OPEN)) & any_is_open
    return only_if(choice, too_dear * int(Status.OUT_OF_BUDGET))


def step(
    state: State,
    key: PRNGKeyArray,
    annotator: AnyAnnotator,
    strategy: loop.Strategy,
    budget: Scalar = np.inf,
    *,
    kinds: Collection[str] | None = None,
    seconds: Seconds = None,
    charged: Seconds = None,
    allowed: Any = None,
    score: Score | None = None,
    temperature: Scalar | None = None,
    tell: Tell = loop.tell,
) -> tuple[State, Info]:
    """Asks one question, and takes in its answer.

    Args:
        annotator: `simulated_annotator(...)`, or any `(annotations, question, key) -> answer`.
        strategy: scores every question.
        budget: for `state.spent`. An answer that would overrun it is not received.
        kinds: those that may be asked; by default all.
        seconds: what the strategy expects each question to take; by default each kind's flat price.
        charged: what the budget pays; by default the same, or the hand's own seconds.
        allowed: the questions that may be asked, if they are open.
        score: any function of the state, such as `held_out_score(...)`.
        temperature: draws the question by `score^(1 / temperature)`, in place of taking the best.
        tell: what takes the answer in.
    """
    kinds, charged = loop.default_kinds(state, kinds), charged_by(annotator, charged)
    questions = answerable_questions(state, annotator, kinds, allowed)
    expected = checked_seconds(state, questions, seconds)
    paid = expected if charged is None else checked_seconds(state, questions, charged)
    affordable = within(questions, expected, budget, state.spent)
    choice = loop.choose_among(state, strategy, key, expected, affordable, temperature)
    choice = _unless_too_dear(choice, questions)
    after, info = receive(state, choice, key, annotator, budget, paid, kinds, tell)
    if score is not None:
        info = info._replace(score=score(after), score_before=score(state))
    return after, info
