"""Writes a palette mask for each image, and `scores.csv` with each class's probability."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import jax
import numpy as np
from absl import flags

from miml_jax.cli import processes
from miml_jax.cli.outputs import (
    calibration_of,
    define_outputs,
    extras_from,
    separation_from,
    warn_of_unseen,
)
from miml_jax.cli.reading import define_other_images, reading_from
from miml_jax.io.bands import read_for
from miml_jax.io.feature_store import FeatureStore
from miml_jax.labelling.stored import load_run
from miml_jax.reports import object_formats
from miml_jax.reports.mask_files import MaskFiles
from miml_jax.reports.prediction import (
    other_images,
    predicted_masks,
    write_predictions,
)
from miml_jax.sources.describer import is_of_pixels
from miml_jax.sources.oddities import reported
from miml_jax.sources.painting import Painting
from miml_jax.store.sharing import of_this_job, share_out
from miml_jax.wording import number_of

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run's folder.", FLAGS, required=True)
flags.DEFINE_string("images", None, "Folder of images.", FLAGS, required=True)
flags.DEFINE_string("weights", None, "Folder with DINOv2's files, in place of a download.", FLAGS)
flags.DEFINE_string("cache", None, "Folder that keeps each image's features.", FLAGS)
flags.DEFINE_string(
    "out", None, "Folder for the masks; for COCO and GeoJSON, a file.", FLAGS, required=True
)
flags.DEFINE_enum("format", "masks", ["masks", *object_formats.FORMATS], "What to write.", FLAGS)
define_outputs(FLAGS)
define_other_images(FLAGS)
processes.define_processes(FLAGS)


def _gathered(
    paint: Callable[[Sequence[str]], Iterator[tuple[str, Painting]]], names: list[str], shared: Path
) -> Iterator[tuple[str, Painting]] | None:
    """Every process paints its share into the `shared` folder. None in all but the first."""
    store = FeatureStore(of_this_job(shared))

    def keep(own: Sequence[str]) -> Iterator[str]:
        for name, painting in paint(own):
            store.save(os.fsencode(name), [np.zeros(0) if x is None else x for x in painting])
            yield name

    if not share_out(keep, names, shared):
        return None
    store.refresh()
    found = ((name, store.load(os.fsencode(name), Painting)) for name in names)
    return ((name, own._make(x if np.size(x) else None for x in own)) for name, own in found if own)


def run() -> None:
    out = Path(FLAGS.out).resolve()
    with processes.joined(FLAGS, shared := out.parent / f".{out.name}.unfinished"):
        _predict(shared)
        if jax.process_count() > 1 and jax.process_index() == 0:
            shutil.rmtree(shared, ignore_errors=True)


def _predict(shared: Path) -> None:
    images, out, extras = Path(FLAGS.images), Path(FLAGS.out), extras_from(FLAGS)
    stored, origins = other_images(
        load_run(FLAGS.run, FLAGS.weights), images, out, reading_from(FLAGS)
    )
    names, files, scale = list(origins), MaskFiles(stored.classes, stored.colours, extras), None
    if files.needs_probabilities():
        scale, sentence = calibration_of(Path(FLAGS.run), is_of_pixels(stored.recipe))
        print(sentence)

    def paint(own: Sequence[str]) -> Iterator[tuple[str, Painting]]:
        options = FLAGS.weights, FLAGS.cache, scale, FLAGS.format != "masks"
        return predicted_masks(stored, images, own, *options, compares=True)

    if (
        painted := _gathered(paint, names, shared) if jax.process_count() > 1 else paint(names)
    ) is None:
        return
    warn_of_unseen(stored.model, stored.classes)
    painted = reported(painted, stored.recipe)
    if FLAGS.format == "masks":
        count = write_predictions(stored, images, origins, painted, out, files)
        print(f"{FLAGS.out}: {number_of(count, 'mask')} and scores.csv")
        return
    read, parted = partial(read_for, stored.recipe), (separation_from(FLAGS), stored.counted())
    job = object_formats.Labelled(images, origins, painted, read, *files[:2], *parted)
    object_formats.write_objects(job, FLAGS.format, out, "predict")
    print(f"{FLAGS.out}: the objects of the images, as {FLAGS.format}")
