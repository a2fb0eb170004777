"""How good are the masks after 150 to 1,200 simulated seconds, by the pixel protocol?

Beside `voi` stand the hand and the fully labelled score. Some masks of each set are drawn.
"""

from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments.helpers import common
from experiments.helpers import pixel_protocol as protocol
from experiments.helpers.pixel_protocol import Trial
from miml_jax.cli.pixels import FULLY_LABELLED
from miml_jax.io.images import read_image
from miml_jax.labelling.run import labelling_of
from miml_jax.labelling.sources import given_answers
from miml_jax.reports.prediction import predicted_masks
from miml_jax.vision.overlays import overlay

_SHOWN = 4


def fully_labelled(data: str) -> float:
    source, _, pool, _, test = protocol.problem(data)
    answers = list(given_answers(source, pool, range(len(source.classes.names))))
    labelling = labelling_of(pool, source.classes, answers, FULLY_LABELLED)
    return protocol.scores(test, labelling.state)["mean_iou"]


def _draw_masks(data: str) -> None:
    """After the hand's first 300 s."""
    source, test, pool, *_ = protocol.problem(data)
    state, steps = protocol.steps_of(Trial(data, hand=True), 0, protocol.times()[1])
    for step in steps:
        state = step.state
    run = labelling_of(pool, source.classes).as_run(state.model())
    names = [test.names[at] for at in np.linspace(0, len(test.names) - 1, _SHOWN).astype(int)]
    figure = Figure((14, 7.5), layout="constrained")
    columns = figure.subplots(3, _SHOWN).T
    masks = predicted_masks(run, test.folder, names, cache=common.output("cache"))
    for column, (name, (labels, *_)) in zip(columns, masks, strict=True):
        image, truth = read_image(test.folder / name), test.masks[name].read(labels.shape)[0]
        shown = image, overlay(image, labels, run.colours), overlay(image, truth, run.colours)
        for axes, panel, title in zip(column, shown, (name, "predicted", "true"), strict=True):
            axes.imshow(panel)
            axes.set(title=title, xticks=[], yticks=[])
    common.write_figure(f"pixels_{data}", figure)


def _scores(data: str) -> dict[str, Any]:
    curves, by_hand = (protocol.curves(Trial(data, hand=hand)) for hand in (False, True))
    runs = {f"{time:,.0f} s": own for time, own in zip(protocol.times(), curves.T, strict=True)}
    runs |= {"area": curves.mean(axis=1), "area with the hand": by_hand.mean(axis=1)}
    common.cell("pixels", {"drawn": data}, partial(_draw_masks, data))
    ceiling = common.cell("pixels", {"all masks": data}, partial(fully_labelled, data))
    found = {name: common.mean_and_error(own) for name, own in runs.items()}
    return found | {"all masks, by `miml fit`": ceiling}


def _spending(data: str) -> dict[str, int]:
    runs = [protocol.run(Trial(data, hand=True), seed)["seconds"] for seed in common.seeds()]
    return {f"`{k}`": round(np.mean([x.get(k, 0.0) for x in runs])) for k in protocol.PIXEL_KINDS}


def experiment() -> None:
    sets = protocol.set_names()
    common.write_columns("pixels", {data: _scores(data) for data in sets}, "mean IoU")
    common.write_columns("pixel_seconds", {data: _spending(data) for data in sets}, "seconds of")


if __name__ == "__main__":
    common.launch(experiment)
