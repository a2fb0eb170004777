"""VG's Table 1: how well does the set kernel label regions when it learns from tags alone?

Five folds over all of MSRC, with true regions, and default settings throughout.
"""

from functools import partial

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common
from miml_jax import learners, metrics
from miml_jax.bags import UNLABELLED, take
from miml_jax.io.dataset import Dataset
from miml_jax.msk import learner as msk

FEATURES = flags.DEFINE_list("features", ["textons", "dinov2"], "The features to compare.")
SCORES = ("bag_auroc", "region_auroc", "region_class_accuracy")

_PAPER = learners.LEARNERS["paper-msk"]
METHODS = {
    "msk": (learners.LEARNERS["msk"], "tags"),
    "paper-msk": (_PAPER, "tags"),
    "paper-msk, Eq. 1 as printed": (
        _PAPER._replace(settings=msk.Settings(normalised=False)),
        "tags",
    ),
    "nsk": (learners.LEARNERS["nsk"], "tags"),
    "ridge": (learners.LEARNERS["ridge"], "tags"),
    "msk, all regions labelled": (_PAPER, "regions"),
}


def _fold(dataset: Dataset, method: str, fold: int) -> dict[str, float]:
    learner, supervision = METHODS[method]
    order = np.random.default_rng(0).permutation(len(dataset.names))
    parts = order[: len(order) // 5 * 5].reshape(5, -1)  # of one size, so that folds compile once
    bags, known = take((dataset.bags, dataset.truth), np.delete(parts, fold, axis=0).ravel())
    if supervision == "tags":
        known = known._replace(regions=np.full_like(known.regions, UNLABELLED))
    model, test = learner.fit(bags, known, learner.settings), dataset.subset(parts[fold])
    posteriors = model.posteriors(test.bags.features), model.bag_posteriors(test.bags)
    return metrics.score(*posteriors, test.truth, test.pixels)


def experiment() -> None:
    rows, figure = [], Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for features in FEATURES.value:
        dataset = common.whole_set("msrc", features, "truth")
        for method in ("nsk", "ridge") if common.TINY.value else METHODS:
            key = {"features": features, "method": method}
            folds = [
                common.cell("vg_tags", key | {"fold": fold}, partial(_fold, dataset, method, fold))
                for fold in range(1 if common.TINY.value else 5)
            ]
            scores = {name: [fold[name] for fold in folds] for name in SCORES}
            rows.append(key | {name: common.mean_and_error(x) for name, x in scores.items()})
            accuracy = scores["region_class_accuracy"]
            label, error = f"{features}: {method}", common.standard_error(accuracy)
            axes.barh(label, np.mean(accuracy), xerr=error, color="#0072b2")
    axes.set(xlabel="class accuracy over regions")
    axes.invert_yaxis()
    common.write_table("vg_tags", rows)
    common.write_figure("vg_tags", figure)


if __name__ == "__main__":
    common.launch(experiment)
