"""SF's results on MSRC, from tags alone: Table 2, Table 1, and Figs. 2, 3, 6 and 7."""

from functools import cache, partial
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from experiments.helpers import common
from miml_jax import learners, mlmil
from miml_jax.bags import PRESENT, UNLABELLED
from miml_jax.io.dataset import Dataset
from miml_jax.learners import metrics
from miml_jax.msk import learner as msk
from miml_jax.mtml import learner, miles, structured
from miml_jax.mtml.instances import f_scores
from miml_jax.mtml.network import Network
from miml_jax.reports.mtml_report import network_figure

SETS = flags.DEFINE_list(
    "sets", "multimodal-multi,dinov2-auto", "FEATURES-REGIONS; the first is plotted."
)
LEARNERS = ("mtml", "ovr", "structured", "miles", "mlmil", "msk", "paper-msk")
PUBLISHED_AUROC = {"mtml": 0.7965, "structured": 0.6952, "miles": 0.7304, "mlmil": 0.7539}
# SF's Table 1, without the pairs that hold horse or mountain, which are void in MSRC's 21 classes.
PUBLISHED_CORRELATION = {
    "road-building": 0.72, "road-sign": 0.59, "boat-aeroplane": 0.73, "sign-building": 0.63,
    "body-dog": 0.83, "body-cat": 0.79, "cat-grass": 0.03, "tree-cat": 0.72, "book-grass": 0.06,
    "sky-book": 0.02, "boat-sky": 0.06, "body-sky": 0.06, "grass-building": 0.04, "cat-dog": 0.85,
    "car-bicycle": 0.53, "bird-aeroplane": 0.54, "car-aeroplane": 0.55, "boat-grass": 0.02,
    "dog-cow": 0.51,
}  # fmt: skip


def _measure(name: str) -> tuple[common.Split, dict[str, Any], dict[str, Any]]:
    """One set's instance labels and network, and each learner's scores."""
    pool, test = split = common.image_set("msrc", *name.split("-"))
    annotations = pool.truth._replace(regions=np.full_like(pool.truth.regions, UNLABELLED))
    settings = learner.Settings(groups=pool.recipe.groups, cluster_weights=True)
    labelled = cache(partial(learner.label_instances, pool.bags, annotations, settings))

    def instances() -> dict[str, Any]:
        unreviewed = learner.label_instances(pool.bags, annotations, settings._replace(reviews=0))
        alike = settings._replace(reviews=0, cluster_weights=False)
        score = partial(
            f_scores, truth=pool.truth.regions[pool.bags.mask], classes=len(pool.classes)
        )
        return {
            "common weights": score(learner.label_instances(pool.bags, annotations, alike).labels),
            "clusters": score(unreviewed.labels),
            "reviewed": score(labelled().labels),
            "network": labelled().network,
        }

    def scores(kind: str) -> dict[str, Any]:
        fits: dict[str, Any] = {
            "mtml": lambda: learner.train_jointly(labelled(), settings),
            "ovr": lambda: learner.train_independently(labelled(), settings),
            "structured": lambda: structured.train(labelled(), settings),
            "miles": lambda: miles.fit(pool.bags, annotations, settings),
            "mlmil": lambda: mlmil.fit(pool.bags, annotations, mlmil.Settings(labelled().kernel)),
            "msk": lambda: learners.fit(pool.bags, annotations, "msk"),
            "paper-msk": lambda: msk.fit(pool.bags, annotations),
        }
        model = fits[kind]()
        bags = np.asarray(model.bag_posteriors(test.bags))
        regions = model.posteriors(test.bags.features)
        return metrics.score(regions, bags, test.truth, test.pixels) | {"bags": bags}

    kinds = LEARNERS[:1] if common.TINY.value else LEARNERS
    results = {
        kind: common.cell("mtml_msrc", {"set": name, "learner": kind}, partial(scores, kind))
        for kind in kinds
    }
    return split, common.cell("mtml_msrc", {"set": name}, instances), results


