"""Predicted against actual seconds, with the easiest and the hardest images (VG Figs. 20, 21)."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

from miml_jax.io.bands import Scaling, as_shown, read_planes
from miml_jax.io.images import image_size

_SHOWN = 4
_THUMBNAIL = 240  # pixels along the longer side


def scatter(
    axes: Axes, actual: Float[np.ndarray, "image"], predicted: Float[np.ndarray, "image"]
) -> None:
    limits = np.nanmin([actual, predicted]) / 1.2, np.nanmax([actual, predicted]) * 1.2
    axes.plot(limits, limits, color="0.6", linewidth=1)
    axes.scatter(actual, predicted, s=14, alpha=0.6, linewidths=0)
    axes.set(xscale="log", yscale="log", xlim=limits, ylim=limits, aspect="equal")
    axes.set(xlabel="actual seconds", ylabel="predicted seconds, held out")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())


def cost_figure(
    folder: str | Path,
    names: Sequence[str],
    actual: Float[np.ndarray, "image"],
    predicted: Float[np.ndarray, "image"],
    title: str,
) -> Figure:
    """Images whose `actual` seconds are NaN are left out."""
    figure = Figure(figsize=(13, 6), layout="constrained")
    left, right = figure.subfigures(1, 2, squeeze=False, width_ratios=(6, 7))[0]
    axes = left.subplots()
    scatter(axes, actual, predicted)
    axes.set_title(title)
    rows = {
        "easiest": actual,
        "hardest": -actual,
        "predicted\neasiest": predicted,
        "predicted\nhardest": -predicted,
    }
    grid = right.subplots(len(rows), _SHOWN, subplot_kw={"xticks": [], "yticks": []})
    for cells, (label, ranks) in zip(grid, rows.items(), strict=True):
        cells[0].set_ylabel(label)
        for cell, index in zip(cells, np.argsort(ranks), strict=False):
            size = np.array(image_size(path := Path(folder, names[index])))
            height, width = np.ceil(size * _THUMBNAIL / size.max()).astype(int).tolist()
            cell.imshow(as_shown(read_planes(path, Scaling(), (height, width))))
            cell.set_xlabel(f"{actual[index]:.0f} s, predicted {predicted[index]:.0f}", size=9)
    return figure
