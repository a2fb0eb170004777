"""Writes the pool as people and the model have labelled it. The page may stay open."""

import contextlib
from pathlib import Path

from absl import flags

from miml_jax.cli.outputs import calibration_of, define_outputs, extras_from, separation_from
from miml_jax.labelling.export import FORMATS, Options, export
from miml_jax.labelling.run import load_labelling, require_answers, strays
from miml_jax.labelling.sources import open_pool
from miml_jax.store.answers import Store

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run's folder.", FLAGS, required=True)
flags.DEFINE_enum("format", None, FORMATS, "What to write.", FLAGS, required=True)
flags.DEFINE_string("out", None, "A file for COCO and CSV, or else a folder.", FLAGS, required=True)
flags.DEFINE_bool("people", False, "Name the people who answered.", FLAGS)
define_outputs(FLAGS)


def run() -> None:
    folder, out = Path(FLAGS.run), Path(FLAGS.out)
    require_answers(folder)
    options = Options(extras_from(FLAGS), separation=separation_from(FLAGS))
    if FLAGS.probabilities or FLAGS.doubt:
        scale, sentence = calibration_of(folder)
        options = options._replace(scale=scale)
        print(sentence)
    with contextlib.closing(Store(folder)) as store:
        labelling = load_labelling(open_pool(store), store)
        gone = strays(labelling.pool, store, store.answers())
    images, left_out = export(labelling, FLAGS.format, out, FLAGS.people, gone, options)
    print(f"{out}: {images} images" + (f"; left out: {', '.join(left_out)}" if left_out else ""))
