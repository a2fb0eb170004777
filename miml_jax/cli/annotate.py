"""Serves the page on which people answer questions about a folder of images."""

import contextlib
import signal
import time
from pathlib import Path

from absl import flags

from miml_jax.cli.labelling import define_sources, sources_from
from miml_jax.cli.learning import define_positive
from miml_jax.cli.strategies import define_strategy, strategy_for_images
from miml_jax.web.server import DEFAULT_PORT, serve

FLAGS = flags.FlagValues()
define_sources(FLAGS)
define_positive(FLAGS, "budget", None, "Seconds of work that the page counts against.")
define_strategy(FLAGS)
flags.DEFINE_integer(
    "port", None, f"0 is any free one. Default: the run's last, or {DEFAULT_PORT}.", 0, 65535, FLAGS
)
flags.DEFINE_string("sam", None, "Folder with SAM's files. A run remembers it.", FLAGS)
flags.DEFINE_string("host", "127.0.0.1", "Any but a loopback address needs a token.", FLAGS)


def run() -> None:
    strategy = None if FLAGS.strategy == "voi" else strategy_for_images(FLAGS.strategy)
    options = FLAGS.host, FLAGS.port, FLAGS.budget, strategy, FLAGS.sam
    with (
        serve(Path(FLAGS.run), sources_from(FLAGS), *options) as address,
        contextlib.suppress(KeyboardInterrupt),
    ):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        print(f"Open {address} in a browser. Ctrl-C stops; every answer is kept.", flush=True)
        while True:
            time.sleep(1)  # briefly, as another thread may be the one that gets the signal
