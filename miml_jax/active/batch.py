"""A set of questions that fits a budget, for when answers come back all at once."""

from collections.abc import Collection

import jax
import numpy as np
from jaxtyping import PRNGKeyArray

from miml_jax.active import loop
from miml_jax.active.loop import State, Strategy
from miml_jax.active.step import within
from miml_jax.questions import WHOLE_IMAGE, Question
from miml_jax.questions.values import Either, Values


def choose_batch(
    state: State,
    strategy: Strategy,
    key: PRNGKeyArray,
    budget: float,
    seconds: Values | None = None,
    kinds: Collection[str] | None = None,
    allowed: Values | None = None,
    condition: bool = True,
) -> list[Question]:
    """Greedily fills `budget` seconds, valuing each question given those already chosen.

    A chosen question is told the model's own guess. The posterior covariance does not depend on
    the answer, so near-duplicates lose their value just as they would after the real one. Without
    `condition`, the batch is the top scores under the present model.
    """
    still_open = loop.candidates(state, kinds)
    seconds = loop.priced(state, still_open, seconds)
    allowed = loop.permitted(state, jax.tree.map(np.ones_like, still_open), allowed)
    batch: list[Question] = []
    while True:
        affordable = within(allowed, seconds, budget)
        draw = jax.random.fold_in(key, len(batch))
        question = loop.ask(state, strategy, draw, seconds, kinds, affordable)
        if question is None:
            return batch
        batch.append(question)
        budget -= float(seconds.at(question))
        allowed = without(allowed, question)
        if condition:
            state = loop.tell(state, question, loop.guess(state, question))


def without(allowed: Either, question: Question) -> Either:
    """`allowed` less `question`, and less the questions that its answer would overlap."""
    rows = {kind: np.array(row) for kind, row in allowed._asdict().items()}
    for kind, row in rows.items():
        if question.kind == "example":  # its answer may come from any image
            if kind == "example":
                row[:, question.region] = False
        elif kind == question.kind:
            row[(question.bag, question.region)[: row.ndim]] = False
        elif kind in WHOLE_IMAGE or (question.kind in WHOLE_IMAGE and kind != "example"):
            row[question.bag] = False
    return type(allowed)(**rows)
