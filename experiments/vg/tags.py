"""VG's Table 1 (section 4.1): how well are images and regions named after learning from tags?

As in the paper, bags are ten Normalized Cuts segments with textons and colour. Of five folds over
MSRC, three train, one chooses the settings by image AUROC, and one tests. The paper does not say
here which regions it scores, so both the segments and the true regions are.
"""

import itertools
from functools import cache, partial
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common, vg_setup
from miml_jax import learners, mlmil
from miml_jax.bags import UNLABELLED
from miml_jax.io.dataset import Dataset
from miml_jax.learners import metrics, tuning
from miml_jax.msk import learner as msk
from miml_jax.msk.examples import Sizes

FEATURES = flags.DEFINE_string("features", "textons", "The regions' features.")
SCORES = ("bag_auroc", "region_auroc", "region_accuracy", "region_class_accuracy")
GRID = tuple(itertools.product((1.0, 0.3), (1.0, 10.0)))  # multiples of the default gamma and C

_PAPER = learners.LEARNERS["paper-msk"]
METHODS = {
    "paper-msk": _PAPER,
    "paper-msk, void segments kept": _PAPER,
    "paper-msk, Eq. 1 as printed": _PAPER._replace(settings=msk.Settings(normalised=False)),
    "nsk": learners.LEARNERS["nsk"],
    "mlmil": learners.LEARNERS["mlmil"],
}


@cache
def _regions(kind: str, void: bool = False) -> Dataset:
    dataset = common.whole_set("msrc", FEATURES.value, kind)
    return dataset if void else vg_setup.without_void(dataset)


def _scores(model: Any, test: Dataset) -> dict[str, float]:
    joint = isinstance(model, mlmil.Model)
    regions = model.joint_posteriors(test.bags) if joint else model.posteriors(test.bags.features)
    return metrics.score(regions, model.bag_posteriors(test.bags), test.truth, test.pixels)


def _fold(method: str, fold: int) -> dict[str, Any]:
    segments, (fit, defaults, _) = _regions("ncuts", "void" in method), METHODS[method]
    test, rest = vg_setup.fifth(len(segments.names), fold)
    choosing, train = segments.subset(rest[: len(test)]), segments.subset(rest[len(test) :])
    tags = train.truth._replace(regions=np.full_like(train.truth.regions, UNLABELLED))
    count = len(train.names)
    room = Sizes(0, 3 * count, train.bags.mask.size, 2 * count // (1 if common.TINY.value else 2))
    room = room if isinstance(defaults, msk.Settings) else None  # type: ignore[assignment]
    models = {
        choice: fit(
            train.bags, tags, tuning.scaled(defaults, train.bags, "rbf", *choice), capacity=room
        )
        for choice in GRID[: 1 if common.TINY.value else None]
    }
    chosen = max(models, key=lambda choice: _scores(models[choice], choosing)["bag_auroc"])
    tests = {"segments": segments, "true regions": _regions("truth")}
    found = {name: _scores(models[chosen], own.subset(test)) for name, own in tests.items()}
    return found | {"chosen": chosen}


def experiment() -> None:
    rows, figure = [], Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for method in ("nsk", "mlmil") if common.TINY.value else METHODS:
        key = {"features": FEATURES.value, "method": method}
        folds = [
            common.cell("vg_tags", key | {"fold": fold}, partial(_fold, method, fold))
            for fold in range(1 if common.TINY.value else 5)
        ]
        for regions in ("segments", "true regions"):
            scores = {name: [fold[regions][name] for fold in folds] for name in SCORES}
            row = {name: common.mean_and_error(x) for name, x in scores.items()}
            rows.append({"scored on": regions, "learner": method} | row)
            areas, label = scores["region_auroc"], f"{method}: {regions}"
            axes.barh(label, np.mean(areas), xerr=common.standard_error(areas), color="#0072b2")
    axes.set(xlabel="region AUROC", xlim=(0.5, 1))
    axes.invert_yaxis()
    common.write_table("vg_tags", sorted(rows, key=lambda row: row["scored on"], reverse=True))
    common.write_figure("vg_tags", figure)
    # Section 4.2.2 does give its test set's size: 1,129 regions, in four fifths of the images.
    sizes = {kind: round(0.8 * np.sum(_regions(kind).bags.mask)) for kind in ("ncuts", "truth")}
    common.write_table("vg_test_regions", [sizes | {"published": 1129}])


if __name__ == "__main__":
    common.launch(experiment)
