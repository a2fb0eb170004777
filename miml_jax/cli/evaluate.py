"""Scores a run on test bags. A score that their labels cannot give is null."""

import json
import math

from absl import flags

from miml_jax.io.bags_file import load_dataset
from miml_jax.io.lists import read_list
from miml_jax.reports.evaluation import check_fits, check_labelled, evaluate
from miml_jax.store.checkpoint import load_run

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The run's folder.", FLAGS, required=True)
flags.DEFINE_string("bags", None, "The bags file.", FLAGS, required=True)
flags.DEFINE_string("test", None, "List of the bags to score. Default: all.", FLAGS)
flags.DEFINE_bool("json", False, "Print one JSON object.", FLAGS)


def run() -> None:
    test = load_dataset(FLAGS.bags)
    if FLAGS.test:
        test = test.subset(read_list(FLAGS.test, test.names))
    check_labelled(test, "test")
    stored = load_run(FLAGS.run)
    check_fits(stored, test)
    scores = evaluate(stored.model, test)
    if FLAGS.json:
        defined = {name: None if math.isnan(value) else value for name, value in scores.items()}
        print(json.dumps({**defined, "bags": len(test.names)}))
        return
    for name, value in scores.items():
        print(f"{name:<23}{'-' if math.isnan(value) else f'{value:.4f}'}")
