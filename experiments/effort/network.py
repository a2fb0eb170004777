"""Does a network keep the masks of the run that taught it, and does it pass the kernel's ceiling?

Both are scored on all pixels of the test images, which neither has seen.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure

import miml_jax as miml
from experiments.helpers import common, networks
from experiments.helpers.pixel_protocol import parted
from miml_jax.io.images import read_image
from miml_jax.learners.metrics import table_scores
from miml_jax.reports.pixel_scores import judge_masks
from miml_jax.reports.prediction import predicted_masks
from miml_jax.vision.overlays import overlay

SETS = flags.DEFINE_list("network_sets", ["cracks", "plants", "camvid"], "Image sets.")
TESTS = flags.DEFINE_integer("most_tests", 1000, "More test images are thinned evenly to so many.")
CASES = flags.DEFINE_list("cases", ["0", "1", "2"], "Of the teachers, in the order of the table.")


def _score(run: Path, data: str) -> float:
    count = len((test := parted(data)[1]).names)
    test = test.only(np.arange(0, count, -(-count // TESTS.value)))
    judged = judge_masks(miml.load_run(run), test, cache=common.output("cache"))
    return table_scores(judged.table)["mean_iou"]


def _row(pair: networks.Pair) -> dict[str, Any]:
    runs = networks.teacher(*pair[:2]), networks.student(pair)
    scores = (
        common.cell(
            "network", {"run": str(run), "tests": TESTS.value}, partial(_score, run, pair.data)
        )
        for run in runs
    )
    is_worse = json.loads((runs[1] / "comparison.json").read_text("utf-8"))["is_worse"]
    row = {"set": pair.data, "taught by": pair.teacher, "form": "quick" if pair.quick else "tokens"}
    row |= dict(zip(("the run", "the network"), scores, strict=True))
    return row | {"`train` calls it worse": "yes" if is_worse else "no"}


def _draw(pair: networks.Pair, row: Any) -> None:
    test = parted(pair.data)[1]
    runs = [miml.load_run(x) for x in (networks.teacher(*pair[:2]), networks.student(pair))]
    name = test.names[len(test.names) // 2]
    painted = (
        predicted_masks(run, test.folder, [name], cache=common.output("cache")) for run in runs
    )
    masks = [next(own)[1].labels for own in painted]
    image = read_image(test.folder / name)
    titles = f"the run of {pair.teacher}", "quick" if pair.quick else "with tokens", "the truth"
    truth: Any = test.read_mask(name, image.shape[:2], set())
    for axes, mask, title in zip(row, (*masks, truth), titles, strict=True):
        axes.imshow(overlay(image, mask, runs[0].colours))
        axes.set(title=title, xticks=[], yticks=[])


def experiment() -> None:
    kinds = [list(networks.TEACHERS)[int(case)] for case in CASES.value]
    sets = ["scenes"] if common.TINY.value else SETS.value
    pairs = [networks.Pair(data, kind, kind == "1,200 s") for kind in kinds for data in sets]
    common.write_table("network", [_row(pair) for pair in pairs])
    figure = Figure((12, 3 * len(pairs)), layout="constrained")
    for pair, row in zip(pairs, figure.subplots(len(pairs), 3, squeeze=False), strict=True):
        _draw(pair, row)
    common.write_figure("network", figure)


if __name__ == "__main__":
    common.launch(experiment)