def _bars(classes: tuple[str, ...], columns: dict[str, Any], label: str, lowest: float) -> Figure:
    figure = Figure((12, 3.6), layout="constrained")
    axes, width = figure.subplots(), 0.8 / len(columns)
    for index, (name, values) in enumerate(columns.items()):
        axes.bar(np.arange(len(classes)) - 0.4 + (index + 0.5) * width, values, width, label=name)
    axes.set_xticks(range(len(classes)), classes, rotation=45, ha="right")
    axes.set(ylabel=label, ylim=(lowest, 1))
    figure.legend(loc="outside upper center", ncols=min(len(columns), 6), frameon=False)
    return figure


def _per_class(
    name: str, classes: tuple[str, ...], columns: dict[str, Any], label: str, lowest: float
) -> None:
    rows = [
        {"class": c} | {key: values[i] for key, values in columns.items()}
        for i, c in enumerate(classes)
    ]
    means = {key: metrics.mean_defined(values) for key, values in columns.items()}
    common.write_table(name, [*rows, {"class": "mean"} | means])
    common.write_figure(name, _bars(classes, columns, label, lowest))


def _roc(test: Dataset, results: dict[str, Any]) -> None:
    present = test.truth.tags == PRESENT
    bags = {kind: np.array(result["bags"]) for kind, result in results.items()}
    areas = {kind: list(map(metrics.auroc, values.T, present.T)) for kind, values in bags.items()}
    _per_class("mtml_auc_by_class", test.classes, areas, "image AUROC", 0.5)
    figure = Figure((14, 2.1 * -(-len(test.classes) // 7) + 0.6), layout="constrained")
    for label, name in enumerate(test.classes):
        axes = figure.add_subplot(
            -(-len(test.classes) // 7), 7, label + 1, title=name, xticks=(0, 1), yticks=(0, 1)
        )
        if 0 < present[:, label].sum() < len(present):
            curves = (roc_curve(present[:, label], own[:, label])[:2] for own in bags.values())
            lines = [axes.plot(*curve, lw=1)[0] for curve in curves]
    figure.legend(lines, bags, loc="outside upper center", ncols=len(bags), frameon=False)
    figure.supxlabel("false positive rate")
    figure.supylabel("true positive rate")
    common.write_figure("mtml_roc", figure)


def _correlations(pool: Dataset, network: Network) -> None:
    index = {name: i for i, name in enumerate(pool.classes)}
    rows = []
    for pair, published in PUBLISHED_CORRELATION.items():
        if set(names := pair.split("-")) <= set(index):
            at = index[names[0]], index[names[1]]
            ours = {key: float(getattr(network, key)[at]) for key in Network._fields[:3]}
            rows.append({"pair": pair} | ours | {"SF": published})
    if rows:
        common.write_table("mtml_correlations", rows)
    common.write_figure("mtml_network", network_figure(network, pool.classes, pool.colours))


def experiment() -> None:
    measured = {name: _measure(name) for name in SETS.value[: 1 if common.TINY.value else None]}
    rows = [
        {"features and regions": name, "learner": f"`{kind}`"}
        | {key: result[key] for key in ("bag_auroc", "region_auroc", "class_accuracy")}
        | {"SF's image AUROC": PUBLISHED_AUROC.get(kind, "") if name == "multimodal-multi" else ""}
        for name, (_, _, results) in measured.items()
        for kind, result in results.items()
    ]
    common.write_table("mtml_msrc", rows)
    (pool, test), instances, results = next(iter(measured.values()))
    steps = "common weights", "clusters", "reviewed"
    means = {x: {k: metrics.mean_defined(own[1][x]) for k, own in measured.items()} for x in steps}
    common.write_columns("mtml_instances", means, "mean F-score of the instance labels")
    columns = {f"{name}, {x}": parts[1][x] for name, parts in measured.items() for x in steps}
    _per_class("mtml_f_scores", pool.classes, columns, "F-score of the instance labels", 0)
    _roc(test, results)
    _correlations(pool, Network(*map(np.array, instances["network"])))


if __name__ == "__main__":
    common.launch(experiment)
