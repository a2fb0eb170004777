"""How much the model doubts each answer, when it has not learned that answer."""

from collections.abc import Sequence

import numpy as np

from miml_jax.active.reliability import USUAL_RATE, chance_right
from miml_jax.bags import NO_ANSWER, NO_CLASS, UNKNOWN
from miml_jax.labelling.knowledge import in_effect
from miml_jax.labelling.run import Labelling
from miml_jax.numerics.arrays import in_blocks
from miml_jax.pixels import presence
from miml_jax.ridge import Model
from miml_jax.store.answers import Answer

_FOLDS = 16


def _model_without(current: Labelling, left_out: Sequence[Answer]) -> Model:
    keys, tags = {answer.key for answer in left_out}, current.annotations.tags.copy()
    for answer in left_out:
        bag = current.pool.bag_by_content[answer.picture]
        tags[bag, [*answer.present, *answer.absent]] = UNKNOWN
    rows = {key: own for key, own in current.rows.items() if key not in keys}
    rest = current._replace(rows=rows, annotations=current.annotations._replace(tags=tags))
    return rest.told(rest.answer_rows(), keep_kernel=True).model()


def _doubt(current: Labelling, model: Model, answer: Answer) -> float | None:
    """One less the chance of the answer's least likely claim about a class that the model knows."""
    seen, bag = np.asarray(model.seen), current.pool.bag_by_content[answer.picture]
    if (rows := current.rows.get(answer.key)) is not None:
        labels = [label for label in np.unique(rows.labels) if label != NO_ANSWER]
        if not labels:
            return None
        classes = in_blocks(model.posteriors, np.asarray(rows.features))
        outputs = np.column_stack([classes, 1 - classes.sum(axis=1)])
        columns = [-1 if label == NO_CLASS else label for label in labels]
        chances = [
            outputs[rows.labels == label, column].mean()
            for label, column in zip(labels, columns, strict=True)
            if seen[column]
        ]
    else:
        shown = presence(np.asarray(model.posteriors(current.pool.bags.features[bag])))
        chances = [shown[label] for label in answer.present if seen[label]]
        chances += [1 - shown[label] for label in answer.absent if seen[label]]
    return float(np.clip(1 - min(chances), 0, 1)) if chances else None


def answer_doubts(current: Labelling) -> dict[str, float]:
    """The chance that each is wrong, by its key, given how often its person errs.

    Past 16 answers, it is by 16-fold cross-validation. An answer has none if it does not count, or
    if no other answer knows its class.
    """
    standing = {a.key for own in current.answers.values() for a in in_effect(own) if not a.skipped}
    answers = [answer for key, answer in current.history.items() if key in standing]
    doubts: dict[str, float | None] = {}
    for fold in range(min(_FOLDS, len(answers))):
        model = _model_without(current, left_out := answers[fold::_FOLDS])
        doubts |= {answer.key: _doubt(current, model, answer) for answer in left_out}
    rates, others = error_rates(current), max(int(np.sum(current.state.belief.counts > 0)) - 1, 1)

    def chance_wrong(doubt: float, rate: float) -> float:
        """Where someone errs often, the model has learned some of it, so agreeing is no proof."""
        right = chance_right(np.array(max(1 - doubt, 1e-3)), max(rate, USUAL_RATE), others)
        return 1 - float(right) * (1 - rate)

    people = {answer.key: answer.person for answer in answers}
    return {k: chance_wrong(x, rates[people[k]]) for k, x in doubts.items() if x is not None}


def error_rates(current: Labelling) -> dict[str, float]:
    """The share of each person's answers that the learner takes to be wrong."""
    assert current.state.weighing is not None
    rates = np.asarray(current.state.weighing.error_rates)
    return {name: float(rates[number % len(rates)]) for name, number in current.people().items()}
