"""A simulated run as one self-contained page: its curve, its questions and some predicted masks."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from jaxtyping import UInt8
from matplotlib.figure import Figure
from PIL import Image

from miml_jax.io.files import replacing
from miml_jax.io.images import RGBImage
from miml_jax.questions import ALL_KINDS
from miml_jax.reports.simulation import Outcome, Row

KIND_COLOURS = (
    "#e69f00",
    "#0072b2",
    "#009e73",
    "#56b4e9",
    "#cc79a7",
    "#d55e00",
    "#555555",
    "#882255",
    "#999933",
)
QUESTIONS_SHOWN, _MASKS_SHOWN = 24, 8
_TITLES = {"mean_iou": "mean IoU", "bag_auroc": "bag AUROC", "iou": "IoU", "dice": "Dice"}


class ReportImages(NamedTuple):
    questions: list[RGBImage]  # the first ones, with their answers
    masks: list[tuple]  # a test image's name, the image, its predicted mask, and maybe its true one


def spread(count: int) -> list[int]:
    """Which of so many test images are shown."""
    return np.unique(np.linspace(0, count - 1, _MASKS_SHOWN).astype(int)).tolist()


def data_address(image: RGBImage | Figure) -> str:
    data = io.BytesIO()
    if isinstance(image, Figure):
        image.savefig(data, format="png", dpi=110, bbox_inches="tight")
    else:
        Image.fromarray(image).save(data, "jpeg", quality=88, subsampling=0)
    kind = "png" if isinstance(image, Figure) else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def _score_name(outcome: Outcome) -> str:
    return "bag_auroc" if np.isnan(outcome.curve[-1]["mean_iou"]) else "mean_iou"


def _curves(outcome: Outcome) -> Figure:
    figure = Figure((10, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    name = _score_name(outcome)
    times = [row["seconds"] for row in outcome.curve]
    left.plot(times, [row[name] for row in outcome.curve], "o-", color="#333", markersize=4)
    left.set(ylabel=f"{_TITLES[name]} on the test set")
    if "object_f1" in outcome.curve[-1]:
        left.plot(times, [row["object_f1"] for row in outcome.curve], "s--", markersize=4)
        left.legend([_TITLES[name], "F1 of the objects"], frameon=False)
        left.set(ylabel="on the test set")
    kinds = [kind for kind in ALL_KINDS if any(a.question.kind == kind for a in outcome.asked)]
    paid = [
        np.cumsum([0, *(asked.seconds * (asked.question.kind == kind) for asked in outcome.asked)])
        for kind in kinds
    ]
    if kinds:
        colours = [KIND_COLOURS[ALL_KINDS.index(kind) % len(KIND_COLOURS)] for kind in kinds]
        right.stackplot(np.sum(paid, axis=0), paid, labels=kinds, colors=colours)
        right.legend(loc="upper left", frameon=False)
    right.set(ylabel="seconds spent on each kind")
    for axes in (left, right):
        axes.set(xlabel="simulated seconds")
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def write_report(
    folder: Path,
    title: str,
    outcome: Outcome,
    rows: list[Row],
    legend: tuple[Sequence[str], UInt8[np.ndarray, "classes 3"]],
    sizes: tuple[int, int],
    report_images: ReportImages,
) -> Path:
    """Writes `report.html`, and returns its path.

    `legend` has the classes' names and colours, and `sizes` those of the pool and the test set.
    """
    name, by_class = _score_name(outcome), outcome.scores[-1].by_class
    numbers = [
        ["–" if np.isnan(x) else f"{x:.3f}" for x in own]
        for own in zip(*by_class.values(), strict=True)
    ]
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = templates.get_template("report.html").render(
        title=title,
        score=_TITLES[name],
        first=outcome.curve[0][name],
        last=outcome.curve[-1][name],
        objects=outcome.curve[-1] if "object_f1" in outcome.curve[-1] else None,
        spent=sum(row.seconds for row in rows),
        sizes=sizes,
        curves=data_address(_curves(outcome)),
        rows=rows,
        pictures=[data_address(image) for image in report_images.questions],
        masks=[(file, list(map(data_address, shown))) for file, *shown in report_images.masks],
        columns=[_TITLES.get(column, column) for column in by_class],
        classes=list(zip(legend[0], legend[1].tolist(), numbers, strict=True))
        * (name == "mean_iou"),
    )
    path = folder / "report.html"
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))
    return path
