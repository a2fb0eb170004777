"""Writes the area, share and objects of each class in each image, and a report of the totals."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

from miml_jax.cli.learning import define_positive
from miml_jax.cli.outputs import calibration_of, define_separation, separation_from
from miml_jax.counts import Counts
from miml_jax.errors import InputError
from miml_jax.io.images import output_names, read_values
from miml_jax.io.outputs import OutputFolder
from miml_jax.io.tiff import PixelSize
from miml_jax.labelling.check.census import Census, marks_of
from miml_jax.labelling.check.checker import Findings, stored_findings
from miml_jax.labelling.check.simulated import PERSON
from miml_jax.labelling.check.subject import Subject, open_subject
from miml_jax.reports import measurements, object_plots
from miml_jax.reports.check import count_text
from miml_jax.reports.measure_report import Checked, numbered_overlay, write_measure_report
from miml_jax.reports.prediction import for_images, images_beside, predicted_masks
from miml_jax.sources.describer import is_of_pixels
from miml_jax.sources.image_files import leaving_out
from miml_jax.sources.objects import objects_in
from miml_jax.sources.painting import Painting
from miml_jax.sources.workers import each_image
from miml_jax.store.checkpoint import load_run
from miml_jax.store.checks import Check, load_check
from miml_jax.vision.objects import numbered

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run's folder.", FLAGS, required=True)
flags.DEFINE_string("images", None, "Folder of images. Default: the run's own pool.", FLAGS)
flags.DEFINE_string("out", None, "Folder for the tables and the report.", FLAGS, required=True)
define_positive(FLAGS, "pixel_size", None, "A pixel's side. Default: a TIFF's own, or else 1 px.")
flags.DEFINE_string("unit", None, "The unit of --pixel_size, such as mm.", FLAGS)
define_separation(FLAGS)
flags.DEFINE_bool(
    "overlays", True, "Write each image with its objects outlined and numbered.", FLAGS
)
flags.DEFINE_string("weights", None, "Folder with DINOv2's files, in place of a download.", FLAGS)
flags.DEFINE_string("cache", None, "Folder that keeps each image's features.", FLAGS)


def _pool_masks(subject: Subject, scale: float) -> Iterator[tuple[str, Painting]]:
    """As `miml export` writes them."""
    labelling, bags = subject.labelling, {name: at for at, name in enumerate(subject.names())}

    @leaving_out
    def paint(name: str) -> list[tuple[str, Painting]]:
        painted = subject.painting(bag := bags[name], scale)
        return [(x, painted) for x in (labelling.pool.images[bag].names if labelling else [name])]

    for copies in each_image(paint, subject.folder, sorted(bags), "Painting"):
        yield from copies


def _checked(subject: Subject, check: Check, found: Findings) -> Checked:
    images = sum(image.content in check.pictures for image in subject.images)
    simulated = check.points[0].person == PERSON
    return Checked(
        found.quality, found.areas, found.points, simulated, images == len(subject.images)
    )


def _counts(subject: Subject, check: Check, marks: dict[str, Any]) -> Counts | None:
    """Only where the check covers just the images that were measured."""
    contents = [image.content for image in subject.images]
    if not (subject.run.counted() and len(marks) == len(set(contents) & set(check.pictures))):
        return None
    own = {content: marks[name] for content, name in zip(contents, subject.names(), strict=True)}
    return Census(subject, own).counts(check.windows)


def run() -> None:
    folder, out = Path(FLAGS.run), Path(FLAGS.out)
    if FLAGS.unit and not FLAGS.pixel_size:
        raise InputError("--unit goes with --pixel_size.")
    given = FLAGS.pixel_size and PixelSize(FLAGS.pixel_size, FLAGS.pixel_size, FLAGS.unit or "unit")
    files = [*measurements.TABLES, *object_plots.FILES, "report.html"]
    OutputFolder(out, "measure", files)  # to refuse it before time is spent
    with contextlib.ExitStack() as stack:
        if FLAGS.images:
            stored, images, checked = load_run(folder), Path(FLAGS.images), None
            scale, _ = calibration_of(folder, is_of_pixels(stored.recipe))
            names = images_beside(images, out / "report.html")
            stored = for_images(stored, images, names)
            masks = predicted_masks(stored, images, names, FLAGS.weights, FLAGS.cache, scale, True)
        else:
            subject = stack.enter_context(open_subject(folder, FLAGS.weights, FLAGS.cache))
            found = stored_findings(subject, check := load_check(folder))
            stored, images = subject.run, subject.folder
            checked = found and _checked(subject, check, found)
            scale = found.calibration.scale if found else calibration_of(folder)[0]
            copies = subject.labelling and subject.labelling.pool.images
            names = [name for one in copies for name in one.names] if copies else subject.names()
            masks = _pool_masks(subject, scale)
        sizes, unit = measurements.pixel_sizes(images, names, given)
        overlays = dict(zip(names, (f"overlays/{x}" for x in output_names(names)), strict=True))
        written = OutputFolder(
            out, "measure", [*files, *(overlays.values() if FLAGS.overlays else ())]
        )
        separation, measured, marks = separation_from(FLAGS), [], {}
        for name, painted in masks:
            shapes = list(objects_in(painted, stored.classes, stored.counted(), separation))
            values = read_values(images / name)
            measured.append(measurements.measure(name, painted, shapes, values, sizes.get(name)))
            marks[name] = marks_of(shapes) if stored.counted() else None
            if FLAGS.overlays:
                numbers = numbered(shapes, painted.labels.shape)
                written.write(
                    overlays[name], numbered_overlay(stored.recipe, images / name, numbers)
                )
        counts = None if FLAGS.images else _counts(subject, check, marks)
    survey = measurements.Survey(images, stored, measured, unit, separation, counts)
    measurements.write_tables(written, survey, checked and checked.covering())
    write_measure_report(written, survey, checked)
    print(
        f"{out}: {len(measured)} images, {sum(len(m.objects) for m in measured)} objects, in {unit}"
    )
    if counts:
        print(count_text(counts))
    print(f"Report: {out / 'report.html'}")
