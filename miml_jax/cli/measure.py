"""Writes the area, share and objects of each class in each image, and a report of the totals."""

import contextlib
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path

from absl import flags

from miml_jax.cli.describing import refuse
from miml_jax.cli.learning import define_positive
from miml_jax.cli.outputs import calibration_of, define_separation, separation_from, warn_of_unseen
from miml_jax.cli.reading import define_other_images, reading_from
from miml_jax.counts import Counts
from miml_jax.errors import InputError
from miml_jax.io.bands import scaling_in, with_reading
from miml_jax.io.origins import Origin, origins_of
from miml_jax.io.outputs import Output, OutputFolder
from miml_jax.io.rulers import rulers_of, sentences
from miml_jax.io.scales import PixelSize
from miml_jax.labelling.check.census import stored_counts
from miml_jax.labelling.check.checker import Findings, stored_findings
from miml_jax.labelling.check.simulated import PERSON
from miml_jax.labelling.check.subject import Subject, open_subject
from miml_jax.labelling.stored import load_run
from miml_jax.reports import object_plots
from miml_jax.reports.check import count_text
from miml_jax.reports.measure_report import Checked, write_measure_report
from miml_jax.reports.measure_tables import TABLES, write_tables
from miml_jax.reports.measurements import Survey
from miml_jax.reports.prediction import other_images, predicted_masks
from miml_jax.reports.surveyor import Surveyor
from miml_jax.reports.volumes import Volume
from miml_jax.reports.whole_objects import Painted
from miml_jax.sources.describer import is_of_pixels
from miml_jax.sources.image_files import leaving_out
from miml_jax.sources.oddities import reported
from miml_jax.sources.painting import Painting
from miml_jax.sources.workers import each_image
from miml_jax.store.checks import Check, load_check
from miml_jax.wording import number_of

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run's folder.", FLAGS, required=True)
flags.DEFINE_string("images", None, "Folder of images. Default: the run's own pool.", FLAGS)
flags.DEFINE_string("out", None, "Folder for the tables and the report.", FLAGS, required=True)
define_positive(FLAGS, "pixel_size", None, "A pixel's side. Default: a TIFF's own, or else 1 px.")
flags.DEFINE_string("unit", None, "The unit of --pixel_size, such as mm.", FLAGS)
define_positive(FLAGS, "slice_spacing", None, "Between a stack's slices, in the pixel size's unit.")
define_separation(FLAGS)
define_other_images(FLAGS)
flags.DEFINE_bool(
    "overlays", True, "Write each image with its objects outlined and numbered.", FLAGS
)
flags.DEFINE_string("weights", None, "Folder with DINOv2's files, in place of a download.", FLAGS)
flags.DEFINE_string("cache", None, "Folder that keeps each image's features.", FLAGS)


def _pool_masks(subject: Subject, scale: float) -> tuple[dict[str, Origin], Painted]:
    """As `miml export` writes them."""
    bags = {name: at for at, name in enumerate(subject.names())}
    if subject.labelling:
        bags = {
            name: at for at, one in enumerate(subject.labelling.pool.images) for name in one.names
        }

    @leaving_out
    def paint(name: str) -> tuple[str, Painting]:
        return name, subject.painting(bags[name], scale)

    origins = origins_of(subject.folder, sorted(bags), scaling_in(subject.run.recipe.options).pages)
    return origins, each_image(paint, subject.folder, list(origins), "Painting")


def _checked(subject: Subject, check: Check, found: Findings) -> Checked:
    images = sum(image.content in check.pictures for image in subject.images)
    simulated = check.points[0].person == PERSON
    return Checked(
        found.quality, found.areas, found.points, simulated, images == len(subject.images)
    )


def _counts(subject: Subject, check: Check) -> Counts | None:
    """Only where the check covers just the images that were measured."""
    is_whole = {image.content for image in subject.images} <= set(check.pictures)
    return stored_counts(subject, check) if is_whole else None


