"""Writes a palette mask for each image, and `scores.csv` with each class's probability."""

from pathlib import Path

from absl import flags

from miml_jax.reports.prediction import predict_folder
from miml_jax.store.checkpoint import load_run

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run's folder.", FLAGS, required=True)
flags.DEFINE_string("images", None, "Folder of images.", FLAGS, required=True)
flags.DEFINE_string("weights", None, "Folder with DINOv2's files, in place of a download.", FLAGS)
flags.DEFINE_string("cache", None, "Folder that keeps each image's features.", FLAGS)
flags.DEFINE_string("out", None, "Folder for the masks.", FLAGS, required=True)


def run() -> None:
    folders = Path(FLAGS.images), Path(FLAGS.out)
    count = predict_folder(load_run(FLAGS.run), *folders, FLAGS.weights, FLAGS.cache)
    print(f"{FLAGS.out}: {count} masks and scores.csv")
