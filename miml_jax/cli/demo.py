"""Runs prepare, simulate and predict on generated scenes, with no download."""

import shlex
import shutil
import sys
from pathlib import Path

from absl import flags

from miml_jax.cli.main import run_command
from miml_jax.store.checkpoint import claim_folder
from miml_jax.vision.scenes import write_scenes

FLAGS = flags.FlagValues()
flags.DEFINE_string("out", "checkpoints/demo", "The run's folder.", FLAGS)
flags.DEFINE_integer("scenes", 90, "Number of scenes to generate.", 6, 10_000, FLAGS)


def _call(command: str, **options: object) -> None:
    arguments = [str(word) for flag, value in options.items() for word in (f"--{flag}", value)]
    print(f"\n$ {shlex.join(['miml', command, *arguments])}", file=sys.stderr)
    run_command(command, arguments)
    sys.stdout.flush()


def run() -> None:
    out = claim_folder(FLAGS.out)
    scenes, bags = out / "demo-scenes", out / "scenes.bags"
    shutil.rmtree(scenes, ignore_errors=True)
    write_scenes(scenes, count=FLAGS.scenes, seed=0)
    images, classes = scenes / "images", scenes / "classes.csv"
    _call(
        "prepare",
        images=images,
        masks=scenes / "masks",
        classes=classes,
        features="textons",
        out=bags,
    )
    _call("simulate", bags=bags, test=scenes / "test.txt", budget=600, out=out)
    _call("predict", run=out, images=images, out=out / "masks")
    print(f"\nOpen the report: {Path(out, 'report.html').resolve()}")
