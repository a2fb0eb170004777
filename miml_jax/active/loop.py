"""Ask and tell: the two halves of the one loop behind runs, the page and the batch exchange."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from miml_jax.active import checks
from miml_jax.active.beliefs import expected_of
from miml_jax.active.learn import first_fault, learn
from miml_jax.active.state import State
from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array, Integer, Scalar
from miml_jax.numerics.tracing import is_concrete, to_host
from miml_jax.questions import Observations, Question, Rules, Values, check_kinds, still_open
from miml_jax.questions.choice import Choice, choose
from miml_jax.questions.observations import joined, only, padding
from miml_jax.questions.values import NO_QUESTION, as_values, named, view
from miml_jax.status import Status, warn

# (state, seconds, allowed, key) -> a score for every question. The highest allowed score is asked,
# and a score of zero or less means that the question is not worth its cost. It is given each as a
# `PerQuestion`, and returns one or a mapping. A kind without scores is not asked.
Strategy = Callable[[State, Any, Any, PRNGKeyArray], Any]


def default_kinds(state: State, kinds: Collection[str] | None) -> tuple[str, ...]:
    """`kinds`, or else all that the state has."""
    kinds = state.kinds if kinds is None else (kinds,) if isinstance(kinds, str) else kinds
    check_kinds(kinds, state.kinds)
    return tuple(kind for kind in state.kinds if kind in kinds)


@jax.jit
def _candidates(state: State, wanted: Values) -> Values:
    found = still_open(state.bags, state.known, state.method.kinds, state.kinds)
    return {k: found[k] & ~state.asked_without_result[k] & own for k, own in wanted.items()}


def candidates(state: State, kinds: Collection[str] | None = None, allowed: Any = None) -> Values:
    """The open ones of the `allowed` questions, which may leave kinds out.

    A user's own kinds appear only when `kinds` names one of them.
    """
    kinds, given = default_kinds(state, kinds), as_values(allowed or {}, state.kinds)
    with_own = any(state.rules[name].is_own for name in kinds)
    shown = (kind.name for kind in state.method.kinds if with_own or not kind.is_own)
    wanted = {name: given.get(name, True) if name in kinds else False for name in shown}
    return _candidates(state.without_rows(), wanted)


@jax.jit
def _spread(seconds: Values, shapes: Values) -> Values:
    return {k: jnp.broadcast_to(seconds[k], x.shape).astype("f4") for k, x in shapes.items()}


def priced(state: State, shapes: Values, seconds: Any) -> Values:
    """The seconds of every question of `shapes`: by a cost model, as given, or else flat."""
    given = seconds(state.bags) if callable(seconds) else seconds
    flat = {name: state.rules[name].seconds for name in shapes}
    try:
        return _spread(
            flat | as_values(given or {}, tuple(n for n in state.kinds if n in flat)), shapes
        )
    except ValueError:
        wanted = {name: rows.shape for name, rows in shapes.items()}
        raise InputError(f"Seconds take the shapes {wanted}, or single numbers.") from None


@jax.jit
def _first(state: State) -> Values:
    return {kind.name: kind.first(state.known) for kind in state.method.kinds if kind.first}


def choose_among(
    state: State,
    strategy: Strategy,
    key: PRNGKeyArray,
    seconds: Values,
    allowed: Values,
    temperature: Scalar | None = None,
) -> Choice:
    """Has the `strategy` score the `allowed` questions, which are all open, and takes one."""
    prices, questions = (to_host(view(values, state.kinds)) for values in (seconds, allowed))
    if is_concrete(questions) and not any(map(np.any, questions)):
        return Choice(Question(*np.full(3, NO_QUESTION, np.int32)), np.int32(Status.NOTHING_OPEN))
    scores = as_values(strategy(state, prices, questions, key), questions._fields)
    return choose(scores, questions, _first(state.without_rows()), temperature, key)


def ask(
    state: State,
    strategy: Strategy,
    key: PRNGKeyArray,
    seconds: Any = None,
    kinds: Collection[str] | None = None,
    allowed: Any = None,
) -> Question | None:
    """The best open question of these `kinds` among the `allowed`, or None if none is worth it.

    Under a trace, the question has the code of its kind, and −1 stands for None.
    """
    questions = candidates(state, kinds, allowed)
    choice = choose_among(state, strategy, key, priced(state, questions, seconds), questions)
    if not is_concrete(choice):
        return choice.question
    if int(choice.status) == Status.NAN_SCORES:
        raise InputError(Status.NAN_SCORES.message)
    return named(choice.question, state.kinds)


def _indices(question: Question) -> Question:
    return Question(question.kind, *(part.astype(jnp.int32) for part in question[1:]))


@jax.jit
def _guess(state: State, question: Question) -> tuple[Array, Integer]:
    asked = _indices(question)
    expected = expected_of(state, asked.bag)
    if isinstance(question.kind, str):
        kind = state.rules[question.kind]
        return kind.guess(expected, asked), checks.place_fault(state, kind, question)
    every = [
        jnp.resize(kind.guess(expected, asked), state.bags.mask.shape[1:])
        for kind in state.method.kinds
    ]
    return jnp.stack(every)[question.kind], int(Status.OK)


def guess(state: State, question: Question) -> Any:
    """The answer that the model expects, in the form that `tell` takes."""
    answer, fault = _guess(state.without_rows(), checks.read_question(state, question))
    checks.refuse(fault, state, question)
    return to_host(answer)


@jax.jit
def _observe(
    state: State, question: Question, answer: Float[Array, "..."]
) -> tuple[Observations, Integer]:
    """The rows of an answer, which are none if it has a fault."""

    def as_kind(kind: Rules, given: Float[Array, "..."]) -> tuple[Observations, Integer]:
        given = checks.shaped_answer(state, kind, question.bag, given)
        fault = first_fault(
            checks.place_fault(state, kind, question), checks.answer_fault(state, kind, given)
        )
        asked = _indices(question._replace(kind=kind.name))
        rows = kind.observe(state.bags, state.known, asked, given.astype(jnp.int32))
        return only(_typed(state, rows), fault == int(Status.OK)), fault

    if isinstance(question.kind, str):
        return as_kind(state.rules[question.kind], answer)

    # Any kind may come, so the answer is as in a step's `Info`, and all kinds' rows are as many.
    labels, kinds = jnp.resize(answer, state.bags.mask.shape[1:]), state.method.kinds
    branches = [partial(as_kind, kind, kind.answer_in(labels)) for kind in kinds]
    most = max(len(jax.eval_shape(branch)[0].bags) for branch in branches)

    def padded(branch: Callable[[], tuple[Observations, Integer]]) -> tuple[Observations, Integer]:
        rows, fault = branch()
        return joined(rows, padding(most - len(rows.bags), state.bags.row_width)), fault

    is_kind = (question.kind >= 0) & (question.kind < len(kinds))
    rows, fault = jax.lax.switch(question.kind, [partial(padded, branch) for branch in branches])
    of_no_kind = (question.kind != NO_QUESTION) * int(Status.UNKNOWN_KIND)
    return only(rows, is_kind), jnp.where(is_kind, fault, of_no_kind)


def _typed(state: State, rows: Observations) -> Observations:
    like = padding(0, width := state.bags.row_width)
    rows = rows._replace(features=rows.features[:, :width])
    return jax.tree.map(lambda own, usual: own.astype(usual.dtype), rows, like)


@jax.jit
def _checked(state: State, rows: Observations) -> tuple[Observations, Integer]:
    fault = checks.rows_fault(state, rows)
    return only(_typed(state, rows), fault == int(Status.OK)), fault


def _rows(state: State, told: Question | Observations, answer: Any) -> tuple[Observations, Integer]:
    if isinstance(told, Observations):
        rows, fault = _checked(state.without_rows(), told)
        checks.refuse(fault, state)
    else:
        question, labels = checks.read_question(state, told), checks.as_numbers(answer, "An answer")
        rows, fault = _observe(state.without_rows(), question, labels)
        checks.refuse(fault, state, told, answer)
    return rows, fault


def observe(state: State, question: Question, answer: Any) -> Observations:
    """The rows that `tell` makes of an answer. Under a trace, one that does not fit has none."""
    return _rows(state, question, answer)[0]


def tell(
    state: State,
    question: Question | Observations,
    answer: Any = None,
    *,
    keep_kernel: bool = False,
) -> State:
    """Takes in some `Observations`, or those of a `question` and its `answer`.

    What does not fit the pool is an `InputError` on the host. Under a trace it changes nothing but
    `state.status`. With `keep_kernel`, the kernel between pixels is left to `refit_kernel`.
    """
    rows, fault = _rows(state, question, answer)
    after = learn(state._replace(status=first_fault(state.status, fault)), rows, keep_kernel)
    if is_concrete(state.status) and int(state.status) == Status.OK:
        warn(after.status)
    return after
