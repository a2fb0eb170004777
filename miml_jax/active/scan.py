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
from miml_jax.active.state import State, refitted
from miml_jax.active.step import Info, Score, Seconds, checked_seconds, step
from miml_jax.bags import NO_ANSWER
from miml_jax.errors import InputError
from miml_jax.kernels import as_pytree
from miml_jax.numerics.arrays import Integer, Scalar
from miml_jax.numerics.capacity import Capacity
from miml_jax.numerics.tracing import is_traced, largest_in_batch, with_static_integers
from miml_jax.questions import PerQuestion, Question
from miml_jax.questions.values import NO_QUESTION, Values, flattened
from miml_jax.status import Status, warn

# The fields of a state that a step changes. The scan carries only these.
_CHANGING = ("annotations", "belief", "status", "fitted", "named", "spent", "asked_without_result")


def _enough_steps(state: State, kinds: Collection[str], paid: Values, budget: Scalar) -> int:
    """One more than the answers that can fit, so that the last step says why the run ended."""
    if is_traced(paid, budget):
        raise InputError(
            "The budget or the seconds are traced, so the number of steps cannot follow from them. "
            "Pass `steps`: the most questions that a run may ask."
        )
    wanted = [rows for name, rows in paid._asdict().items() if name in kinds]
    seconds = flattened(wanted or [np.inf], np)
    every_question = seconds.size + state.annotations.tags.size
    return 1 + int(min(1.000001 * float(budget) / seconds[seconds > 0].min(), every_question))


def _room_for(state: State, steps: int) -> Capacity:
    mask, annotations = state.bags.mask, state.annotations
    everything = Capacity.of_everything(mask, annotations.tags)
    if is_traced(mask, annotations) or state.shapes.more_kinds:
        return everything
    labels, tags = ridge.counted(mask, annotations)
    return Capacity(labels + steps * mask.shape[1], tags + steps).at_most(everything)


def _scan(
    state: State, key: PRNGKeyArray, options: dict[str, Any], kinds: tuple[str, ...], steps: int
) -> tuple[dict[str, Any], Info]:
    score = options.pop("score") or (lambda _: None)

    def changing(state: State) -> dict[str, Any]:
        return {field: getattr(state, field) for field in _CHANGING}

    def ask_and_tell(carry: tuple, number: Integer) -> tuple[tuple, Info]:
        fields, status, before = carry
        # In a batch, a run that has ended waits for the others with nothing left to spend.
        has_ended = status != int(Status.OK)
        own: dict[str, Any] = options | {"budget": jnp.where(has_ended, -1.0, options["budget"])}
        draw = jax.random.fold_in(key, number)
        after, info = step(state._replace(**fields), draw, kinds=kinds, **own)
        status, latest = jnp.where(has_ended, status, info.status), score(after)
        info = info._replace(status=status, score=latest, score_before=before)
        return (changing(after), status, latest), info._replace(
            log_probability=jnp.asarray(info.log_probability, jnp.float32)
        )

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

    if state.learner is not None:
        state = refitted(state)  # its model takes the shapes of the run's capacity
    first = changing(state), state.status, score(state)
    (fields, _, _), infos = jax.lax.scan(one_step, first, jnp.arange(steps))
    return fields, infos


@partial(jax.jit, static_argnames=("kinds", "steps"))
def _compiled_scan(
    state: State, key: PRNGKeyArray, options: dict[str, Any], kinds: tuple[str, ...], steps: int
) -> tuple[dict[str, Any], Info]:
    return _scan(state, key, options, kinds, steps)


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
    allowed: PerQuestion | None = None,
    score: Score | None = None,
    temperature: Scalar | None = None,
) -> tuple[State, Info]:
    """A `lax.scan` of `step`, until the `budget` is spent or no question is worth asking.

    It returns the last state, and each step's `Info`. The steps after the end ask nothing, and
    their status says why it came. A last status of OK means that `steps` ran out first.

    Args:
        steps: the length of the scan. By default it follows from the budget and the least seconds.
    """
    kinds = loop.default_kinds(state, kinds)
    questions = loop.candidates(state, kinds)
    seconds = checked_seconds(state, questions, seconds)
    charged = seconds if charged is None else checked_seconds(state, questions, charged)
    if not is_traced(budget) and not budget >= 0:
        raise InputError(f"The budget is {budget}, but must be 0 or more seconds.")
    steps = _enough_steps(state, kinds, charged, budget) if steps is None else steps
    capacity = state.shapes.capacity or _room_for(state, steps)
    fixed = state._replace(shapes=dataclasses.replace(state.shapes, capacity=capacity))
    options: dict[str, Any] = {
        "annotator": as_pytree(annotator) if callable(annotator) else annotator,
        "strategy": with_static_integers(as_pytree(strategy)),
        "score": None if score is None else as_pytree(score),
        "budget": budget,
        "seconds": seconds,
        "charged": charged,
        "allowed": allowed,
        "temperature": temperature,
    }
    try:
        fields, infos = _compiled_scan(fixed, key, options, kinds, steps)
    except (jax.errors.TracerArrayConversionError, jax.errors.ConcretizationTypeError) as error:
        raise InputError(
            "`run` compiles the strategy, the annotator, the learner and the score, so they have "
            "to be written in JAX. `simulate` also takes NumPy code."
        ) from error
    if steps and not is_traced(infos):
        first, last = np.asarray(infos.status)[[0, -1]]
        if last >= Status.NAN_SCORES or first in (Status.NOTHING_OPEN, Status.NOT_WORTH_ASKING):
            warn(last)
    return state._replace(**fields), infos
