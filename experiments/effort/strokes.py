"""Do right strokes make the masks better? And do a careless person's answers stand out?

Eight pool images get 50 points. Then come either six strokes as the hand traces them, along what
the model has missed of a class, or ten more points by someone who swaps two classes.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from experiments.helpers import common
from experiments.helpers import pixel_protocol as protocol
from miml_jax.active import loop, voi
from miml_jax.io.images import LabelMap
from miml_jax.labelling.offers import answer_to
from miml_jax.labelling.review import answer_doubts, error_rates
from miml_jax.labelling.run import Labelling, labelling_of
from miml_jax.labelling.simulated import PERSON, Protocol, SimulatedPerson
from miml_jax.learners.metrics import confusion, overlap_scores
from miml_jax.questions import STROKES, Question, strokes
from miml_jax.questions.values import Strokes
from miml_jax.sources.truth import PoolTruth, read_truth
from miml_jax.vision.overlays import overlay

_IMAGES, _POINTS, _STROKES, _SWAPPED = 8, 50, 6, 10
_SWAPPER = "swapper"


def exported(current: Labelling) -> list[LabelMap]:
    return [current.mask(bag, image.size)[0] for bag, image in enumerate(current.pool.images)]


def iou(
    masks: list[LabelMap], truths: list[LabelMap], classes: int
) -> Float[np.ndarray, "classes"]:
    tables = (confusion(truth, mask, classes) for mask, truth in zip(masks, truths, strict=True))
    return overlap_scores(np.sum(list(tables), axis=0))["iou"]


def tracing(
    current: Labelling, truths: list[LabelMap], labels: Int[np.ndarray, "stroke"]
) -> Iterator[Labelling]:
    """After each stroke. They go from image to image, and pass over one that lacks nothing."""
    bags = iter(np.tile(np.arange(len(truths)), len(labels)).tolist())
    for label in labels:
        for bag in bags:
            missed = (truths[bag] == label) & (current.mask(bag, truths[bag].shape)[0] != label)
            if missed.any():
                line = strokes.brushed(strokes.traced(missed), missed.shape)
                stroke, key = Strokes(bag, line, np.full(len(line), label)), len(current.history)
                answer = answer_to(current, Question(STROKES, bag), stroke, str(key), PERSON)
                yield (current := current.with_answers([answer]).learned())
                break


def _with_swaps(current: Labelling, truth: PoolTruth, pair: list[int]) -> dict[str, float]:
    """A second person answers the next points of this `pair` of classes, each with the other."""
    labels, other = truth.sampled.regions, dict(zip(pair, pair[::-1], strict=True))
    allowed = {"point": np.isin(labels, pair)}
    for turn in range(_SWAPPED):
        asked = loop.ask(current.state, voi.unceasing, jax.random.key(turn), None, "point", allowed)
        assert asked is not None
        answer = answer_to(current, asked, other[int(labels[asked[1:]])], f"+{turn}", _SWAPPER)
        current = current.with_answers([answer]).learned()
    doubts, rates = answer_doubts(current), error_rates(current)
    are_swapped = [current.history[key].person == _SWAPPER for key in doubts]
    found = {"AUC": roc_auc_score(are_swapped, list(doubts.values()))}
    return found | {"swapper's rate": rates[_SWAPPER], "other's rate": rates[PERSON]}


def _draw(data: str, current: Labelling, *masks: list[LabelMap]) -> None:
    figure, titles = Figure((16, 8.5), layout="constrained"), ("before", "after", "true")
    for bag, column in enumerate(figure.subplots(3, 4).T):
        image = current.pool.read(bag, max(current.pool.images[bag].size))
        for axes, own, title in zip(column, masks, titles, strict=True):
            axes.imshow(overlay(image, own[bag], current.classes.colours))
            axes.set(title=title, xticks=[], yticks=[])
    common.write_figure(f"strokes_{data}", figure)


def trial(data: str, seed: int) -> dict[str, float]:
    source, pool = protocol.some_images(data, _IMAGES, seed)
    truth, classes = read_truth(source, pool), len(source.classes.names)
    truths: Any = [
        source.read_mask(truth.names[b], x.size, set()) for b, x in enumerate(pool.images)
    ]
    flags = Protocol(3 * (_POINTS + _SWAPPED) + 20 * classes, seed, ("point", "example"))
    start = labelling_of(pool, source.classes)
    steps = list(SimulatedPerson(start, source, truth, flags).steps(voi.unceasing))
    pointed, honest = (
        start.with_answers([step.answer for step in steps[:count]]).learned()
        for count in (classes + _POINTS, _POINTS + _SWAPPED)
    )
    areas, random = truth.counts.sum(axis=0), np.random.default_rng(seed)
    shown = np.argsort(areas)[np.sort(areas) > 0]
    labels = random.choice(shown[: (len(shown) + 1) // 2], _STROKES)  # of the rarer classes
    *_, stroked = tracing(pointed, truths, labels)
    before, after = exported(pointed), exported(stroked)
    if seed == 0:
        _draw(data, stroked, before, after, truths)
    first = iou(before, truths, classes)
    gains = iou(after, truths, classes) - first
    row = {
        "before": first[labels].mean(),
        "gain": gains[labels].mean(),
        "worst": gains[shown].min(),
    }
    return row | _with_swaps(honest, truth, shown[-2:].tolist())


def _column(data: str) -> dict[str, str]:
    found = common.cells("strokes", {"data": data}, partial(trial, data))
    gains, worst, areas = ([one[name] for one in found] for name in ("gain", "worst", "AUC"))
    return {
        "gain in the IoU of the stroked classes": common.mean_and_error(gains),
        "the greatest loss of any class": f"{max(-min(worst), 0):.3f}",
        "AUC of the swapped answers": common.mean_and_error(areas, 2),
    }


def experiment() -> None:
    common.write_columns("strokes", {data: _column(data) for data in protocol.set_names()})


if __name__ == "__main__":
    common.launch(experiment)
