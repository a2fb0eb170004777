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
from miml_jax.active.state import State, first_fault
from miml_jax.bags import NO_ANSWER, Bags
from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array, Scalar
from miml_jax.numerics.tracing import is_traced, namespace, switch
from miml_jax.questions import Kind, PerQuestion, Question
from miml_jax.questions.choice import Choice, only_if
from miml_jax.questions.truth import Annotator
from miml_jax.questions.values import NO_QUESTION, Values, both, flattened
from miml_jax.status import Status

# The seconds of every question, or a cost model that gives them for the pool.
Seconds = Values | Callable[[Bags], Values] | None
Score = Callable[[State], Any]
Tell = Callable[[State, Question, Any], State]
_ROUNDING = 1 + 1e-6  # seconds that add up to the budget may round to just above it


class Info(NamedTuple):
    """What a step did. From `run`, every field has a first axis for the steps."""

    question: Question  # with the code of its kind; −1 in all three if nothing was asked
    answer: Int[Array, "*step region"]  # a single label is repeated for each region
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


def checked_seconds(state: State, shapes: Values, seconds: Seconds) -> Any:
    """The seconds of every question of `shapes`, from a cost model or as they are given."""
    given = loop.priced(state, shapes, seconds(state.bags) if callable(seconds) else seconds)
    xp = namespace(given)
    try:
        values = type(given)(*map(xp.broadcast_to, given, map(np.shape, shapes)))
    except ValueError:
        wanted = {name: np.shape(rows) for name, rows in shapes._asdict().items()}
        raise InputError(f"Seconds take the shapes {wanted}, or single numbers.") from None
    if (
        not is_traced(values, shapes)
        and not (flattened(values, np) > 0)[flattened(shapes, np)].all()
    ):
        raise InputError("Every open question has to take some seconds above 0.")
    return values


def within(allowed: Values, seconds: Values, budget: Scalar) -> Any:
    """The `allowed` questions that fit a `budget`, of the kinds that have `seconds`."""
    as_array = namespace(seconds, budget).asarray
    return both(allowed, type(seconds)(*(as_array(x) <= as_array(budget) for x in seconds)))


def answerable_questions(
    state: State, annotator: AnyAnnotator, kinds: Collection[str] | None, allowed: Values | None
) -> Any:
    """The open ones of the `allowed`, less those that have brought nothing or have no answer."""
    assert state.asked_without_result is not None
    questions = loop.permitted(state, loop.candidates(state, kinds), allowed)
    if isinstance(annotator, Annotator):
        questions = loop.permitted(state, questions, can_answer(annotator))
    return both(
        questions,
        jax.tree.map(namespace(state.asked_without_result).logical_not, state.asked_without_result),
    )


def _answer(
    state: State,
    annotator: AnyAnnotator,
    question: Question,
    kinds: Collection[str],
    key: PRNGKeyArray,
) -> Float[Array, "region"]:
    """The annotator is called with the name of the kind, so it may branch on that in Python."""
    width = state.bags.mask.shape[1]

    def nothing() -> Float[Array, "region"]:
        return np.full(width, NO_ANSWER, np.float32)

    def to_kind(kind: Kind) -> Float[Array, "region"]:
        place = question[1:] if is_traced(question) else map(int, question[1:])
        asked = Question(kind.name, *place)
        if isinstance(annotator, Annotator):
            said = kind.simulated(annotator, state.annotations, asked)
        else:
            said = annotator(state.annotations, asked, key)
        labels = checks.shaped_answer(state, asked, said).astype(np.float32)
        return namespace(labels).broadcast_to(labels, (width,))

    every = state.kinds_by_name().values()
    branches = [partial(to_kind, kind) if kind.name in kinds else nothing for kind in every]
    return switch(question.kind - NO_QUESTION, [nothing, *branches])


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
    assert state.asked_without_result is not None
    xp = namespace(state.spent, choice, budget, charged)
    seconds = xp.where(choice.status, 0.0, charged.at(choice.question)).astype(np.float32)
    fits = xp.asarray(state.spent) + seconds <= _ROUNDING * xp.asarray(budget)
    overruns = (choice.status == int(Status.OK)) & ~fits
    question, status, log_probability = only_if(choice, overruns * int(Status.OUT_OF_BUDGET))
    seconds = xp.where(status, 0.0, seconds).astype(np.float32)
    labels, after = _answer(state, annotator, question, kinds, jax.random.fold_in(key, 2)), state
    if is_traced(question):
        after = tell(state, question, labels)
    elif status == Status.OK:
        kind = state.kinds_by_name()[state.kinds[question.kind]]
        said = labels if kind.labels_every_region else labels[0]
        after = tell(state, Question(kind.name, *map(int, question[1:])), said)

    xp = namespace(state.annotations, after.annotations)
    unchanged = xp.logical_and(*map(xp.array_equal, state.annotations, after.annotations))
    spent = namespace(state.spent, seconds).add(state.spent, seconds)
    after = after._replace(
        spent=spent, asked_without_result=state.asked_without_result.updated(question, unchanged)
    )
    status, answer = first_fault(after.status, status), labels.astype(np.int32)
    return after, Info(question, answer, seconds, spent, status, log_probability)  # type: ignore[arg-type]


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
    allowed: PerQuestion | None = None,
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
        charged: what the budget pays; by default the same.
        allowed: the questions that may be asked, if they are open.
        score: any function of the state, such as `held_out_score(...)`.
        temperature: draws the question by `score^(1 / temperature)`, in place of taking the best.
        tell: what takes the answer in.
    """
    if state.images is not None:
        raise InputError("`step` takes bags. A pool of pixels runs through `miml simulate`.")
    kinds = loop.default_kinds(state, kinds)
    questions = answerable_questions(state, annotator, kinds, allowed)
    expected = checked_seconds(state, questions, seconds)
    paid = expected if charged is None else checked_seconds(state, questions, charged)
    xp = namespace(questions, expected, state.spent, budget)
    affordable = within(
        questions, expected, _ROUNDING * xp.asarray(budget) - xp.asarray(state.spent)
    )
    choice = loop.choose_among(state, strategy, key, expected, affordable, temperature)

    xp = namespace(choice, questions)
    too_dear = (choice.status == int(Status.NOTHING_OPEN)) & flattened(questions, xp).any()
    choice = only_if(choice, too_dear * int(Status.OUT_OF_BUDGET))
    after, info = receive(state, choice, key, annotator, budget, paid, kinds, tell)
    if score is not None:
        info = info._replace(score=score(after), score_before=score(state))
    return after, info
