"""How far below the median is the worst run at 300 s, also where masks are dearer than expected?"""

import numpy as np
from matplotlib.figure import Figure

from experiments.helpers import common
from experiments.helpers import pixel_protocol as protocol
from experiments.helpers.pixel_protocol import Trial

PEOPLE = {
    "the exact person": {},
    "with masks four times as dear": {"dearness": 4.0},
    "the hand": {"hand": True},
}


def experiment() -> None:
    rows, axes = [], (figure := Figure((7, 4), layout="constrained")).subplots()
    for data in protocol.set_names():
        for person, options in PEOPLE.items():
            trial, marks = Trial(data, **options), protocol.times()[1:2]  # type: ignore[arg-type]
            scores = [protocol.run(trial, seed, marks)["mean_iou"][0] for seed in common.seeds()]
            rows.append(
                {"set": data, "person": person, "median": np.median(scores), "worst": min(scores)}
            )
            axes.plot(scores, [f"{data}: {person}"] * len(scores), "o")
    axes.set(xlabel="mean IoU")
    common.write_table("worst_seed", rows)
    common.write_figure("worst_seed", figure)


if __name__ == "__main__":
    common.launch(experiment)
