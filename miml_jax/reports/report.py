"""A simulated run as one self-contained page: its curve, its questions and some predicted masks."""

import base64
import io
import logging
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from miml_jax.errors import InputError
from miml_jax.io.dataset import Dataset
from miml_jax.io.images import read_image
from miml_jax.questions import KINDS, Question
from miml_jax.reports.simulation import Outcome, answer_text
from miml_jax.vision.describe import Describer
from miml_jax.vision.paint import overlay, paint

KIND_COLOURS = ("#e69f00", "#0072b2", "#009e73")
_QUESTIONS, _MASKS = 24, 8  # shown as pictures
logger = logging.getLogger(__name__)


def _address(picture: np.ndarray | Figure) -> str:
    data = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(data, format="png", dpi=110, bbox_inches="tight")
    else:
        Image.fromarray(picture).save(data, "jpeg", quality=85)
    kind = "png" if isinstance(picture, Figure) else "jpeg"
    return f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}"


def _score_name(outcome: Outcome) -> str:
    return "bag_auroc" if np.isnan(outcome.curve[-1]["class_accuracy"]) else "class_accuracy"


def _curves(outcome: Outcome) -> Figure:
    figure = Figure((10, 3.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    name = _score_name(outcome)
    times = [row["seconds"] for row in outcome.curve]
    left.plot(times, [row[name] for row in outcome.curve], "o-", color="#333", markersize=4)
    left.set(ylabel=f"{name.replace('_', ' ')} on the test set")
    paid = [
        np.cumsum([0, *(asked.seconds * (asked.question.kind == kind) for asked in outcome.asked)])
        for kind in KINDS
    ]
    right.stackplot(np.sum(paid, axis=0), paid, labels=KINDS, colors=KIND_COLOURS)
    right.set(ylabel="seconds spent on each kind")
    right.legend(loc="upper left", frameon=False)
    for axes in (left, right):
        axes.set(xlabel="simulated seconds")
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _picture(dataset: Dataset, bag: int) -> tuple[np.ndarray, np.ndarray]:
    """A bag's picture and its region map, at one size."""
    if dataset.folder is None or dataset.region_maps is None:
        raise InputError("These bags have no images.")
    layers = dataset.region_maps[bag]
    return read_image(Path(dataset.folder, dataset.names[bag]), layers.shape[1:]), layers


def question_picture(pool: Dataset, question: Question, answer: Any) -> np.ndarray:
    """The picture that was asked about, with the answered regions in their classes' colours."""
    picture, layers = _picture(pool, question.bag)
    if question.kind == "tag":
        return picture
    if question.kind == "segmentation":
        return overlay(picture, np.where(layers[0] >= 0, answer[layers[0]], -1), pool.colours)
    inside = (layers == question.region).any(axis=0)
    dimmed = np.where(inside[..., None], picture, picture // 2)
    return overlay(dimmed, np.where(inside, answer, -1), pool.colours)


def _pictures(outcome: Outcome, pool: Dataset, test: Dataset) -> tuple[list, list]:
    questions, masks = [], []
    if pool.folder is None:
        return [], []
    try:
        for asked in outcome.asked[:_QUESTIONS]:
            questions.append(_address(question_picture(pool, asked.question, asked.answer)))
        describer = Describer(test.recipe)
        for bag in np.unique(np.linspace(0, len(test.names) - 1, _MASKS).astype(int)):
            picture, _ = _picture(test, bag)
            labels = paint(describer(picture), outcome.model.posteriors, picture)
            shown = overlay(picture, labels, test.colours)
            masks.append((test.names[bag], _address(picture), _address(shown)))
    except InputError as error:
        logger.warning("The report lacks some pictures. %s", error)
    return questions, masks


def write_report(folder: Path, title: str, outcome: Outcome, pool: Dataset, test: Dataset) -> Path:
    """Writes `report.html`, and returns its path."""
    pictures, masks = _pictures(outcome, pool, test)
    rows = [
        (
            asked.question.kind,
            pool.names[asked.question.bag],
            answer_text(asked, pool),
            asked.seconds,
        )
        for asked in outcome.asked
    ]
    name = _score_name(outcome)
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    page = templates.get_template("report.html").render(
        title=title,
        score=name.replace("_", " "),
        first=outcome.curve[0][name],
        last=outcome.curve[-1][name],
        spent=sum(asked.seconds for asked in outcome.asked),
        sizes=(len(pool.names), len(test.names)),
        curves=_address(_curves(outcome)),
        rows=rows,
        pictures=pictures,
        masks=masks,
        legend=list(zip(pool.classes, pool.colours.tolist(), strict=True)),
    )
    path = folder / "report.html"
    path.write_text(page, encoding="utf-8", errors="replace")
    return path
