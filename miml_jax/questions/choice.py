"""From every question's score to the one that is asked."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from miml_jax.numerics.arrays import Integer, Scalar
from miml_jax.questions.values import (
    NO_QUESTION,
    PerQuestion,
    Question,
    Values,
    flattened,
    question_at,
)
from miml_jax.status import Status


class Choice(NamedTuple):
    question: Question  # with the code of its kind; NO_QUESTION unless the status is OK
    status: Integer
    log_probability: Scalar = 0.0


@jax.jit
def choose(
    scores: Values,
    allowed: PerQuestion,
    first: Values,
    temperature: Scalar | None = None,
    key: PRNGKeyArray | None = None,
) -> Choice:
    """The allowed question with the highest score above zero. A kind without scores is not asked.

    If any such question is among those that come `first`, it is one of these. With a `temperature`,
    it is drawn with a probability in proportion to `score^(1 / temperature)`.
    """

    def in_a_row(values: Values, default: float | bool) -> jax.Array:
        shapes = allowed._asdict().items()
        return flattened([jnp.broadcast_to(values.get(k, default), x.shape) for k, x in shapes])

    values = in_a_row(scores, 0.0)
    is_open = flattened(allowed) & in_a_row(dict.fromkeys(scores, True), False)
    worth_asking = is_open & (values > 0)
    status = jnp.select(
        [worth_asking.any(), (is_open & ~jnp.isnan(values)).any(), is_open.any()],
        [int(Status.OK), int(Status.NOT_WORTH_ASKING), int(Status.NAN_SCORES)],
        int(Status.NOTHING_OPEN),
    )
    urgent = worth_asking & in_a_row(first, False)
    worth_asking = jnp.where(urgent.any(), urgent, worth_asking)
    index, log_probability = jnp.argmax(jnp.where(worth_asking, values, 0)), jnp.float32(0)
    if temperature is not None:
        assert key is not None
        logits = jnp.log(jnp.where(worth_asking, values, 1.0).clip(1e-30, 1e30)) / temperature
        logits = jax.nn.log_softmax(jnp.where(worth_asking, logits, -1e30))
        index = jax.random.categorical(jax.random.fold_in(key, 1), jax.lax.stop_gradient(logits))
        log_probability = jnp.where(worth_asking.any(), logits[index], 0.0)
    return only_if(Choice(question_at(allowed, index), Status.OK, log_probability), status)


def only_if(choice: Choice, status: Integer) -> Choice:
    """`choice` if the `status` is OK, and otherwise no question, with that status."""
    is_ok = status == int(Status.OK)
    question = Question(*(jnp.where(is_ok, part, NO_QUESTION) for part in choice.question))
    return Choice(question, jnp.where(is_ok, choice.status, status), choice.log_probability)
