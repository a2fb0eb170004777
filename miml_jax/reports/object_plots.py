"""Plots of the objects' measurements, with a box for each sub-folder, as SVG files."""

import io
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from miml_jax.reports.measurements import MeasuredImage, Survey, group_of

_POWERS = {"area": "²", "perimeter": "", "major_axis": "", "circularity": None}
QUANTITIES = ("count", *_POWERS, "intensity")
FILES = [f"plots/{name}.svg" for name in QUANTITIES]
_MOST_DOTS = 400  # beside one box


def _values(image: MeasuredImage, label: int, quantity: str) -> list[Any]:
    own = [one for one in image.objects if one.label == label]
    if quantity == "count":
        return [len(own)]
    return [
        np.mean(one.means) if quantity == "intensity" else getattr(one, quantity) for one in own
    ]


def _title(quantity: str, unit: str) -> str:
    words = {"count": "objects in an image", "intensity": "mean intensity, over the bands"}
    power = _POWERS.get(quantity)
    return words.get(quantity, quantity.replace("_", " ")) + (
        "" if power is None else f", {unit}{power}"
    )


def _plot(survey: Survey, labels: list[int], quantity: str) -> Figure:
    groups: dict[str, list[MeasuredImage]] = defaultdict(list)
    for image in survey.images:
        groups[group_of(image.name) or survey.folder.resolve().name].append(image)
    rows, random = max(len(labels), 1), np.random.default_rng(0)
    figure = Figure((7, rows * (1.1 + 0.45 * len(groups))), layout="constrained")
    for label, axes in zip(labels, figure.subplots(rows, squeeze=False).flat, strict=False):
        every = [
            [x for image in own for x in _values(image, label, quantity)] for own in groups.values()
        ]
        for place, values in enumerate(every):
            dots = random.permutation(values)[:_MOST_DOTS]
            across = place + random.uniform(-0.25, 0.25, len(dots))
            axes.plot(dots, across, ".", color=survey.run.colours[label] / 255, alpha=0.5)
        style = {
            "orientation": "horizontal",
            "showfliers": False,
            "medianprops": {"color": "black"},
        }
        axes.boxplot(every, positions=range(len(every)), widths=0.6, zorder=3, **style)
        names = [f"{name} (n = {len(own)})" for name, own in zip(groups, every, strict=True)]
        axes.set_yticks(
            range(len(names)), [name.encode(errors="replace").decode() for name in names]
        )
        axes.set(title=survey.run.classes[label], xlabel=_title(quantity, survey.unit))
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def object_plots(survey: Survey) -> Iterator[tuple[str, bytes]]:
    """Each of the FILES, with a panel for each class that has objects. Its text stays text."""
    labels = sorted({one.label for image in survey.images for one in image.objects})
    for name, quantity in zip(FILES, QUANTITIES, strict=True):
        with mpl.rc_context({"svg.fonttype": "none", "text.parse_math": False, "svg.hashsalt": ""}):
            _plot(survey, labels, quantity).savefig(
                file := io.BytesIO(), format="svg", metadata={"Date": None}
            )
        yield name, file.getvalue()
