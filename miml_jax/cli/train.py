"""Teaches a small network by a run's labels and probabilities. The network is a run of its own."""

from typing import Any

from absl import flags

from miml_jax.cli.learning import define_positive
from miml_jax.teaching.student import MINUTES, STEPS, train
from miml_jax.teaching.verdict import in_words
from miml_jax.wording import number_of

FLAGS = flags.FlagValues()
flags.DEFINE_string("run", None, "The folder of the run that teaches.", FLAGS, required=True)
flags.DEFINE_string("out", None, "Folder for the network's run.", FLAGS, required=True)
flags.DEFINE_bool("quick", False, "The form that sees the image alone, and no backbone.", FLAGS)
define_positive(FLAGS, "minutes", MINUTES, "The time limit. The same command goes on after it.")
flags.DEFINE_integer("steps", STEPS, "Of four crops each.", 1, 10**9, FLAGS)
flags.DEFINE_integer("seed", 0, "Draws the first weights and the crops.", 0, 2**31 - 1, FLAGS)
flags.DEFINE_string("weights", None, "Folder with DINOv2's files, in place of a download.", FLAGS)
flags.DEFINE_string("cache", None, "Folder of the images' features. Default: the run's.", FLAGS)


def run() -> None:
    given: dict[str, Any] = {
        name: FLAGS[name].value for name in FLAGS if name not in ("run", "out")
    }
    found = train(FLAGS.run, FLAGS.out, **given, progress=True)
    form = "the quick network" if found.quick else "a network with tokens"
    work = f"{number_of(found.steps, 'step')} on {number_of(found.learned_images, 'image')}"
    print(f"{FLAGS.out}: {form}, after {work} in {found.minutes:.1f} minutes.")
    print(in_words(found))
