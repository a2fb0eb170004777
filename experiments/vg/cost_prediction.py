"""How well can an image's annotation time be predicted from the image? (VG section 4.3.1)

Ten folds, drawn by the seed. MSRC's seconds are simulated, and archery's are real.
"""

from functools import partial

import jax
import numpy as np
from matplotlib.figure import Figure

from experiments.helpers import common, costs
from miml_jax.cost import kernel_model
from miml_jax.cost.models import relative_error
from miml_jax.reports.cost_plot import scatter

FULL = "VG's features and DINOv2"
_PAPER_GROUPS = 4


def _held_out(data: str, seed: int) -> dict:
    timed, key = costs.timed_images(data), jax.random.key(seed)
    seconds, folds = timed.seconds, 2 if common.TINY.value else 10
    between, inputs = kernel_model.distances(*timed[:2]), costs.network_inputs(timed)
    full = kernel_model.cross_validate(between, seconds, folds, key)
    paper = kernel_model.cross_validate(between[:_PAPER_GROUPS], seconds, folds, key)
    best, network = np.full((2, len(seconds)), np.nan)
    for train, held in kernel_model.fold_masks(seconds > 0, folds, key):
        known = seconds[train]
        best[held] = np.quantile(known, 0.5, weights=1 / known, method="inverted_cdf")
        layers = costs.new_network(key, inputs.shape[1], np.median(known))
        layers = costs.train(costs.regression_loss, layers, inputs, seconds, train)
        network[held] = np.asarray(costs.network_seconds(layers, inputs))[held]
    return {
        "actual": seconds,
        "median": full.constant,
        "constant of least relative error": best,
        "VG's four features": paper.predicted,
        FULL: full.predicted,
        "small network": network,
    }


def _easy_or_hard(data: str) -> dict:
    timed, key = costs.timed_images(data), jax.random.key(0)
    between, folds = kernel_model.distances(*timed[:2]), 2 if common.TINY.value else 10
    classes = kernel_model.easy_or_hard(between, timed.seconds, folds, key)
    return {"easy or hard: accuracy": classes.accuracy, "by the commoner one": classes.majority}


def experiment() -> None:
    sets = {"msrc": "MSRC, simulated seconds", "archery": "archery, real seconds"}
    figure, columns = Figure(figsize=(10, 4.8)), dict[str, dict]()
    for (data, title), axes in zip(sets.items(), figure.subplots(1, 2), strict=True):
        runs = common.cells("cost_prediction", {"data": data}, partial(_held_out, data))
        actual = np.array(runs[0]["actual"])
        timed, column = np.isfinite(actual), columns.setdefault(title, {})
        for model in list(runs[0])[1:]:
            each = np.array([run[model] for run in runs])[:, timed]
            column[model] = np.mean([relative_error(own, actual[timed]) for own in each])
        column |= common.cell("cost_classes", {"data": data}, partial(_easy_or_hard, data))
        scatter(axes, actual, np.array(runs[0][FULL]))
        axes.set_title(title)
    common.write_columns("cost_prediction", columns, "relative error of")
    common.write_figure("cost_prediction", figure)


if __name__ == "__main__":
    common.launch(experiment)
