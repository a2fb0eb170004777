"""A set of questions that fits a budget, for when answers come back all at once."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from miml_jax.active import loop
from miml_jax.active.method import Method
from miml_jax.active.scan import with_room_for
from miml_jax.active.state import State
from miml_jax.active.step import Seconds, within
from miml_jax.errors import InputError
from miml_jax.numerics.arrays import Integer, Scalar
from miml_jax.numerics.tracing import is_concrete
from miml_jax.questions import About, Question, Values
from miml_jax.questions.values import code_of, view


def choose_batch(
    state: State,
    strategy: loop.Strategy,
    key: PRNGKeyArray,
    budget: Scalar,
    seconds: Seconds = None,
    kinds: Collection[str] | None = None,
    allowed: Any = None,
    condition: bool = True,
    size: int | None = None,
) -> Any:
    """Greedily fills `budget` seconds, valuing each question given those already chosen.

    A chosen question is told the model's own guess. The posterior covariance does not depend on
    the answer, so near-duplicates lose their value just as they would after the real one. Without
    `condition`, the batch is the top scores under the present model.

    It returns a list. With a `size`, which a trace needs, it returns one `Question` of arrays of
    that length, with the codes of the kinds, and −1 after the last.
    """
    left = loop.candidates(state, kinds, allowed)
    prices = view(seconds := loop.priced(state, left, seconds), state.kinds)

    def one_more(before: tuple, number: Integer) -> tuple[tuple, Question | None]:
        state, left, budget = before
        draw, affordable = jax.random.fold_in(key, number), within(left, seconds, budget)
        if (question := loop.ask(state, strategy, draw, seconds, kinds, affordable)) is None:
            return before, None
        if condition:
            state = loop.tell(state, question, loop.guess(state, question))
        # Once a scan has found no question, it has nothing left to spend.
        budget = (budget - prices.at(question)) * (question.bag >= 0)
        return (state, without(left, question, state.method), budget), question

    if size is not None:
        first = with_room_for(state, size), left, jnp.asarray(budget, jnp.float32)
        return jax.lax.scan(one_more, first, jnp.arange(size))[1]
    if not is_concrete(left, seconds, budget, key, state.belief):
        raise InputError("Under a trace, pass `size`: the most questions that a batch may hold.")
    batch, carried = list[Question](), (state, left, budget)
    while (found := one_more(carried, len(batch)))[1] is not None:
        carried = found[0]
        batch.append(found[1])
    return batch


@jax.jit
def without(allowed: Values, question: Question, method: Method) -> Values:
    """`allowed` less `question`, and less the questions that its answer would overlap."""
    code, found = code_of(question, [kind.name for kind in method.kinds]), dict(allowed)
    covers = jnp.array([kind.covers_bag for kind in method.kinds])[code]
    stays_in_bag = jnp.array([kind.about is not About.CLASS for kind in method.kinds])[code]
    for own, kind in enumerate(method.kinds):
        if (rows := allowed.get(kind.name)) is not None:
            overlaps = stays_in_bag & (kind.about is not About.CLASS) & (covers | kind.covers_bag)
            rows = (rows.T & ~(overlaps & (jnp.arange(len(rows)) == question.bag))).T
            found[kind.name] = rows & ~((code == own) & kind.same_as(rows, question))
    return found
