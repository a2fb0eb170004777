"""Ask and tell: the two halves of the one loop behind runs, the page and the batch exchange."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Int, PRNGKeyArray

from miml_jax.active import checks
from miml_jax.active.beliefs import expected_answer, image_summaries, pixel_beliefs
from miml_jax.active.state import State, first_fault, refitted, revise, start, start_on_pixels
from miml_jax.bags import NO_ANSWER, PRESENT, UNKNOWN, UNLABELLED, Annotations, labelled_classes
from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Array, Integer, Scalar
from miml_jax.numerics.tracing import is_traced, namespace
from miml_jax.questions import (
    BUILT_IN,
    KINDS,
    Kind,
    Question,
    check_kinds,
    open_pixel_questions,
    open_questions,
    with_answer,
    with_marks,
)
from miml_jax.questions.choice import Choice, choose, no_choice
from miml_jax.questions.values import NO_QUESTION, Values, both, like, named, values_type
from miml_jax.status import Status, warn

__all__ = ["State", "image_summaries", "pixel_beliefs", "revise", "start", "start_on_pixels"]

# (state, seconds, allowed, key) -> a score for every question. The highest allowed score is asked,
# and a score of zero or less means that the question is not worth its cost. All three are a
# `PerQuestion`, unless the caller has asked for more kinds. A kind without scores is not asked.
Strategy = Callable[[State, Any, Any, PRNGKeyArray], Any]


def default_kinds(state: State, kinds: Collection[str] | None) -> tuple[str, ...]:
    """`kinds`, or else those that any bags have and the state's own."""
    if kinds is None:
        return (*KINDS, *(kind.name for kind in state.shapes.more_kinds))
    kinds = (kinds,) if isinstance(kinds, str) else kinds
    check_kinds(kinds, state.kinds)
    return tuple(kinds)


def candidates(state: State, kinds: Collection[str] | None = None) -> Any:
    """The open questions. Those of further kinds appear when `kinds` names one of them."""
    kinds, bags, annotations = default_kinds(state, kinds), state.bags, state.annotations
    if set(kinds) <= set(KINDS):
        return open_questions(bags, annotations, kinds)
    if state.images is not None:
        return open_pixel_questions(bags, annotations, state.images.marked.covered, kinds)
    built_in = open_questions(bags, annotations, set(kinds) & set(KINDS))
    own = (k.candidates(bags, annotations) & (k.name in kinds) for k in state.shapes.more_kinds)
    return values_type(state.kinds)(*built_in, *own)


def flat_prices(shapes: Values, state: State | None = None) -> Any:
    """Each kind's flat seconds, in the `shapes` of some values."""
    kinds = BUILT_IN if state is None else state.kinds_by_name()
    pairs = zip(shapes._fields, shapes, strict=True)
    return type(shapes)(*(np.full(np.shape(x), kinds[name].seconds, "f4") for name, x in pairs))


def priced(state: State, shapes: Values, seconds: Values | None) -> Any:
    """`seconds` for the kinds of `shapes`. The state's own kinds have their flat ones otherwise."""
    flat = flat_prices(shapes, state)
    if seconds is None:
        return flat
    if state.images is not None:
        return like(min(shapes, seconds, key=len), seconds)
    return type(flat)(*seconds[: len(flat)], *flat[len(seconds) :])


def permitted(state: State, shapes: Values, allowed: Values | None) -> Any:
    """The questions of `shapes` that are `allowed`, which may leave out one's own kinds."""
    if allowed is None:
        return shapes
    if state.images is None:
        allowed = type(shapes)(*allowed[: len(shapes)], *shapes[len(allowed) :])
    return both(shapes, allowed)


def choose_among(
    state: State,
    strategy: Strategy,
    key: PRNGKeyArray,
    seconds: Values,
    allowed: Values,
    temperature: Scalar | None = None,
) -> Choice:
    """Has the `strategy` score the `allowed` questions, which are all open, and takes one."""
    allowed = like(min(allowed, seconds, key=len), allowed)
    if not is_traced(allowed) and not any(np.any(rows) for rows in allowed):
        return no_choice(Status.NOTHING_OPEN)
    scores = strategy(state, like(allowed, seconds), allowed, key)
    draw = None if temperature is None else jax.random.fold_in(key, 1)
    return choose(scores, allowed, temperature, draw)


