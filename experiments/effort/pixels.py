"""How good are the masks after 150 to 1,200 simulated seconds, by the pixel protocol?

Beside `voi` stand the hand and the fully labelled score. Curves are scored on a sample of
the test pixels, so the first seed's last model is also scored on all of them, and its masks drawn.
"""

from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from experiments.helpers import common
from experiments.helpers import pixel_protocol as protocol
from experiments.helpers.pixel_protocol import Trial
from miml_jax.cli.pixels import FULLY_LABELLED
from miml_jax.io.images import read_image
from miml_jax.labelling.run import labelling_of
from miml_jax.labelling.sources import given_answers
from miml_jax.learners.metrics import table_scores
from miml_jax.reports.pixel_scores import judge_masks
from miml_jax.reports.prediction import predicted_masks
from miml_jax.store.checkpoint import Run
from miml_jax.vision.overlays import overlay

_SHOWN = 4


def fully_labelled(data: str, supervision: str) -> float:
    source, _, pool, _, test = protocol.problem(data)
    answers = list(given_answers(source, pool, range(len(source.classes.names))))
    if supervision == "tags":
        answers = [answer._replace(kind="tag", pixels=None) for answer in answers]
    labelling = labelling_of(pool, source.classes, answers, FULLY_LABELLED)
    return protocol.scores(test, labelling.state)["mean_iou"]


def _draw_masks(data: str, run: Run) -> None:
    test = protocol.problem(data).held_out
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


def on_all_pixels(data: str) -> dict[str, float]:
    source, held_out, pool, _, sample = protocol.problem(data)
    state, steps = protocol.steps_of(Trial(data), 0, protocol.times()[-1])
    for step in steps:
        state = step.state
    run = labelling_of(pool, source.classes).as_run(state.model())
    _draw_masks(data, run)
    table = judge_masks(run, held_out, cache=common.output("cache")).table
    sampled = protocol.scores(sample, state)["mean_iou"]
    return {"all pixels": table_scores(table)["mean_iou"], "sampled": sampled}


def _row(data: str, curves: Float[np.ndarray, "seed time"]) -> dict[str, Any]:
    pairs = zip(protocol.times(), curves.T, strict=True)
    row: dict[str, Any] = {f"{time:.0f} s": common.mean_and_error(x) for time, x in pairs}
    by_hand = protocol.curves(Trial(data, hand=True))
    row |= {
        f"hand, {t:.0f} s": common.mean_and_error(x)
        for t, x in zip(protocol.times(), by_hand.T, strict=True)
    }
    for labels in ("masks", "tags"):
        key = {"data": data, "labels": labels}
        row[f"all {labels}"] = common.cell("pixels", key, partial(fully_labelled, data, labels))
    row |= common.cell("pixels", {"data": data, "exact": True}, partial(on_all_pixels, data))
    runs = [protocol.run(Trial(data, hand=True), seed) for seed in common.seeds()]
    row["filters' share"] = np.mean([run["filter_share"] for run in runs])
    for kind in protocol.PIXEL_KINDS:
        row[f"hand, {kind} s"] = np.mean([run["seconds"].get(kind, 0.0) for run in runs])
    return {"set": data} | row


def experiment() -> None:
    figure, rows = Figure((6, 4), layout="constrained"), []
    axes = figure.subplots()
    for data in protocol.set_names():
        curves = protocol.curves(Trial(data))
        rows.append(_row(data, curves))
        errors = common.standard_error(curves)
        axes.errorbar(protocol.times(), curves.mean(axis=0), errors, fmt="o-", label=data)
    axes.set(xlabel="simulated seconds", ylabel="mean IoU")
    axes.legend(frameon=False)
    common.write_table("pixels", rows)
    common.write_figure("pixels", figure)


if __name__ == "__main__":
    common.launch(experiment)
