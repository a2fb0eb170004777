"""Learns from a table of seconds, or from a run, how long an image takes to annotate."""

import contextlib
import json
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags
from jaxtyping import Float, Int, PRNGKeyArray

from miml_jax.cost import kernel_model, timings
from miml_jax.cost.kernel_model import FEWEST, MOST, HeldOut
from miml_jax.cost.models import relative_error
from miml_jax.errors import InputError
from miml_jax.io.files import replacing
from miml_jax.io.images import find_images
from miml_jax.io.seconds import SecondsTable, read_seconds
from miml_jax.io.spreadsheet import write_csv
from miml_jax.labelling.timings import run_timings
from miml_jax.numerics.arrays import Array
from miml_jax.sources.regions.effort import FEATURES, effort_features
from miml_jax.store.costs import CACHE, CostRun, save_costs, usable_timings
from miml_jax.store.folders import claimed

FLAGS = flags.FlagValues()
flags.DEFINE_string("images", None, "Folder of images.", FLAGS)
flags.DEFINE_string(
    "seconds", None, "Table of image, seconds, and maybe annotator and kind.", FLAGS
)
flags.DEFINE_string("run", None, "A run that people label, whose timings replace the table.", FLAGS)
flags.DEFINE_integer("folds", 10, "Folds of the cross-validation.", 2, flag_values=FLAGS)
flags.DEFINE_enum("features", "dinov2", FEATURES, "VG's four with DINOv2's, or alone.", FLAGS)
flags.DEFINE_string("weights", None, "Folder with DINOv2's files, in place of a download.", FLAGS)
flags.DEFINE_integer("seed", 0, "Draws the folds.", 0, 2**31 - 1, FLAGS)
flags.DEFINE_bool("json", False, "Print one JSON object.", FLAGS)
flags.DEFINE_string("out", None, "Folder for the model, its predictions and its plot.", FLAGS)

_CLASSIFIED = 8  # annotators, those with the most images, who get a classifier of their own
logger = logging.getLogger(__name__)


def _choose(kept: timings.Timings, whole: Float[np.ndarray, "image"]) -> Int[np.ndarray, "chosen"]:
    """The images to learn from: if they are too many, a sample that prefers the segmented."""
    images = np.unique(kept.image)
    if len(images) > MOST:
        logger.warning("The model learns from a sample of %d of the %d images.", MOST, len(images))
        draws = np.random.default_rng(FLAGS.seed).random(len(images)) + np.isnan(whole[images])
        images = np.sort(images[np.argsort(draws)[:MOST]])
    return images


def _annotators(
    table: SecondsTable,
    count: int,
    images: Int[np.ndarray, "chosen"],
    between: Float[Array, "group chosen chosen"],
    key: PRNGKeyArray,
) -> dict[str, Any]:
    """Each annotator's pace, and how well their own hard images are told from their easy ones."""
    real = timings.real(table.timings)
    paces, report = timings.paces(real), {}
    present, rows = np.unique(real.annotator, return_counts=True)
    for rank, person in enumerate(present[np.argsort(-rows, kind="stable")]):
        own = real.annotator == person
        seconds = timings.per_image(real.rows(own), count)[images]
        timed, accuracy = int(np.isfinite(seconds).sum()), None
        if rank < _CLASSIFIED and timed >= 2 * FEWEST:
            accuracy = kernel_model.easy_or_hard(between, seconds, FLAGS.folds, key).accuracy
        pace = float(paces[own][0])
        entry = {"images": timed, "pace": pace, "easy_or_hard_accuracy": accuracy}
        report[table.annotators[person]] = entry
    return report


def _errors(held: HeldOut, actual: Float[np.ndarray, "image"]) -> dict[str, Any]:
    timed = np.isfinite(actual)
    predicted, constant, actual = held.predicted[timed], held.constant[timed], actual[timed]
    return {
        "relative_error": float(relative_error(predicted, actual)),
        "constant_relative_error": float(relative_error(constant, actual)),
        "rms_seconds": float(np.sqrt(np.mean((predicted - actual) ** 2))),
        "constant_rms_seconds": float(np.sqrt(np.mean((constant - actual) ** 2))),
        "images": len(actual),
        "folds": min(FLAGS.folds, len(actual)),
    }


