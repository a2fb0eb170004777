"""How does `voi` compare with today's tools, whose person clicks on their errors?

Two forests stand for the methods of ilastik and Convpaint, and Convpaint's own package runs with
two of its backbones. All have the same images, seconds and test pixels, and exact answers.
"""

from functools import cache, partial

import numpy as np
from absl import flags
from jaxtyping import Float

from experiments.helpers import clicking, common, convpaint, forests
from experiments.helpers import pixel_protocol as protocol

CONVPAINT = flags.DEFINE_bool("convpaint", True, "Run it too. It needs miml-jax[peers].")
FORESTS = {"forest on filters": forests.on_filters, "forest on DINOv2": forests.on_tokens}
PACKAGE = {
    "Convpaint, VGG16": partial(convpaint.tool, "vgg"),
    "Convpaint, DINOv2": partial(convpaint.tool, "dinov2"),
}


def _curves(data: str, peer: str) -> Float[np.ndarray, "seed time"]:
    tool = cache(partial((FORESTS | PACKAGE)[peer], data))

    def run(seed: int) -> list[float]:
        classes = len(protocol.parted(data)[0].classes.names)
        return clicking.scores(tool(), seed, protocol.times(), classes)

    return np.array(common.cells("peers", {"data": data, "peer": peer}, run))


def _seconds_for(data: str, level: float) -> str:
    """The first time from which `voi`'s curve stays at or above the `level`."""
    marks = protocol.full_marks()
    runs = [protocol.run(protocol.Trial(data), seed, marks)["mean_iou"] for seed in common.seeds()]
    stays = np.minimum.accumulate(np.mean(runs, axis=0)[::-1])[::-1] >= level
    return f"{marks[stays.argmax()]:,.0f}" if stays.any() else "more"


def experiment() -> None:
    peers = FORESTS | (PACKAGE if CONVPAINT.value and not common.TINY.value else {})
    columns, curves, times = dict[str, dict[str, str]](), [], protocol.times()
    for data in protocol.set_names():
        ours, theirs = protocol.curves(protocol.Trial(data)), {x: _curves(data, x) for x in peers}
        for name, runs in ({"voi": ours} | theirs).items():
            curves.append(common.curve("mean IoU, exact answers", data, name, times, runs))
        ends = {f"**miml-jax, {times[at]:,.0f} s**": ours[:, at] for at in (1, -1)}
        ends |= {f"{name}, {times[-1]:,.0f} s": runs[:, -1] for name, runs in theirs.items()}
        columns[data] = {name: common.mean_and_error(own) for name, own in ends.items()}
        best = max(runs[:, -1].mean() for runs in theirs.values())
        columns[data]["our seconds for the best of those"] = _seconds_for(data, best)
    common.write_columns("peers", columns, "mean IoU")
    common.write_curves("curves", curves)


if __name__ == "__main__":
    common.launch(experiment)
