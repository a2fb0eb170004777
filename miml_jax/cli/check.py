"""Estimates how good the masks of a run's pool are, with 90% intervals.

It changes no answer or model. With --masks, points are drawn and answered from those.
Without, it shows the run's own check.
"""

import json
import logging
from pathlib import Path
from typing import Any

from absl import flags

from miml_jax.cli.describing import refuse
from miml_jax.cli.reading import define_reading, reading_from
from miml_jax.counts import Counts
from miml_jax.errors import InputError
from miml_jax.io.bands import scaling_in
from miml_jax.io.labelled import open_folder
from miml_jax.labelling.check.census import census_of, simulated_windows, stored_counts, true_marks
from miml_jax.labelling.check.checker import MOST_POINTS, Checker, Findings, stored_findings
from miml_jax.labelling.check.simulated import simulated_check
from miml_jax.labelling.check.subject import Subject, open_subject
from miml_jax.reports.check import count_json, count_text, quality_json, quality_text
from miml_jax.reports.evaluation import check_classes
from miml_jax.store.checkpoint import ANSWERS
from miml_jax.store.checks import load_check, save_check

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run's folder.", FLAGS, required=True)
flags.DEFINE_string("masks", None, "True masks of its pool: a folder or an export.", FLAGS)
flags.DEFINE_string("classes", None, "How to read the masks. Default: as the run did.", FLAGS)
flags.DEFINE_integer("points", 200, "How many points are drawn.", 1, MOST_POINTS, FLAGS)
flags.DEFINE_float("seconds", 300, "With --objects: of dotting windows.", 1, 36000, FLAGS)
flags.DEFINE_integer("seed", 0, "Draws the points.", 0, 2**31 - 1, FLAGS)
flags.DEFINE_float("wrong", 0.0, "Share of the simulated answers that are wrong.", 0, 1, FLAGS)
flags.DEFINE_bool("keep", False, "Keep the points, for `measure` and for calibration.", FLAGS)
flags.DEFINE_string("weights", None, "Folder with DINOv2's files, in place of a download.", FLAGS)
flags.DEFINE_string("cache", None, "Folder of the images' features. Default: the run's.", FLAGS)
define_reading(FLAGS, images=False, tags=False)
flags.DEFINE_bool("json", False, "Print one JSON object.", FLAGS)


def _simulated(subject: Subject) -> tuple[Findings | None, Counts | None]:
    reading = reading_from(FLAGS)._replace(pages=scaling_in(subject.run.recipe.options).pages)
    truth = open_folder(
        subject.folder, FLAGS.masks, None, FLAGS.classes or subject.classes(), reading
    )
    check_classes(subject.run, truth.classes.names)
    pairs = zip(subject.names(), subject.images, strict=True)
    if not (pictures := tuple(image.content for name, image in pairs if name in truth.masks)):
        raise InputError(
            f"{FLAGS.objects or FLAGS.masks} has no mask for any image of the run's pool."
        )
    if len(pictures) < len(subject.images):
        logging.getLogger(__name__).warning(
            "The check covers the %d of %d images that have a mask.",
            len(pictures),
            len(subject.images),
        )
    checker = Checker(subject, pictures)
    pool = subject.guesses(checker.frame)
    check = simulated_check(checker, subject, pool, truth, FLAGS.points, FLAGS.seed, FLAGS.wrong)
    counts = None
    if subject.run.counted() and len(true := true_marks(subject, truth)) == len(set(pictures)):
        census = census_of(subject, pictures)
        check = check._replace(windows=simulated_windows(census, true, FLAGS.seed, FLAGS.seconds))
        counts = census.counts(check.windows)
    if (found := checker.findings(subject, pool, check)) and FLAGS.keep:
        save_check(Path(FLAGS.run), check._replace(calibration=found.calibration))
    return found, counts


def run() -> None:
    folder, is_simulated = Path(FLAGS.run), bool(FLAGS.masks or FLAGS.objects)
    if FLAGS.keep and (folder / ANSWERS).exists():
        raise InputError(f"People check {folder} on its page, and --keep would replace that.")
    if not is_simulated:
        refuse(FLAGS, ("classes", "points", "seed", "wrong", "keep", "seconds"), "--masks")
        if not ((stored := load_check(folder)).points or stored.windows):
            raise InputError(f"{folder} has no check. Pass --masks, or check it on its page.")
    with open_subject(folder, FLAGS.weights, FLAGS.cache) as subject:
        if is_simulated:
            found, counts = _simulated(subject)
        else:
            found, counts = stored_findings(subject, stored), stored_counts(subject, stored)
    if found is None and counts is None:
        raise InputError("None of the check's points is in an image that the pool still has.")
    shown, lines = dict[str, Any](), []
    if found:
        shown = quality_json(found.quality, subject.run.classes)
        whose, error = "simulated points" if is_simulated else "points", found.calibration.error
        lines.append(f"From {found.points} {whose}, with 90% intervals:\n{quality_text(shown)}")
        lines.append(f"Calibrated on them, the probabilities are off by {error:.3f}.")
        shown |= {"points": found.points, "calibration_error": error}
    if counts:
        shown |= count_json(counts, subject.run.classes)
        lines.append(count_text(counts) + " The dots are simulated." * is_simulated)
    print(json.dumps(shown) if FLAGS.json else "\n\n".join(lines))
