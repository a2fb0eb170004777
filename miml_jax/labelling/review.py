"""How much the model doubts each answer, when it has not learned that answer."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from miml_jax.active.reliability import USUAL_RATE, chance_right
from miml_jax.bags import NO_ANSWER, NO_CLASS, UNKNOWN
from miml_jax.labelling.knowledge import teaching
from miml_jax.labelling.run import Labelling
from miml_jax.numerics.arrays import in_blocks
from miml_jax.pixels import presence
from miml_jax.questions import Observations
from miml_jax.ridge import Model
from miml_jax.store.answers import Answer

_FOLDS, _FEWEST_FOLDS = 16, 3
_REFITTED = 12_000  # rows in all folds together, past which there are fewer folds

Posteriors = Float[np.ndarray, "pixel classes"]


def _model_without(current: Labelling, left_out: Sequence[Answer]) -> Model:
    keys, tags = {answer.key for answer in left_out}, current.annotations.tags.copy()
    for answer in left_out:
        bag = current.pool.bag_by_content[answer.picture]
        tags[bag, [*answer.present, *answer.absent]] = UNKNOWN
    return current._replace(annotations=current.annotations._replace(tags=tags)).without(keys)


def _doubt(
    answer: Answer, rows: Observations | None, classes: Posteriors, seen: Any
) -> float | None:
    """One less the chance of the answer's least likely claim about a class that the model knows."""
    if rows is not None:
        outputs = np.column_stack([classes, 1 - classes.sum(axis=1)])
        labels = set(rows.labels.tolist()) - {NO_ANSWER}
        columns = {label: -1 if label == NO_CLASS else label for label in labels}
        chances = [outputs[rows.labels == x, at].mean() for x, at in columns.items() if seen[at]]
    else:
        shown = presence(classes)
        chances = [shown[label] for label in answer.present if seen[label]]
        chances += [1 - shown[label] for label in answer.absent if seen[label]]
    return min(max(1 - float(min(chances)), 0.0), 1.0) if chances else None


def _doubts(current: Labelling, left_out: Sequence[Answer]) -> Iterator[tuple[str, float | None]]:
    """By the model of all other answers. One without rows speaks of its whole image."""
    model, pool = _model_without(current, left_out), current.pool
    every = [current.rows.get(answer.key) for answer in left_out]
    features = [
        pool.bags.features[pool.bag_by_content[answer.picture]] if rows is None else rows.features
        for answer, rows in zip(left_out, every, strict=True)
    ]
    classes, seen = in_blocks(model.posteriors, np.concatenate(features)), np.asarray(model.seen)
    parts = np.split(classes, np.cumsum([*map(len, features)]))
    for answer, rows, own in zip(left_out, every, parts, strict=False):
        yield answer.key, _doubt(answer, rows, own, seen)


def answer_doubts(current: Labelling) -> dict[str, float]:
    """The chance that each is wrong, by its key, given how often its person errs.

    It is by 16-fold cross-validation, with fewer folds past 750 rows. An answer has none if it
    does not teach, or if no other answer knows its class.
    """
    standing = {a.key for own in current.answers.values() for a in teaching(own) if not a.skipped}
    answers = [answer for key, answer in current.history.items() if key in standing]
    rows = sum(len(own.bags) for own in current.rows.values())
    folds = min(max(_REFITTED // max(rows, 1), _FEWEST_FOLDS), _FOLDS, len(answers))
    doubts = {k: x for fold in range(folds) for k, x in _doubts(current, answers[fold::folds])}
    rates, others = error_rates(current), max(int(np.sum(current.state.belief.counts > 0)) - 1, 1)
    judged = [answer for answer in answers if doubts[answer.key] is not None]
    own = np.array([(doubts[a.key], rates[a.person]) for a in judged], float).reshape(-1, 2)
    # Where someone errs often, the model has learned some of it, so agreeing is no proof.
    right = chance_right((1 - own[:, 0]).clip(1e-3), own[:, 1].clip(USUAL_RATE), others)
    wrong = 1 - np.asarray(right) * (1 - own[:, 1])
    return dict(zip((answer.key for answer in judged), wrong.tolist(), strict=True))


def error_rates(current: Labelling) -> dict[str, float]:
    """The share of each person's answers that the learner takes to be wrong."""
    assert current.state.weighing is not None
    rates = np.asarray(current.state.weighing.error_rates)
    return {name: float(rates[number % len(rates)]) for name, number in current.people().items()}
