"""The page of `miml measure`: totals with their intervals, distributions, and some masks."""

import base64
import io
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from miml_jax.io.bands import read_for
from miml_jax.io.dataset import Recipe
from miml_jax.io.images import LabelMap, resize_labels
from miml_jax.io.outputs import OutputFolder
from miml_jax.quality import Interval, Quality
from miml_jax.reports.check import interval_text, quality_json
from miml_jax.reports.measurements import MeasuredImage, Shares, Survey, totals
from miml_jax.reports.object_plots import object_plots
from miml_jax.reports.report import data_address
from miml_jax.sources.describer import size_within
from miml_jax.sources.oddities import in_words
from miml_jax.store.drawings import unpack_labels
from miml_jax.vision.overlays import overlay, with_outlines

_SHOWN = 3  # images at each end
_LONGEST_OVERLAY = 4096  # pixels


class Checked(NamedTuple):
    quality: Quality
    areas: Interval  # shares of all pixels
    points: int
    simulated: bool
    covers_all: bool  # or else images have been added since it began

    def covering(self) -> Shares | None:
        return Shares(self.quality.share, self.areas) if self.covers_all else None


def _distributions(survey: Survey, label: int) -> Figure:
    figure, colour = Figure((10, 1.7), layout="constrained"), survey.run.colours[label] / 255
    shares, *sizes = figure.subplots(1, 3)
    each = [image.shares()[label] for image in survey.images]
    shares.hist(each, 20, range=(0, max(each)), color=colour, edgecolor="#555", linewidth=0.4)
    shares.set(xlabel="share of the image", ylabel="images")
    shares.xaxis.set_major_formatter(PercentFormatter(1))
    own = [one for image in survey.images for one in image.objects if one.label == label]
    unit = survey.unit.replace("$", r"\$")
    for axes, field, units in zip(sizes, ("area", "length"), (f"{unit}²", unit), strict=True):
        values = np.array([getattr(one, field) for one in own])
        if own:
            is_wide = values.max() > 30 * values.min()
            ends = values.min() / 1.1, values.max() * 1.1
            bins = (np.geomspace if is_wide else np.linspace)(*ends, 21)  # type: ignore[operator]
            axes.hist(values, bins, color=colour, edgecolor="#555", linewidth=0.4)
            axes.set(xscale="log" if is_wide else "linear")
        axes.set(xlabel=f"{field}, {units}", ylabel="objects")
    for axes in (shares, *sizes):
        axes.spines[["top", "right"]].set_visible(False)
        axes.yaxis.set_major_locator(MaxNLocator(3, integer=True))
    return figure


def _shown(survey: Survey, image: MeasuredImage) -> dict[str, Any]:
    labels = unpack_labels(image.cover.preview)
    bare = read_for(survey.run.recipe, survey.folder / image.cover.name, labels.shape)
    both = bare, overlay(bare, labels, survey.run.colours)
    return {
        "name": image.name,
        "doubt": image.cover.doubt,
        "pictures": list(map(data_address, both)),
    }


def numbered_overlay(recipe: Recipe, image: Path, numbers: LabelMap) -> bytes:
    """A PNG of the `image` with each object's outline and number."""
    size = size_within((numbers.shape[0], numbers.shape[1]), _LONGEST_OVERLAY)
    shown = with_outlines(read_for(recipe, image, size), resize_labels(numbers, size), write=True)
    Image.fromarray(shown).save(data := io.BytesIO(), "PNG", compress_level=3)
    return data.getvalue()


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 or not value else f"{value:.3g}"


def write_measure_report(folder: OutputFolder, survey: Survey, checked: Checked | None) -> None:
    rows = list(totals(survey, checked and checked.covering()))
    found = checked and quality_json(checked.quality, survey.run.classes)
    ranked = sorted(survey.images, key=lambda image: image.cover.doubt)
    count = min(_SHOWN, (len(ranked) + 1) // 2)
    ends = {"most": ranked[:count], "least": ranked[: count - 1 : -1][:count]}
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    plots = dict(object_plots(survey))
    for name, content in plots.items():
        folder.write(name, content)
    page = templates.get_template("measure_report.html").render(
        survey=survey,
        odd=[(x.name, words) for x in survey.images if (words := in_words(x.cover.oddities))],
        has_depth=any(image.origin.z is not None for image in survey.images),
        checked=checked,
        found=found,
        rows=list(zip(rows, survey.run.colours.tolist(), strict=True)),
        figures=[
            (row["class"], data_address(_distributions(survey, label)))
            for label, row in enumerate(rows)
            if row["area"]
        ],
        ends={word: [_shown(survey, image) for image in own] for word, own in ends.items() if own},
        plots=[f"data:image/svg+xml;base64,{base64.b64encode(x).decode()}" for x in plots.values()],
        interval=interval_text,
        number=_number,
    )
    folder.write("report.html", page.encode(errors="replace"))
