"""How soon does a new folder give its first question, and how quick is the page meanwhile?

The weights are at hand, and nothing is compiled or described. The folders hold MSRC's photos, made
into distinct files by a few bytes after their end.
"""

import itertools
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common
from experiments.helpers.server import annotating, call
from miml_jax.io.images import find_images

SIZES = flags.DEFINE_list("folders", "40,10000", "Images in each folder.")
_CLASSES, _ANSWERS, _THOUGHT = 5, 30, 1.0


def measure(photos: Path, count: int, features: str, answers: int) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as scratch:
        (images := Path(scratch, "images")).mkdir()
        for index, name in zip(range(count), itertools.cycle(find_images(photos))):
            content = (photos / name).read_bytes() + str(index).encode()
            (images / f"{index}{Path(name).suffix}").write_bytes(content)
        given = {"images": images, "classes": ",".join("abcde"), "run": Path(scratch, "run")}
        with annotating(given | {"features": features}, cold=not common.TINY.value) as server:
            seconds, question = server.first_question()
            waits = list(server.waits(question, _CLASSES, answers, _THOUGHT))
            progress = call(server.address, "api/progress?person=simulated")
    row = {"images": count, "first question, s": seconds, "median wait, s": np.median(waits)}
    return row | {"longest wait, s": max(waits), "described by then": progress["described"]}


def experiment() -> None:
    given = ("filters", 2) if common.TINY.value else ("dinov2", _ANSWERS)
    photos = common.image_files("msrc")[0]
    rows = [
        common.cell("speed_start", {"images": count}, partial(measure, photos, count, *given))
        for count in ([12] if common.TINY.value else map(int, SIZES.value))
    ]
    figure = Figure((6, 2), layout="constrained")
    axes = figure.subplots()
    axes.barh([f"{row['images']} images" for row in rows], [r["first question, s"] for r in rows])
    axes.set(xlabel="seconds to the first question")
    common.write_table("speed_start", rows)
    common.write_figure("speed_start", figure)


if __name__ == "__main__":
    common.launch(experiment)
