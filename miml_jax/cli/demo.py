"""Runs simulate and predict on generated scenes, with no download."""

import shlex
import shutil
import sys
from pathlib import Path

from absl import flags

from miml_jax.cli.main import run_command
from miml_jax.sources.scenes import write_scenes
from miml_jax.store.folders import claimed

FLAGS = flags.FlagValues()
flags.DEFINE_string("out", "checkpoints/demo", "The run's folder.", FLAGS)
flags.DEFINE_integer("scenes", 60, "Number of scenes to generate.", 6, 10_000, FLAGS)


def _call(command: str, **options: object) -> None:
    arguments = [str(word) for flag, value in options.items() for word in (f"--{flag}", value)]
    print(f"\n$ {shlex.join(['miml', command, *arguments])}", file=sys.stderr)
    run_command(command, arguments)
    sys.stdout.flush()


def run() -> None:
    with claimed(FLAGS.out, "simulate") as out:
        scenes = out / "demo-scenes"
        shutil.rmtree(scenes, ignore_errors=True)
        write_scenes(scenes, count=FLAGS.scenes, seed=0, fine=True)
    given = {"images": scenes / "images", "cache": scenes / "cache"}
    labels = {
        "masks": scenes / "masks",
        "classes": scenes / "classes.csv",
        "test": scenes / "test.txt",
    }
    _call("simulate", **given, **labels, features="filters", budget=600, out=out)
    _call("predict", run=out, **given, out=out / "masks")
    print(f"\nOpen the report: {Path(out, 'report.html').resolve()}")
