"""Does the set kernel learn better from clustering's instance labels than from the NSK?

This chooses a default, so it learns from half of the pool and is scored on the other half.
"""

from functools import partial
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common
from miml_jax import learners
from miml_jax.bags import UNLABELLED
from miml_jax.io.dataset import Dataset
from miml_jax.learners import metrics

SETS = flags.DEFINE_list(
    "sets",
    "msrc-dinov2-auto,stanford-dinov2-auto,msrc-textons-truth,msrc-dinov2-truth",
    "SET-FEATURES-REGIONS.",
)
STARTS, SCORES = ("NSK", "clusters"), ("class_accuracy", "region_auroc", "bag_auroc")


def _trial(pool: Dataset, seed: int) -> list[list[float]]:
    order = np.random.default_rng(seed).permutation(len(pool.names))
    train, held_out = map(pool.subset, np.array_split(order, 2))
    annotations = train.truth._replace(regions=np.full_like(train.truth.regions, UNLABELLED))
    rows = []
    for learner in ("paper-msk", "msk"):
        model = learners.fit(train.bags, annotations, learner)
        posteriors = model.posteriors(held_out.bags.features), model.bag_posteriors(held_out.bags)
        scores = metrics.score(*posteriors, held_out.truth, held_out.pixels)
        rows.append([scores[name] for name in SCORES])
    return rows


def experiment() -> None:
    rows: list[dict[str, Any]] = []
    figure = Figure((7, 3), layout="constrained")
    axes = figure.subplots()
    for name in SETS.value[: 1 if common.TINY.value else None]:
        pool = common.image_set(*name.split("-")).pool
        values = np.array(common.cells("mtml_start", {"set": name}, partial(_trial, pool)))
        gains = values[:, 1] - values[:, 0]
        row = {"set, features and regions": name}
        row |= {f"from the {x}": values[:, at, 0].mean() for at, x in enumerate(STARTS)}
        rows.append(row | {"gain": common.mean_and_error(gains[:, 0])})
        axes.barh(name, gains[:, 0].mean(), xerr=common.standard_error(gains[:, 0]), color="C0")
    axes.set(xlabel="class accuracy gained by starting from the clusters")
    common.write_table("mtml_start", rows)
    common.write_figure("mtml_start", figure)


if __name__ == "__main__":
    common.launch(experiment)