def _given_size() -> PixelSize | None:
    if FLAGS.unit and not FLAGS.pixel_size:
        raise InputError("--unit goes with --pixel_size.")
    side = FLAGS.pixel_size
    return PixelSize(side, side, FLAGS.unit or "unit", "--pixel_size") if side else None


def _warn_of_stacks(origins: Iterable[Origin], volumes: Sequence[Volume]) -> None:
    logger = logging.getLogger(__name__)
    if unnamed := next((origin.file for origin in origins if origin.is_unnamed()), None):
        logger.warning(
            "%s does not say what its pages are, so each is measured by itself. --pages z gives "
            "volumes, --pages t frames, and --pages channels one image.",
            unnamed,
        )
    if flat := next((volume for volume in volumes if volume.spacing() is None), None):
        logger.warning(
            "%s does not say how far apart its slices are, so its volumes are only counted in "
            "voxels. --slice_spacing gives that.",
            flat.where()["image"],
        )


def run() -> None:
    folder, out, given = Path(FLAGS.run), Path(FLAGS.out), _given_size()
    output = Output("measure", "tables", out, [*TABLES, *object_plots.FILES, "report.html"])
    OutputFolder(out, output, ())  # to refuse it before time is spent
    with contextlib.ExitStack() as stack:
        if FLAGS.images:
            images, checked, counts = Path(FLAGS.images), None, None
            stored, origins = other_images(
                load_run(folder, FLAGS.weights), images, out / "overlays", reading_from(FLAGS)
            )
            scale, _ = calibration_of(folder, is_of_pixels(stored.recipe))
            options = FLAGS.weights, FLAGS.cache, scale, True
            masks: Painted = reported(
                predicted_masks(stored, images, list(origins), *options, compares=True),
                stored.recipe,
            )
        else:
            refuse(FLAGS, ["range"], "--images")
            if FLAGS.pages == "channels":
                refuse(FLAGS, ["pages"], "--images")
            subject = stack.enter_context(open_subject(folder, FLAGS.weights, FLAGS.cache))
            if (
                FLAGS.overlays
                and subject.labelling
                and out.resolve().is_relative_to(subject.folder)
            ):
                raise InputError(
                    f"The overlays in {out} would be taken for the run's images. Choose another "
                    "--out, or pass --nooverlays."
                )
            found = stored_findings(subject, check := load_check(folder))
            checked, counts = found and _checked(subject, check, found), _counts(subject, check)
            stored = subject.run._replace(
                recipe=with_reading(subject.run.recipe, reading_from(FLAGS))
            )
            scale = found.calibration.scale if found else calibration_of(folder)[0]
            images, (origins, masks) = (
                subject.folder,
                _pool_masks(subject._replace(run=stored), scale),
            )
        rulers = rulers_of(origins, given, FLAGS.slice_spacing)
        print(*(said := sentences(rulers, origins)), sep="\n")
        surveyor = Surveyor(stored, images, origins, rulers, separation_from(FLAGS), FLAGS.overlays)
        written = stack.enter_context(OutputFolder(out, output, surveyor.planned()))
        measured, volumes = surveyor.measure(masks, written)
        survey = Survey(images, stored, measured, separation_from(FLAGS), said, counts)
        write_tables(written, survey, volumes, checked and checked.covering())
        write_measure_report(written, survey, checked)
    warn_of_unseen(stored.model, stored.classes)
    _warn_of_stacks(origins.values(), volumes)
    objects = number_of(sum(len(image.objects) for image in measured), "object")
    print(f"{out}: {number_of(len(measured), 'image')}, {objects}, in {survey.unit}")
    if volumes:
        solids = number_of(sum(len(volume.objects()) for volume in volumes), "object")
        print(f"In depth: {number_of(len(volumes), 'volume')}, with {solids} in three dimensions")
    if counts:
        print(count_text(counts))
    print(f"Report: {out / 'report.html'}")
