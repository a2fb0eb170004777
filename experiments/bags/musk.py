"""MUSK1 over ten folds: `BagClassifier` beside the NSK of the `sawmil` package.

Both standardise on the training bags, get the same nine settings, and choose among them by the
AUROC of three folds inside each training fold.
"""

import importlib.util
import sys
import time
from functools import partial
from typing import Any, Self

import numpy as np
from absl import flags
from matplotlib.figure import Figure
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_score
from sklearn.preprocessing import StandardScaler

from experiments.helpers import common
from experiments.helpers.tables import ragged, table_set
from miml_jax.bags import PRESENT
from miml_jax.learners import tuning
from miml_jax.learners.estimator import BagClassifier

SET = flags.DEFINE_string("set", "musk", "`musk`, or a table of bags with one class.")


class Sawmil(ClassifierMixin, BaseEstimator):
    """sawmil's NSK with the free OSQP solver, and with our rules for gamma and C."""

    def __init__(self, sharpness: float = 1.0, strength: float = 1.0) -> None:
        self.sharpness = sharpness
        self.strength = strength

    def _scaled(self, X: list[np.ndarray]) -> list[np.ndarray]:
        return [(bag - self.scaler_.mean_) / self.scaler_.scale_ for bag in X]

    def fit(self, X: list[np.ndarray], y: np.ndarray) -> Self:
        import sawmil

        self.scaler_, self.classes_ = StandardScaler().fit(np.concatenate(X)), np.unique(y)
        bags, gamma = self._scaled(X), self.sharpness / (2 * X[0].shape[1])
        c = 10 * self.strength / (1 - rbf_kernel(np.concatenate(bags)[:512], gamma=gamma).mean())
        self.svm_ = sawmil.NSK(c, sawmil.RBF(gamma), "osqp", scale_C=False).fit(bags, y)
        return self

    def decision_function(self, X: list[np.ndarray]) -> np.ndarray:
        return self.svm_.decision_function(self._scaled(X))

    def predict(self, X: list[np.ndarray]) -> np.ndarray:
        return self.classes_[self.svm_.predict(self._scaled(X)).astype(int)]


def _ten_folds(estimator: Any, tuned: bool, seed: int) -> float:
    dataset, tiny = table_set(SET.value), common.TINY.value
    bags, y = ragged(dataset), dataset.truth.tags[:, 0] == PRESENT
    grid = {"sharpness": tuning.SHARPNESS[: 1 if tiny else None], "strength": tuning.STRENGTH}
    inner, outer = (
        StratifiedKFold(n, shuffle=True, random_state=seed) for n in (3, 2 if tiny else 10)
    )
    search = GridSearchCV(estimator, grid, scoring="roc_auc", cv=inner, error_score="raise")
    chosen = search if tuned else estimator
    scores = cross_val_score(chosen, bags, y, scoring="accuracy", cv=outer, error_score="raise")
    return float(np.average(scores, weights=[len(test) for _, test in outer.split(bags, y)]))


def _seconds(estimator: Any) -> tuple[float, float]:
    """Of a fit and a prediction of all bags: the first one, and the best of ten more."""
    dataset, times = table_set(SET.value), []
    bags, y = ragged(dataset), dataset.truth.tags[:, 0] == PRESENT
    for _ in range(11):
        start = time.perf_counter()
        estimator.fit(bags, y).predict(bags)
        times.append(time.perf_counter() - start)
    return times[0], min(times[1:])


def experiment() -> None:
    estimators: dict[str, Any] = {"miml-jax": BagClassifier()}
    if all(importlib.util.find_spec(package) for package in ("sawmil", "osqp")):
        estimators["sawmil"] = Sawmil()
    else:
        print("sawmil is left out: install miml-jax[peers] to compare with it.", file=sys.stderr)
    rows, figure = [], Figure((4, 3.2), layout="constrained")
    axes = figure.subplots()
    for name, estimator in estimators.items():
        first, later = _seconds(estimator)
        accuracies, untuned = (
            common.cells(
                "bags_musk", {"of": (SET.value, name, tuned)}, partial(_ten_folds, estimator, tuned)
            )
            for tuned in (True, False)
        )
        rows.append(
            {
                "NSK": name,
                "accuracy": common.mean_and_error(accuracies),
                "with the defaults": common.mean_and_error(untuned),
                "seconds to fit and predict": later,
                "the first time": first,
            }
        )
        axes.plot([name] * len(accuracies), accuracies, "o", alpha=0.5, markersize=8)
    axes.set(ylabel="accuracy over ten folds", title="One dot for each shuffle")
    axes.margins(x=0.5, y=0.3)
    common.write_table("bags_musk", rows)
    common.write_figure("bags_musk", figure)


if __name__ == "__main__":
    common.launch(experiment)
