"""How good are the masks that `predict` draws, and how close is the score in `curve.csv`?"""

from functools import partial
from pathlib import Path

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common, protocol
from miml_jax import learners
from miml_jax.active import learn, voi
from miml_jax.active.annotator import simulated_annotator, starting_tags
from miml_jax.active.simulation import simulate, states_at
from miml_jax.io.labelled import open_folder
from miml_jax.learners import metrics
from miml_jax.reports.evaluation import scores_of
from miml_jax.sources.regions.describe import Describer
from miml_jax.sources.regions.folder import describe_folder
from miml_jax.sources.regions.paint import paint

SETS = flags.DEFINE_list("sets", ["msrc", "stanford"], "The image sets.")
CACHE = flags.DEFINE_string("cache", None, "Folder that keeps the test images' features.")


def _models(data: str) -> dict[str, learners.Model]:
    (pool, _), empty = protocol.embedded(data, "dinov2", "auto")
    start = learn.revise(empty, starting_tags(pool.truth, 0))
    steps = simulate(start, simulated_annotator(pool.truth, 0), voi.voi, 1200)
    models: dict[str, learners.Model] = {
        f"voi, {time:.0f} s": state.model() for time, state in states_at(start, steps, [150, 1200])
    }
    for name in ("ridge",) if common.TINY.value else ("ridge", "msk"):
        models[f"all regions, {name}"] = learners.LEARNERS[name].fit(pool.bags, pool.truth)
    return models


def _measure(data: str) -> list[dict]:
    test, models = common.image_set(data).test, _models(data)
    images, masks, classes, _ = common.image_files(data)
    source = open_folder(images, masks, None, classes)
    count = len(test.classes)
    right, total = {name: np.zeros(count) for name in models}, np.zeros(count)
    cache = CACHE.value and Path(CACHE.value)
    for item in describe_folder(images, Describer(test.recipe), test.names, cache):
        true = source.masks[item.name].read(item.size)[0]
        total += np.bincount(true[true >= 0], minlength=count)
        for name, model in models.items():
            said = paint(item.description, model.posteriors, item.size)
            right[name] += np.bincount(true[(true >= 0) & (said == true)], minlength=count)
    rows = []
    for name, model in models.items():
        scores = scores_of(model, test).overall
        drawn = metrics.mean_defined(right[name] / np.where(total > 0, total, np.nan))
        rows.append(
            {
                "set": data,
                "model": name,
                "masks": drawn,
                "class_accuracy": scores["class_accuracy"],
                "coarse_class_accuracy": scores["coarse_class_accuracy"],
            }
        )
    return rows


def experiment() -> None:
    rows = [
        row
        for data in SETS.value
        for row in common.cell("masks", {"data": data}, partial(_measure, data))
    ]
    figure = Figure((4.5, 4), layout="constrained")
    axes = figure.subplots()
    for name in ("class_accuracy", "coarse_class_accuracy"):
        axes.plot([row["masks"] for row in rows], [row[name] for row in rows], "o", label=name)
    axes.axline((0.9, 0.9), slope=1, color="grey", lw=1)
    axes.set(xlabel="class accuracy of the drawn masks", ylabel="reported score")
    axes.legend(frameon=False)
    common.write_table("masks", rows)
    common.write_figure("masks", figure)


if __name__ == "__main__":
    common.launch(experiment)
