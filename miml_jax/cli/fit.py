"""Learns from all the labels of a folder of images, or of a bags file."""

import contextlib
import os
from pathlib import Path
from typing import Any

import jax
import numpy as np
from absl import flags

from miml_jax.bags import NO_CLASS, PRESENT, UNLABELLED, Annotations
from miml_jax.cli import describing, learning, pixels, processes, reading
from miml_jax.errors import InputError
from miml_jax.io.bags_file import load_dataset
from miml_jax.io.dataset import Dataset
from miml_jax.io.lists import read_list
from miml_jax.kernels import default_kernel
from miml_jax.learners import LEARNERS
from miml_jax.mtml import learner as mtml
from miml_jax.reports import mtml_report
from miml_jax.reports.evaluation import warn_of_lost_classes
from miml_jax.store import mtml_schedule
from miml_jax.store.checkpoint import run_of, save_run
from miml_jax.store.folders import claimed
from miml_jax.wording import number_of

FLAGS = flags.FlagValues()
flags.DEFINE_string("images", None, "Folder of images, to learn from their pixels.", FLAGS)
flags.DEFINE_string("masks", None, "Their masks: a folder or an export.", FLAGS)
flags.DEFINE_string("tags", None, "Table of images and the classes that they show.", FLAGS)
flags.DEFINE_string("classes", None, "Names as a,b,c, or a file of them.", FLAGS)
describing.define_describing(FLAGS, "a temporary one")
reading.define_reading(FLAGS)
flags.DEFINE_string("train", None, "List of the images or bags to learn from. Default: all.", FLAGS)
flags.DEFINE_string("out", None, "The run's folder.", FLAGS, required=True)
processes.define_processes(FLAGS)
_FOR_BOTH_OR_IMAGES = set(FLAGS)
flags.DEFINE_string("bags", None, "A bags file. The flags below go with it.", FLAGS)
flags.DEFINE_enum("supervision", None, ("tags", "regions"), "Which labels to learn from.", FLAGS)
learning.define_flags(FLAGS, "msk", tuple(LEARNERS))
flags.DEFINE_bool("cross_validate", False, "Choose gamma and C by cross-validation.", FLAGS)
flags.DEFINE_integer(
    "neighbours",
    mtml.DEFAULTS.neighbours,
    "Of each class, in mtml's object network.",
    0,
    flag_values=FLAGS,
)
flags.DEFINE_float(
    "sharing",
    mtml.DEFAULTS.sharing,
    "How much mtml's tasks have in common, from 0 to 1.",
    0,
    1,
    FLAGS,
)

BY_CLASS = ("mtml", "ovr")  # learners whose classes are saved as they finish, and can be shared


def _use_every_core() -> None:
    """Makes each core a device, unless the user or an earlier computation has settled that."""
    chosen = "device_count" in os.environ.get("XLA_FLAGS", "")
    if jax.config.values["jax_num_cpu_devices"] < 0 and not chosen:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", min(cores or 1, 16))


def _settings(dataset: Dataset, annotations: Annotations) -> Any:
    if FLAGS.learner in learning.TUNABLE:
        tune_on = annotations if FLAGS.cross_validate else None
        return learning.settings_from(FLAGS, dataset, FLAGS.learner, tune_on)
    if FLAGS.cross_validate:
        raise InputError(f"--cross_validate is for {', '.join(learning.TUNABLE)}.")
    learning.check_kernel(FLAGS, dataset)
    defaults = LEARNERS[FLAGS.learner].settings
    sharpness = defaults.sharpness * FLAGS.sharpness
    return defaults._replace(
        kernel=None
        if FLAGS.kernel == "rbf"
        else default_kernel(dataset.bags, FLAGS.kernel, sharpness),
        groups=tuple(dataset.recipe.groups),
        sharpness=sharpness,
        c=FLAGS.c or defaults.c,
        neighbours=FLAGS.neighbours,
        sharing=FLAGS.sharing,
    )


def _fit(dataset: Dataset, annotations: Annotations, out: Path) -> Any:
    fit, settings = LEARNERS[FLAGS.learner].fit, _settings(dataset, annotations)
    if FLAGS.learner not in BY_CLASS:
        return fit(dataset.bags, annotations, settings)
    name = mtml_schedule.fingerprint(FLAGS.learner, settings, dataset.bags, annotations)
    place = out / mtml_schedule.FOLDER / name, jax.process_index(), jax.process_count()
    model = fit(dataset.bags, annotations, settings, mtml_schedule.saved_schedule(*place))
    mtml_schedule.leave(*place)
    return model


def _annotations(dataset: Dataset) -> Annotations:
    truth = dataset.truth
    if FLAGS.supervision == "tags":
        if not (truth.tags == PRESENT).any():
            raise InputError("No training bag has a tag. Prepare the bags with --tags or --masks.")
        return truth._replace(regions=np.full_like(truth.regions, UNLABELLED))
    if not ((truth.regions >= 0) | (truth.regions == NO_CLASS)).any():
        raise InputError(
            "No training region has a label. Prepare with --masks, or learn from tags."
        )
    return truth


def run() -> None:
    if bool(FLAGS.images) == bool(FLAGS.bags):
        raise InputError("Pass either --images with --masks, or --bags with --supervision.")
    if FLAGS.images:
        describing.refuse(FLAGS, sorted(set(FLAGS) - _FOR_BOTH_OR_IMAGES), "--bags")
        return pixels.fit(FLAGS)
    describing.refuse(
        FLAGS, ("masks", "tags", "classes", *describing.NAMES, *reading.defined(FLAGS)), "--images"
    )
    if not FLAGS.supervision:
        raise InputError("With --bags, pass --supervision tags or --supervision regions.")
    if FLAGS.learner in BY_CLASS:
        _use_every_core()
    dataset = load_dataset(FLAGS.bags)
    if FLAGS.train:
        dataset = dataset.subset(read_list(FLAGS.train, dataset.names))
    annotations = _annotations(dataset)
    warn_of_lost_classes(dataset)
    if processes.is_shared(FLAGS) and FLAGS.learner not in BY_CLASS:
        raise InputError(f"Only {' and '.join(BY_CLASS)} share their classes among processes.")
    with processes.joined(FLAGS):
        if jax.process_index() > 0:
            _fit(dataset, annotations, Path(FLAGS.out))
            return None
        with claimed(FLAGS.out, "fit") as out:
            return _save(_fit(dataset, annotations, out), dataset, out)


def _save(model: Any, dataset: Dataset, out: Path) -> None:
    learning.warn_if_unconverged(model)
    if (out / mtml_report.LINKS).exists():  # they describe the model that is about to be replaced
        for name in mtml_report.FILES:
            (out / name).unlink(missing_ok=True)
    save_run(out, run_of(FLAGS.learner, model, dataset))
    if isinstance(model, mtml.Model):
        mtml_report.write_report(out, FLAGS.learner, model, dataset)
    mtml_schedule.clear(out)
    bags = number_of(len(dataset.names), "bag")
    print(f"{out}: {FLAGS.learner} learned from the {FLAGS.supervision} of {bags}")
