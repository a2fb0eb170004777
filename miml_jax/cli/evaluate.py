"""Scores a run on images with masks, or on test bags. A score that they cannot give is null."""

import json
import math
from collections.abc import Sequence

from absl import flags

from miml_jax.cli.describing import refuse
from miml_jax.cli.reading import define_other_images, define_reading, reading_from
from miml_jax.errors import InputError
from miml_jax.io.bags_file import load_dataset
from miml_jax.io.bands import scaling_in, with_reading
from miml_jax.io.labelled import open_folder
from miml_jax.io.lists import read_list
from miml_jax.labelling.stored import load_run
from miml_jax.reports import evaluation, pixel_scores
from miml_jax.reports.evaluation import Scores
from miml_jax.sources.describer import is_of_pixels
from miml_jax.store.checkpoint import Run, mask_classes

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run's folder.", FLAGS, required=True)
flags.DEFINE_string("images", None, "Folder of images, whose predicted masks are scored.", FLAGS)
flags.DEFINE_string("masks", None, "Their true masks: a folder or an export.", FLAGS)
flags.DEFINE_string("classes", None, "How to read the masks. Default: as the run did.", FLAGS)
flags.DEFINE_string("bags", None, "A bags file, in place of --images.", FLAGS)
flags.DEFINE_string("test", None, "List of the images or bags to score. Default: all.", FLAGS)
flags.DEFINE_string("weights", None, "Folder with DINOv2's files, in place of a download.", FLAGS)
flags.DEFINE_string("cache", None, "Folder that keeps each image's features.", FLAGS)
define_reading(FLAGS, images=False, tags=False)
define_other_images(FLAGS)
flags.DEFINE_bool("json", False, "Print one JSON object.", FLAGS)


def _on_bags() -> tuple[Run, Scores, dict[str, int]]:
    refuse(FLAGS, ("masks", "classes", "objects", "counted", "range", "pages"), "--images")
    test = load_dataset(FLAGS.bags)
    if FLAGS.test:
        test = test.subset(read_list(FLAGS.test, test.names))
    evaluation.check_labelled(test, "test")
    stored = load_run(FLAGS.run, FLAGS.weights)
    if is_of_pixels(stored.recipe):
        evaluation.check_classes(stored, test.classes)
        scores = pixel_scores.bag_scores(stored, test, FLAGS.weights, FLAGS.cache)
    else:
        evaluation.check_fits(stored, test)
        scores = evaluation.scores_of(stored.model, test)
    return stored, scores, {"bags": len(test.names)}


def _on_images() -> tuple[Run, Scores, dict[str, int]]:
    if not (FLAGS.masks or FLAGS.objects):
        raise InputError("Pass the true masks as --masks, or label images as --objects.")
    stored, reading = load_run(FLAGS.run, FLAGS.weights), reading_from(FLAGS)
    stored = stored._replace(recipe=with_reading(stored.recipe, reading))
    reading = reading._replace(pages=scaling_in(stored.recipe.options).pages)
    test = open_folder(
        FLAGS.images, FLAGS.masks, None, FLAGS.classes or mask_classes(stored), reading
    )
    evaluation.check_classes(stored, test.classes.names)
    if FLAGS.test:
        test = test.only(read_list(FLAGS.test, test.names))
    table, count, objects = pixel_scores.judge_masks(
        stored, test, FLAGS.weights, FLAGS.cache, compares=True
    )
    overall, by_class = evaluation.confusion_scores(table)
    return stored, Scores(overall | objects, by_class), {"images": count}


def _text(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.4f}"


def _defined(names: Sequence[str], values: Sequence[float]) -> dict[str, float | None]:
    return {name: None if math.isnan(x) else x for name, x in zip(names, values, strict=True)}


def run() -> None:
    if bool(FLAGS.images) == bool(FLAGS.bags):
        raise InputError("Pass either --images with --masks, or --bags.")
    stored, (overall, by_class), count = _on_bags() if FLAGS.bags else _on_images()
    if FLAGS.json:
        each = {name: _defined(stored.classes, row.tolist()) for name, row in by_class.items()}
        print(json.dumps({**_defined(list(overall), list(overall.values())), **count, **each}))
        return
    for name, value in overall.items():
        print(f"{name:<23}{_text(value)}")
    if FLAGS.images:
        print("\n" + " " * 23 + "".join(f"{name:<11}" for name in by_class).rstrip())
        for label, *values in zip(stored.classes, *by_class.values(), strict=True):
            print(f"{label:<22} " + "".join(f"{_text(x):<11}" for x in values).rstrip())
