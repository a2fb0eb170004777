"""The runs that teach a network, and their networks, each made once by the commands."""

from pathlib import Path
from typing import NamedTuple

from absl import flags

from experiments.helpers import common
from experiments.helpers.pixel_protocol import parted

MOST = flags.DEFINE_integer("most_images", 1000, "A larger pool is thinned evenly to so many.")
TEACHERS = {
    "1,200 s": ("simulate", "--budget=1200"),
    "3,600 s of the hand": ("simulate", "--budget=3600", "--hand"),
    "every mask": ("fit",),
}
_DECIDING = ("miml_jax/active", "miml_jax/questions")  # what a teacher is made anew for


class Pair(NamedTuple):
    data: str
    teacher: str  # a key of TEACHERS
    quick: bool


def _made(folder: Path, *command: str) -> Path:
    cache = f"--cache={common.output('cache')}"
    if not (folder / "pool.json").exists() and common.miml([*command, cache, f"--out={folder}"]):
        raise SystemExit(f"`miml {command[0]}` has failed.")
    return folder


def teacher(data: str, kind: str) -> Path:
    """A simulated run is scored on one test image as it goes, which changes none of its answers."""
    pool, test = (part.names for part in parted(data))
    pool = pool[:: -(-len(pool) // MOST.value)]
    name = f"{data}-{len(pool)}-{list(TEACHERS).index(kind)}"
    folder = common.output(f"teachers/{common.code_version(*_DECIDING)}/{name}")
    images, masks, classes, _ = common.image_files(data)
    (own := common.output(f"teachers/{data}-{len(pool)}/images")).mkdir(exist_ok=True)
    for image in (*pool, test[0]):
        if not (own / image).is_symlink():
            (own / image).symlink_to((images / image).resolve())
    command, *more = TEACHERS[kind]
    listed, flag = (pool, "train") if command == "fit" else (test[:1], "test")
    (names := own.with_name(f"{flag}.txt")).write_text("\n".join(listed), "utf-8")
    given = f"--images={own}", f"--masks={masks}", f"--classes={classes}", f"--{flag}={names}"
    tiny = ["--features=filters", *["--budget=90"] * bool(more)] * common.TINY.value
    return _made(folder, command, *given, *more, *tiny)


def student(pair: Pair) -> Path:
    """With no time limit, so that a slow or busy processor gives the same network."""
    run, version = teacher(*pair[:2]), common.code_version("miml_jax/network", "miml_jax/teaching")
    folder = run.with_name(f"{run.name}-{'quick' if pair.quick else 'tokens'}-{version}")
    given = f"--run={run}", f"--quick={pair.quick}", "--minutes=600"
    return _made(folder, "train", *given, *["--steps=5"] * common.TINY.value)
