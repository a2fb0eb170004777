"""Chooses the constants of the pixel learner and of its `voi`, on pool images alone.

A third of each pool is held out. Each constant in turn takes a lower and a higher value, and the
table gives what that adds to the area up to 600 s. A default should move only for a gain that is
clear of its error over all the sets.
"""

from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common
from experiments.helpers import pixel_protocol as protocol
from experiments.helpers.pixel_protocol import Trial

VALUES: dict[str, tuple[Any, ...]] = {
    "rank": (256, 512),
    "noise": (0.1, 0.4),
    "guessed_labels": (0.0, 600.0),
    "tilt": (0.0, 0.25),
    "softness": (0.4, 1.0),
    "rarity": (0.5, 1.5),
    "focus": (0.5, 2.0),
    "alignment": (0.0,),
    "discovery": (0.1, 0.6),
    "tagged": (0.1, 1.0),
    "tag": (1.0, 5.0),
    "segmentation": (0.3, 3.0),
}
VARY = flags.DEFINE_list("vary", list(VALUES), "The constants to vary.")


def areas(trial: Trial) -> np.ndarray:
    runs = (protocol.run(trial, seed, protocol.times()[:3]) for seed in common.seeds())
    return np.array([np.mean(run["mean_iou"]) for run in runs])


def experiment() -> None:
    names = ["softness"] if common.TINY.value else VARY.value
    changes = [(name, value) for name in names for value in VALUES[name]]
    gains = {}
    for data in protocol.set_names():
        default = Trial(data, tuning=True)
        gains[data] = [
            areas(default._replace(changed=(change,))) - areas(default) for change in changes
        ]
    table = np.array(list(gains.values()))  # [set, change, seed]
    rows = [
        {"constant": name, "value": value}
        | {data: float(np.mean(gains[data][index])) for data in gains}
        | {"all": common.mean_and_error(table[:, index].ravel())}
        for index, (name, value) in enumerate(changes)
    ]
    figure = Figure((6, 1 + 0.25 * len(changes)), layout="constrained")
    axes = figure.subplots()
    axes.barh([f"{name} = {value}" for name, value in changes], table.mean(axis=(0, 2)))
    axes.set(xlabel="area gained over the default")
    common.write_table("constants", rows)
    common.write_figure("constants", figure)


if __name__ == "__main__":
    common.launch(experiment)
