"""The flags that say what is written for each image, and what is said about it."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import flags

from miml_jax.cli.describing import refuse
from miml_jax.learners import Model
from miml_jax.quality import USUAL_SCALE
from miml_jax.reports import object_formats
from miml_jax.reports.mask_files import EXTRAS
from miml_jax.store.checks import load_check
from miml_jax.vision.objects import Separation


def define_separation(values: flags.FlagValues) -> None:
    flags.DEFINE_integer("min_size", 0, "Objects of fewer pixels are left out.", 0, None, values)
    flags.DEFINE_bool("split", False, "Part objects that touch, where they narrow.", values)


def separation_from(values: flags.FlagValues) -> Separation:
    return Separation(values.min_size, values.split)


def define_outputs(values: flags.FlagValues) -> None:
    flags.DEFINE_bool("overlays", False, "With masks: each image, tinted by its mask.", values)
    flags.DEFINE_bool("probabilities", False, "With masks: a TIFF with a page a class.", values)
    flags.DEFINE_bool("doubt", False, "With masks: the chance that each pixel is wrong.", values)
    define_separation(values)


def extras_from(values: flags.FlagValues) -> list[str]:
    """Refuses the flags that `--format` would ignore."""
    if values.format != "masks":
        refuse(values, EXTRAS, "--format masks")
    if values.format not in object_formats.FORMATS:
        refuse(values, Separation._fields, f"--format {' or '.join(object_formats.FORMATS)}")
    return [name for name in EXTRAS if values[name].value]


def calibration_of(run: Path, of_pixels: bool = True) -> tuple[float, str]:
    """The scale that calibrates the run's probabilities, and a sentence on their error."""
    if not of_pixels:
        return 1.0, "The probabilities of a model of regions are not calibrated."
    if (found := load_check(run).calibration) is None:
        return USUAL_SCALE, "The run has no check, so the error of its probabilities is unknown."
    return found.scale, (
        f"The probabilities are calibrated on the {found.points} points of the run's check, as it "
        f"was last shown. There they are off by {found.error:.3f} on average."
    )


def warn_of_unseen(model: Model, classes: Sequence[str]) -> None:
    """Such a class's area of 0 says nothing of the images. Not every learner keeps track."""
    seen = np.asarray(getattr(model, "seen", np.ones(len(classes))))
    if unseen := [name for name, has_one in zip(classes, seen, strict=False) if not has_one]:
        logging.getLogger(__name__).warning(
            "The model has no example of %s, and will never draw that.", ", ".join(unseen)
        )
