"""Do an answer and a restart take longer at 100,000 images than at 1,000?

The images are tiny, and their features are synthesised into the run's store. They have the width of
DINOv2's. So that they fit on a disk, each record serves many images.
"""

import io
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure
from PIL import Image

from experiments.helpers import common
from experiments.helpers.server import annotating
from miml_jax.io.labelled import open_folder
from miml_jax.labelling.sources import Sources, recipe_for
from miml_jax.sources.describer import PAIRS, SAMPLE, PixelDescriber, Survey
from miml_jax.sources.image_files import image_file
from miml_jax.vision import filters
from miml_jax.vision.tiles import Tokens

CASES = flags.DEFINE_list("cases", "1000:20,100000:20,100000:255", "IMAGES:CLASSES.")
_SIDE, _PATCHES, _WIDTH, _RECORDS = 64, 8, 384, 2048


def _synthesised(random: np.random.Generator, looks: np.ndarray) -> tuple[Tokens, Survey]:
    regions = np.arange(_SIDE**2).reshape(_SIDE, _SIDE) * 10 // _SIDE**2
    shown = random.choice(looks, _PATCHES)[:, None] + random.normal(
        0, 15, (_PATCHES, _PATCHES, _WIDTH)
    )
    steps, colours = np.ones(shown.shape[:2], "f4"), np.zeros((*shown.shape[:2], 3), "f4")
    places = random.integers(_SIDE, size=(SAMPLE + PAIRS, 2)).astype(np.int32)
    responses = random.normal(size=(len(places), filters.COUNT + 3)).astype(np.float16)
    maps = regions[None].astype(np.int16), regions.astype(np.int16)
    return Tokens(shown.clip(-127, 127).astype(np.int8), steps, colours), Survey(
        places, responses, *maps
    )


def _write_folder(images: Path, cache: Path, count: int) -> None:
    random, picture = np.random.default_rng(0), io.BytesIO()
    Image.new("RGB", (_SIDE, _SIDE)).save(picture, "JPEG")
    images.mkdir()
    for index in range(count):
        (images / f"{index}.jpg").write_bytes(picture.getvalue() + str(index).encode())
    source = open_folder(images)
    describer = PixelDescriber(recipe_for(source, Sources(features="filters")), cache)
    looks, keys = random.normal(0, 30, (40, _WIDTH)), list[tuple[bytes, bytes]]()
    for index, name in enumerate(source.names):
        image = image_file(images.resolve() / name, describer.store)
        keys.append((describer.key(image, "tokens"), describer.key(image, "survey", "auto")))
        if index < _RECORDS:
            for key, value in zip(keys[-1], _synthesised(random, looks), strict=True):
                describer.store.save(key, value)
        else:
            for key, same in zip(keys[-1], keys[index % _RECORDS], strict=True):
                describer.store.save_as(key, same)


def measure(scratch: Path, count: int, classes: int, answers: int) -> dict[str, Any]:
    images, cache = scratch / f"images-{count}", scratch / f"cache-{count}"
    if not images.exists():
        _write_folder(images, cache, count)
    run, names = scratch / f"run-{count}-{classes}", ",".join(f"c{k}" for k in range(classes))
    given = {"images": images, "classes": names, "cache": cache, "features": "filters", "run": run}
    with annotating(given) as server:  # this compiles, and samples the pool's pixels
        list(server.waits(server.first_question()[1], classes, answers, 0.0))
    with annotating({"run": run}) as server:
        restart, question = server.first_question()
        list(server.waits(question, classes, answers // 3, 0.3))
        question, before = server.first_question()[1], server.cpu_seconds()
        waits = list(server.waits(question, classes, answers, 0.3))
        row = {"images": count, "classes": classes, "restart, s": restart}
        row |= {"median wait, s": float(np.median(waits)), "memory, GB": server.gigabytes()}
        return row | {"CPU for an answer, s": (server.cpu_seconds() - before) / answers}


def experiment() -> None:
    pairs = (case.split(":") for case in (["12:3"] if common.TINY.value else CASES.value))
    cases = [(int(images), int(classes)) for images, classes in pairs]
    with tempfile.TemporaryDirectory() as scratch:
        answers = 3 if common.TINY.value else 24
        rows = [
            common.cell(
                "speed_large", {"case": case}, partial(measure, Path(scratch), *case, answers)
            )
            for case in cases
        ]
    figure = Figure((6, 2), layout="constrained")
    axes, names = figure.subplots(), [f"{r['images']} images, {r['classes']} classes" for r in rows]
    axes.barh(names, [row["median wait, s"] for row in rows])
    axes.set(xlabel="seconds from an answer to the next question")
    common.write_table("speed_large_folder", rows)
    common.write_figure("speed_large_folder", figure)


if __name__ == "__main__":
    common.launch(experiment)