def ask(
    state: State,
    strategy: Strategy,
    key: PRNGKeyArray,
    seconds: Values | None = None,
    kinds: Collection[str] | None = None,
    allowed: Values | None = None,
) -> Question | None:
    """The best open question of these `kinds` among the `allowed`, or None if none is worth it.

    Under a trace, the question has the code of its kind, and −1 stands for None.
    """
    still_open = candidates(state, kinds)
    seconds, allowed = priced(state, still_open, seconds), permitted(state, still_open, allowed)
    question, status, _ = choose_among(state, strategy, key, seconds, allowed)
    if is_traced(question):
        return question
    if status == Status.NAN_SCORES:
        raise InputError(Status.NAN_SCORES.message)
    return named(question, state.kinds)


def guess(state: State, question: Question) -> Any:
    """The answer that the model expects, in the form that `tell` takes."""
    question = checks.with_name(state, question)
    if not is_traced(question.kind):
        checks.refuse(checks.place_fault(state, question), state, question)
    return expected_answer(state, question)


Record = tuple[Annotations, Bool[Array, "bag classes"], Integer]  # with the `named` tags, a status


@partial(jax.jit, static_argnames="kind")
def _observed(
    kind: Kind,
    before: Record,
    mask: Bool[Array, "bag region"],
    question: Question,
    answer: Int[Array, "..."],
    fault: Integer,
) -> Record:
    """The annotations after an answer; or as they were, if there is a `fault`.

    A tag that only a region's label has brought lasts as long as that label does.
    """
    annotations, named_tags, status = before
    implied = (annotations.tags == PRESENT) & ~named_tags
    stripped = annotations._replace(tags=jnp.where(implied, UNKNOWN, annotations.tags))
    if kind.labels_every_region:
        answer = jnp.where(mask[question.bag], answer, NO_ANSWER)
    observed = kind.observe(stripped, question, answer)
    located = labelled_classes(observed, mask)
    outright = (observed.tags == PRESENT) & (named_tags | ~located | (kind.name == "tag"))
    tags = jnp.where(located, PRESENT, observed.tags)
    after = Annotations(tags, jnp.where(mask, observed.regions, UNLABELLED)), outright

    def unless_faulty(new: Any, old: Any) -> Any:
        return jnp.where(fault == int(Status.OK), new.astype(old.dtype), old)

    return *jax.tree.map(unless_faulty, after, before[:2]), first_fault(status, fault)


def _checked(state: State, question: Question, answer: Any) -> tuple[Question, Any, Integer]:
    """The question and the answer as integers, and their fault. The kind has a name."""
    fault = checks.place_fault(state, question)
    checks.refuse(fault, state, question)
    labels = checks.shaped_answer(state, question, answer)
    of_answer = checks.answer_fault(state, question, labels)
    checks.refuse(of_answer, state, question, answer)
    xp = namespace(question, labels, fault)
    bag, region, labels = (xp.asarray(x).astype(np.int32) for x in (*question[1:], labels))
    return Question(question.kind, bag, region), labels, xp.where(fault, fault, of_answer)


def _recorded(state: State, question: Question, answer: Any) -> Record:
    assert state.named is not None
    before = state.annotations, state.named, state.status

    def as_kind(kind: Kind, answer: Any) -> Record:
        checked = _checked(state, question._replace(kind=kind.name), answer)
        return _observed(kind, before, state.bags.mask, *checked)

    kinds = state.kinds_by_name()
    if not is_traced(question.kind):
        return as_kind(kinds[question.kind], answer)
    # Any kind may come, so the answer has a label for each region. Most kinds read the first.
    labels = jnp.broadcast_to(jnp.asarray(answer), state.bags.mask.shape[1:])
    known = (question.kind >= NO_QUESTION) & (question.kind < len(kinds))
    branches: list[Callable[[], Record]] = [
        lambda: (*before[:2], first_fault(state.status, int(Status.UNKNOWN_KIND))),
        lambda: before,
        *(
            partial(as_kind, k, labels if k.labels_every_region else labels[0])
            for k in kinds.values()
        ),
    ]
    return jax.lax.switch(jnp.where(known, question.kind + 2, 0), branches)


def tell(state: State, question: Question, answer: Any) -> State:
    """Takes in an answer: a label, or for a segmentation one for each region.

    A question or an answer that does not fit the pool is an `InputError` on the host. Under a trace
    it changes nothing but `state.status`.
    """
    question = checks.with_name(state, question)
    if (images := state.images) is not None:
        question, answer, _ = _checked(state, question, answer)
        marked = with_marks(images.marked, images.pixels, question, answer)
        return revise(state, with_answer(state.annotations, question, answer), marked)
    annotations, named_tags, status = _recorded(state, question, answer)
    updated = refitted(state._replace(annotations=annotations, named=named_tags, status=status))
    if not is_traced(state.status) and state.status == Status.OK:
        warn(updated.status)
    return updated
