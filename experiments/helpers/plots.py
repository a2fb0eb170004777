"""Learning curves with error bands, as a script keeps them and as the manual shows them."""

import hashlib
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's, which readers of any colour vision tell apart. The first curve is ours.
_COLOURS = [
    "#000000",
    "#e69f00",
    "#56b4e9",
    "#009e73",
    "#cc79a7",
    "#0072b2",
    "#d55e00",
    "#999999",
    "#b8a800",
]


class Curve(NamedTuple):
    score: str  # each has a row of panels
    panel: str  # each has a column
    label: str
    seconds: list[float]
    mean: list[float]
    error: list[float]  # standard


def digest(curves: Sequence[Curve]) -> str:
    return hashlib.sha256(json.dumps(curves).encode()).hexdigest()[:12]


def _draw(axes: Axes, curve: Curve, place: int) -> None:
    mean, colour = np.array(curve.mean), _COLOURS[place % len(_COLOURS)]
    axes.plot(curve.seconds, mean, color=colour, lw=1.3 if place else 2.3, label=curve.label)
    band = mean - curve.error, mean + curve.error
    axes.fill_between(curve.seconds, *band, color=colour, alpha=0.2, lw=0)


def figure_of(curves: Sequence[Curve]) -> Figure:
    scores, panels = ([*dict.fromkeys(curve[field] for curve in curves)] for field in (0, 1))
    width = min(4.5, 11 / len(panels))
    figure = Figure((width * len(panels) + 2.2, 3 * len(scores)), layout="constrained")
    grid = figure.subplots(len(scores), len(panels), squeeze=False, sharex="col")
    for score, row in zip(scores, grid, strict=True):
        own = [curve for curve in curves if curve.score == score]
        labels = [*dict.fromkeys(curve.label for curve in own)]
        for curve in own:
            _draw(row[panels.index(curve.panel)], curve, labels.index(curve.label))
        lines = {line.get_label(): line for axes in row for line in axes.lines}
        row[-1].legend(lines.values(), lines, loc=(1.03, 0), frameon=False)
        row[0].set_ylabel(score)
    for panel, column in zip(panels, grid.T, strict=True):
        column[0].set_title(panel)
        column[-1].set_xlabel("simulated seconds")
        for axes in column:
            axes.spines[["top", "right"]].set_visible(False)
    return figure
