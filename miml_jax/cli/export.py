"""Writes the pool as people and the model have labelled it. The page may stay open.

With --format onnx, it writes the network of `miml train --quick`.
"""

import contextlib
from pathlib import Path

from absl import flags

from miml_jax.cli.describing import refuse
from miml_jax.cli.outputs import (
    calibration_of,
    define_outputs,
    extras_from,
    separation_from,
    warn_of_unseen,
)
from miml_jax.labelling.export import FORMATS, Options, export
from miml_jax.labelling.run import load_labelling, require_answers, strays
from miml_jax.labelling.sources import open_pool
from miml_jax.reports.onnx_file import write_onnx
from miml_jax.store.answers import Store
from miml_jax.store.checkpoint import load_run
from miml_jax.wording import number_of

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run's folder.", FLAGS, required=True)
flags.DEFINE_enum("format", None, [*FORMATS, "onnx"], "What to write.", FLAGS, required=True)
flags.DEFINE_string(
    "out", None, "A file for COCO, CSV and ONNX; else a folder.", FLAGS, required=True
)
flags.DEFINE_bool("people", False, "Name the people who answered.", FLAGS)
define_outputs(FLAGS)


def run() -> None:
    folder, out = Path(FLAGS.run), Path(FLAGS.out)
    options = Options(extras_from(FLAGS), separation=separation_from(FLAGS))
    if FLAGS.format == "onnx":
        refuse(FLAGS, ["people"], "the formats of masks")
        write_onnx(load_run(folder), out)
        print(f"{out}: the quick network, with its scaling and its classes")
        return
    require_answers(folder)
    if FLAGS.probabilities or FLAGS.doubt:
        scale, sentence = calibration_of(folder)
        options = options._replace(scale=scale)
        print(sentence)
    with contextlib.closing(Store(folder)) as store:
        labelling = load_labelling(open_pool(store), store)
        gone = strays(labelling.pool, store, store.answers())
    images, left_out = export(labelling, FLAGS.format, out, FLAGS.people, gone, options)
    warn_of_unseen(labelling.state.model(), labelling.classes.names)
    remark = f"; left out: {', '.join(left_out)}" if left_out else ""
    print(f"{out}: {number_of(images, 'image')}{remark}")
