"""Fit with probabilities on 3,000 MSRC regions and predict 3,000, beside scikit-learn's SVC."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Shaped
from matplotlib.figure import Figure
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.svm import SVC

from experiments.helpers import common, timing
from miml_jax.bags import Bags, unannotated
from miml_jax.kernels import RBF
from miml_jax.msk import learner as msk
from miml_jax.numerics.arrays import Array

C = 10.0


def _ours(
    train: Shaped[Array, "region ..."],
    labels: Shaped[Array, "region ..."],
    new: Shaped[Array, "region ..."],
    gamma: float,
) -> Shaped[Array, "region ..."]:
    bags = Bags(train[:, None], np.ones((len(train), 1), bool), np.ones((len(train), 1), "f"))
    labelled = unannotated(bags, int(labels.max()) + 1)._replace(regions=labels[:, None])
    return np.asarray(msk.fit(bags, labelled, msk.Settings(RBF(gamma), C)).posteriors(new))


def _peers(gamma: float) -> dict[str, Callable[[], Any]]:
    options = {"C": C, "gamma": gamma, "class_weight": "balanced"}
    peers = {
        f"scikit-learn, {folds} folds": partial(
            CalibratedClassifierCV, SVC(**options), cv=folds, ensemble=False
        )
        for folds in (5, 3)
    }
    if not common.TINY.value and importlib.util.find_spec("sklearnex"):
        from sklearnex.svm import SVC as FastSVC

        peers["scikit-learn-intelex, 3 folds"] = partial(
            CalibratedClassifierCV, FastSVC(**options), cv=3, ensemble=False
        )
    return dict(peers)


def _measure() -> list[dict]:
    dataset = common.whole_set("msrc")
    features = dataset.bags.features[dataset.bags.mask]
    labels = dataset.truth.regions[dataset.bags.mask]
    return compare(features, labels, 160 if common.TINY.value else 3000)


def compare(features: Any, labels: Any, size: int) -> list[dict]:
    order = np.random.default_rng(0).permutation(len(labels))
    chosen = order[labels[order] >= 0][:size]
    chosen = chosen[np.bincount(labels[chosen])[labels[chosen]] >= 5]
    rest = order[~np.isin(order, chosen)]
    # MSRC has under 6,000 regions, so the 3,000 to predict end with a few of the training ones.
    new = np.concatenate([rest, chosen])[: len(chosen)]
    scored = (np.arange(len(new)) < len(rest)) & np.isin(labels[new], labels[chosen])
    classes, train_labels = np.unique(labels[chosen], return_inverse=True)
    features = features - features[chosen].mean(axis=0)
    train, queries, gamma = features[chosen], features[new], float(0.5 / features.var(axis=0).sum())
    true = np.searchsorted(classes, labels[new][scored])

    def by_peer(make: Callable[[], Any]) -> Shaped[Array, "region ..."]:
        return make().fit(train, train_labels).predict_proba(queries)

    methods = {"miml-jax": partial(_ours, train, train_labels.astype(np.int32), queries, gamma)}
    methods |= {name: partial(by_peer, make) for name, make in _peers(gamma).items()}
    rows: list[dict] = []
    for name, method in methods.items():
        cold, posteriors = timing.timed(method)
        warm = timing.warm_seconds(method, 1 if common.TINY.value else 3)
        rows.append(
            {
                "method": name,
                "cold, s": cold,
                "warm, s": warm,
                "times ours": warm / (rows[0]["warm, s"] if rows else warm),
                "accuracy": np.mean(posteriors[scored].argmax(axis=1) == true),
                "log loss": log_loss(true, posteriors[scored], labels=range(len(classes))),
            }
        )
    return rows


def experiment() -> None:
    if not common.TINY.value:
        timing.without_compile_cache()
    rows = common.cell("speed_svm", {}, _measure)
    figure = Figure((6, 2.2), layout="constrained")
    axes = figure.subplots()
    axes.barh([row["method"] for row in rows], [row["warm, s"] for row in rows])
    axes.set(xlabel="seconds to fit and predict, warm")
    common.write_table("speed_svm", rows)
    common.write_figure("speed_svm", figure)


if __name__ == "__main__":
    common.launch(experiment)