def _show(report: dict[str, Any], indent: str = "") -> None:
    for name, value in report.items():
        text = f"{value:.3f}" if isinstance(value, float) else "-" if value is None else value
        if not isinstance(value, dict):
            print(f"{indent + name:<27} {text}")
        elif value:
            print(indent + (name or "(unnamed)"))
            _show(value, indent + "  ")


def _write(
    out: Path,
    folder: str,
    names: list[str],
    actual: Float[np.ndarray, "image"],
    held: HeldOut,
    title: str,
) -> None:
    from miml_jax.reports.cost_plot import cost_figure  # Matplotlib is slow to import

    timed = np.flatnonzero(np.isfinite(actual))
    rows = ((names[i], round(actual[i], 3), round(held.predicted[i], 3)) for i in timed)
    write_csv(out / "cost.csv", ("image", "seconds", "predicted"), rows)
    with replacing(out / "cost.png") as file:
        figure = cost_figure(folder, names, actual, held.predicted, title)
        figure.savefig(file, format="png", dpi=100)


def run() -> None:
    if bool(FLAGS.run) == bool(FLAGS.seconds) or not (FLAGS.run or FLAGS.images):
        raise InputError("Pass either --images with --seconds, or --run.")
    with claimed(FLAGS.out, "cost") if FLAGS.out else contextlib.nullcontext() as out:
        _learn(out)


def _learn(out: Path | None) -> None:
    folder: str = FLAGS.images
    if FLAGS.run:
        folder, names, table = run_timings(Path(FLAGS.run), FLAGS.images)
    else:
        table = read_seconds(FLAGS.seconds, names := find_images(FLAGS.images))
    kept = usable_timings(table, len(names), FEWEST)
    if out and FLAGS.seconds and Path(FLAGS.seconds).resolve() == (out / "cost.csv").resolve():
        raise InputError(f"--out would overwrite the input {FLAGS.seconds}.")

    whole = timings.per_image(kept, len(names))
    images = _choose(kept, whole)
    features, groups, readable = effort_features(
        folder, [names[i] for i in images], FLAGS.features, FLAGS.weights, out and out / CACHE
    )
    images, features = images[readable], features[readable]
    actual, key = whole[images], jax.random.key(FLAGS.seed)
    between = kernel_model.distances(features, groups)
    held = kernel_model.cross_validate(between, actual, FLAGS.folds, key)
    overall = kernel_model.easy_or_hard(between, actual, FLAGS.folds, key)
    model = kernel_model.fit(features, groups, actual, key)
    whole[images] = model.whole(features)
    parts = timings.fit_parts(kept.rows(np.isin(kept.image, images)), whole)

    def by_group(weights: Float[Array, "group"]) -> dict[str, float]:
        return {group.name: float(x) for group, x in zip(groups, weights, strict=True)}

    several = len(table.annotators) > 1
    report = _errors(held, actual) | {
        "breaks": int(timings.breaks(table.timings).sum()),
        "kernel_weights": by_group(model.kernel.weights),
        "easy_or_hard": {
            "accuracy": overall.accuracy,
            "majority_accuracy": overall.majority,
            "kernel_weights": by_group(overall.weights),
        },
        "annotators": _annotators(table, len(names), images, between, key) if several else {},
    }
    if out:
        save_costs(out, CostRun(model._replace(parts=parts), groups, FLAGS.features, FLAGS.weights))
        title = "relative error {relative_error:.2f}; a constant has {constant_relative_error:.2f}"
        _write(out, folder, [names[i] for i in images], actual, held, title.format(**report))
    if FLAGS.json:
        print(json.dumps(report))
    else:
        _show(report)
