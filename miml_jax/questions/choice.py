"""From every question's score to the one that is asked."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from miml_jax.numerics.arrays import Integer, Scalar
from miml_jax.numerics.tracing import namespace
from miml_jax.questions.values import (
    NO_QUESTION,
    Question,
    Values,
    flattened,
    named,
    question_at,
)
from miml_jax.status import Status


class Choice(NamedTuple):
    question: Question  # with the code of its kind; NO_QUESTION unless the status is OK
    status: Integer
    log_probability: Scalar = 0.0


def choose(
    scores: Values,
    allowed: Values,
    temperature: Scalar | None = None,
    key: PRNGKeyArray | None = None,
) -> Choice:
    """The allowed question with the highest score above zero.

    With a `temperature`, it is drawn with a probability in proportion to `score^(1 / temperature)`.
    """
    xp = namespace(scores, allowed, temperature, key)
    shapes = [np.shape(rows) for rows in allowed[: len(scores)]]
    values = flattened([*map(xp.broadcast_to, scores, shapes)], xp)
    is_open = flattened(allowed[: len(scores)], xp)
    worth_asking = is_open & (values > 0)
    status = xp.select(
        [worth_asking.any(), (is_open & ~xp.isnan(values)).any(), is_open.any()],
        [int(Status.OK), int(Status.NOT_WORTH_ASKING), int(Status.NAN_SCORES)],
        int(Status.NOTHING_OPEN),
    )
    index, log_probability = xp.argmax(xp.where(worth_asking, values, 0)), 0.0
    if temperature is not None:
        assert key is not None
        logits = jnp.log(jnp.where(worth_asking, values, 1.0).clip(1e-30, 1e30)) / temperature
        logits = jax.nn.log_softmax(jnp.where(worth_asking, logits, -1e30))
        index = jax.random.categorical(key, jax.lax.stop_gradient(logits))
        log_probability = jnp.where(worth_asking.any(), logits[index], 0.0)  # type: ignore[assignment]
    return only_if(Choice(question_at(allowed, index), Status.OK, log_probability), status)


def only_if(choice: Choice, status: Integer) -> Choice:
    """`choice` if the `status` is OK, and otherwise no question, with that status."""
    where, is_ok = namespace(choice, status).where, status == int(Status.OK)
    question = Question(*(where(is_ok, part, NO_QUESTION) for part in choice.question))
    return Choice(question, where(is_ok, choice.status, status), choice.log_probability)


def no_choice(status: Status) -> Choice:
    return Choice(Question(NO_QUESTION, NO_QUESTION), int(status))


def best(scores: Values, allowed: Values) -> Question | None:
    """`choose` on the host: the question by its name, or None if none is worth asking."""
    return named(choose(scores, allowed).question, allowed._fields)
