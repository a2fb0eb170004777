"""Turns a folder of images, or a table of ready-made bags, into a bags file."""

import shutil
from functools import partial
from pathlib import Path

from absl import flags

from miml_jax.bags import UNKNOWN
from miml_jax.cli import processes
from miml_jax.cli.describing import refuse
from miml_jax.cli.reading import define_reading, defined, reading_from
from miml_jax.errors import InputError
from miml_jax.io.bags_file import save_dataset
from miml_jax.io.dataset import Dataset
from miml_jax.io.labelled import open_folder
from miml_jax.io.outputs import claim_file
from miml_jax.reports.evaluation import warn_of_lost_classes
from miml_jax.sources.regions.describe import FEATURES, REGIONS
from miml_jax.sources.regions.prepare import bags_of, descriptions, recipe_of
from miml_jax.sources.tables import read_table
from miml_jax.store.sharing import share_out
from miml_jax.wording import number_of

FLAGS = flags.FlagValues()
flags.DEFINE_string("images", None, "Folder of images; sub-folders are read too.", FLAGS)
flags.DEFINE_string(
    "masks",
    None,
    "Folder of masks or of LabelMe or YOLO files, or a COCO or Label Studio export.",
    FLAGS,
)
flags.DEFINE_string("tags", None, "Table of images and the classes that they show.", FLAGS)
flags.DEFINE_string(
    "classes", None, "File of names or of class,r,g,b; `msrc`; `voc`; or names as a,b,c.", FLAGS
)
flags.DEFINE_enum("features", "dinov2", FEATURES, "What describes a region.", FLAGS)
flags.DEFINE_enum("regions", "auto", REGIONS, "How an image is cut into regions.", FLAGS)
flags.DEFINE_string("weights", None, "Folder with DINOv2's files, in place of a download.", FLAGS)
flags.DEFINE_string(
    "cache", None, "Folder that keeps each image's features. Default: a temporary one.", FLAGS
)
define_reading(FLAGS, objects=False)
flags.DEFINE_string("table", None, "Ready-made bags: .arff, .data, .csv or .mat.", FLAGS)
flags.DEFINE_string("bag_column", None, "The table's bag column: a title, or a number.", FLAGS)
flags.DEFINE_list("label_columns", [], "The table's label column, or one for each class.", FLAGS)
flags.DEFINE_list("ignore_columns", [], "Columns of the table that are not features.", FLAGS)
flags.DEFINE_string("label_xml", None, "An ARFF file's labels, if not beside it as .xml.", FLAGS)
flags.DEFINE_string("out", None, "The bags file to write.", FLAGS, required=True)
processes.define_processes(FLAGS)

_IMAGE_FLAGS = (
    "masks",
    "tags",
    "classes",
    "features",
    "regions",
    "weights",
    "cache",
    *defined(FLAGS),
    *processes.NAMES,
)
_TABLE_FLAGS = ("bag_column", "label_columns", "ignore_columns", "label_xml")


def _from_images(unfinished: Path) -> Dataset | None:
    """None in every process but the first."""
    if not (FLAGS.classes or FLAGS.tags or FLAGS.masks):
        raise InputError("Name the classes with --classes, or pass --tags or --masks.")
    source = open_folder(FLAGS.images, FLAGS.masks, FLAGS.tags, FLAGS.classes, reading_from(FLAGS))
    recipe = recipe_of(source, FLAGS.features, FLAGS.regions, FLAGS.weights)
    cache = Path(FLAGS.cache or unfinished)
    is_first = share_out(partial(descriptions, source, recipe, cache), source.names, unfinished)
    return bags_of(source, recipe, cache) if is_first else None


def run() -> None:
    out = Path(FLAGS.out)
    if bool(FLAGS.images) == bool(FLAGS.table):
        raise InputError("Pass either --images or --table.")
    refuse(FLAGS, *((_IMAGE_FLAGS, "--images") if FLAGS.table else (_TABLE_FLAGS, "--table")))
    claim_file(out, "prepare")
    unfinished = out.with_name(f".{out.name}.unfinished")
    if FLAGS.table:
        dataset = read_table(
            FLAGS.table,
            FLAGS.bag_column,
            FLAGS.label_columns,
            FLAGS.ignore_columns,
            FLAGS.label_xml,
        )
    else:
        with processes.joined(FLAGS, unfinished):
            if (described := _from_images(unfinished)) is None:
                return
        dataset = described
    save_dataset(out, dataset)
    warn_of_lost_classes(dataset)
    shutil.rmtree(unfinished, ignore_errors=True)
    count, _, width = dataset.bags.features.shape
    labelled = (dataset.truth.tags != UNKNOWN).any(axis=1).sum()
    instances = int(dataset.bags.mask.sum())
    print(
        f"{out}: {number_of(count, 'bag')} ({labelled} labelled), "
        f"{number_of(instances, 'instance')} of {number_of(width, 'feature')}, "
        f"{number_of(len(dataset.classes), 'class', 'classes')}"
    )
