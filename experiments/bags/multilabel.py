"""The usual multi-label measures on scene and birds: the multi-label set kernel beside the NSK.

Each seed holds a quarter of the bags out. Settings are chosen by average precision on a quarter of
the remaining bags.
"""

from functools import partial
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.model_selection import GridSearchCV, ShuffleSplit, train_test_split
from sklearn.multiclass import OneVsRestClassifier

from experiments.helpers import common
from experiments.helpers.tables import ragged, table_set
from miml_jax.bags import PRESENT
from miml_jax.learners.estimator import BagClassifier

SETS = flags.DEFINE_list("sets", ["birds", "scene"], "Sets, or tables of bags with many classes.")

METHODS = {
    "the default": BagClassifier(),
    "three rounds, as in VG": BagClassifier(rounds=3),
    "NSK": BagClassifier(rounds=0),
    "NSK for each label": OneVsRestClassifier(BagClassifier()),
}
GRID = {"sharpness": [1.0, 3.0], "strength": [1.0, 0.1]}


def measures(truth: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """Zhou and Zhang's five. Lower is better for all but the last; coverage counts from 0."""
    return {
        "Hamming loss": metrics.hamming_loss(truth, probabilities > 0.5),
        "one-error": 1 - truth[np.arange(len(truth)), probabilities.argmax(axis=1)].mean(),
        "coverage": metrics.coverage_error(truth, probabilities) - 1,
        "ranking loss": metrics.label_ranking_loss(truth, probabilities),
        "average precision": metrics.label_ranking_average_precision_score(truth, probabilities),
    }


def _precision(estimator: Any, bags: list[np.ndarray], truth: np.ndarray) -> float:
    return measures(truth, estimator.predict_proba(bags))["average precision"]


def _held_out(name: str, method: str, seed: int) -> dict[str, float]:
    dataset, estimator = table_set(name), METHODS[method]
    labels = (dataset.truth.tags == PRESENT).astype(int)
    train, test, known, truth = train_test_split(ragged(dataset), labels, random_state=seed)
    prefix = "estimator__" if isinstance(estimator, OneVsRestClassifier) else ""
    grid = {
        prefix + key: values[: 1 if common.TINY.value else None] for key, values in GRID.items()
    }
    inner = ShuffleSplit(1, test_size=0.25, random_state=seed)
    search = GridSearchCV(estimator, grid, scoring=_precision, cv=inner, error_score="raise")
    return measures(truth, search.fit(train, known).predict_proba(test))


def experiment() -> None:
    rows, figure = [], Figure((4.5 * len(SETS.value), 2.4), layout="constrained")
    grid = figure.subplots(1, len(SETS.value), squeeze=False, sharey=True)[0]
    for name, axes in zip(SETS.value, grid, strict=True):
        for method in METHODS:
            run = partial(_held_out, name, method)
            results = common.cells("bags_multilabel", {"of": (name, method)}, run)
            scores = {key: [result[key] for result in results] for key in results[0]}
            summary = {key: np.mean(values) for key, values in scores.items()}
            summary["average precision"] = common.mean_and_error(scores["average precision"])
            rows.append({"set": name, "method": method, **summary})
            precisions = scores["average precision"]
            axes.barh(method, np.mean(precisions), xerr=common.standard_error(precisions))
        axes.set(title=name, xlabel="average precision", xlim=(0, 1))
    grid[0].invert_yaxis()
    common.write_table("bags_multilabel", rows)
    common.write_figure("bags_multilabel", figure)


if __name__ == "__main__":
    common.launch(experiment)
