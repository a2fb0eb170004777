"""Writes the pool as people and the model have labelled it. The page may stay open."""

import contextlib
from pathlib import Path

from absl import flags

from miml_jax.cli.labelling import check_out
from miml_jax.labelling.export import FORMATS, export
from miml_jax.labelling.run import load_labelling, require_answers, strays
from miml_jax.labelling.sources import open_pool
from miml_jax.store.answers import Store

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run's folder.", FLAGS, required=True)
flags.DEFINE_enum("format", None, FORMATS, "What to write.", FLAGS, required=True)
flags.DEFINE_string("out", None, "A folder for masks, or else a file.", FLAGS, required=True)
flags.DEFINE_bool("people", False, "Name the people who answered.", FLAGS)


def run() -> None:
    folder, out = Path(FLAGS.run), Path(FLAGS.out)
    require_answers(folder)
    check_out(out, folder)
    with contextlib.closing(Store(folder)) as store:
        labelling = load_labelling(open_pool(store), store)
        gone = strays(labelling.pool, store, store.answers())
    images, left_out = export(labelling, FLAGS.format, out, FLAGS.people, gone)
    print(f"{out}: {images} images" + (f"; left out: {', '.join(left_out)}" if left_out else ""))
