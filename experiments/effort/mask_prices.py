"""What is it worth to know a mask's price, and how much of that do predicted prices get?

Under the pixel protocol every run pays a mask by its true outlines. Only the prices that `voi`
chooses by differ: 50 s, the page's prediction, or the truth. A third of each pool is held out and
scored.
"""

import itertools
from functools import partial
from typing import Any

import numpy as np
from absl import flags

from experiments.helpers import common
from experiments.helpers import pixel_protocol as protocol
from miml_jax.active import voi
from miml_jax.bags import UNLABELLED
from miml_jax.labelling.prices import Prices
from miml_jax.labelling.run import Labelling, labelling_of
from miml_jax.labelling.simulated import Protocol, SimulatedPerson
from miml_jax.questions import PIXEL_KINDS, segmentation

KINDS = {"masks": ("segmentation",), "all": PIXEL_KINDS}
ASKED = flags.DEFINE_list("kinds", ["masks"], "Which questions may be asked: masks, all.")
BUDGET = flags.DEFINE_float("budget", 1200, "The protocol's times up to this make the area.")
ARMS = ("flat", "predicted", "true")


class _Fixed(Prices):
    def __init__(self, masks: np.ndarray) -> None:
        super().__init__()
        self._masks = masks.astype(np.float32)

    def seconds(self, labelling: Labelling, *rest: Any, wary: bool = False) -> Any:  # type: ignore[override]
        return super().seconds(labelling, *rest) | {"segmentation": self._masks}


def _run(data: str, kinds: str, arm: str, seed: int, times: list[float]) -> dict[str, Any]:
    source, _, pool, truth, test = protocol.problem(data, tuning=True)
    assert truth.sampled.outlines is not None
    true = np.asarray(truth.sampled.outlines.mask_seconds)
    current = labelling_of(pool, source.classes)
    # `voi` draws nothing at random, and a mask is answered one way, so a seed hides some images.
    hidden = np.random.default_rng(seed).random((len(true), 1)) < 0.3 * (kinds == "masks")
    shown = truth.sampled._replace(regions=np.where(hidden, UNLABELLED, truth.sampled.regions))
    flags = Protocol(times[-1], seed, KINDS[kinds])
    person = SimulatedPerson(current, source, truth._replace(sampled=shown), flags)
    if arm != "predicted":
        person.prices = _Fixed(
            true if arm == "true" else np.full(len(true), segmentation.RULES.seconds)
        )
    state, curve, masks = current.state, list[float](), 0
    for step in person.steps(voi.unceasing):
        while step.spent > times[len(curve)] + 1e-6:
            curve.append(protocol.scores(test, state)["mean_iou"])
        state, masks = step.state, masks + (step.question.kind == "segmentation")
    curve += [protocol.scores(test, state)["mean_iou"]] * (len(times) - len(curve))
    return {"area": np.nan_to_num(curve).mean(), "masks": masks}


def experiment() -> None:
    times, rows = [time for time in protocol.times() if time <= BUDGET.value], []
    for data, kinds in itertools.product(protocol.set_names(), ASKED.value):
        areas = {}
        for arm in ARMS:
            run = partial(_run, data, kinds, arm, times=times)
            runs = common.cells("mask_prices", {"of": (data, kinds, arm, times)}, run)
            areas[arm] = np.array([one["area"] for one in runs])
        row = {
            "set": data,
            "kinds": kinds,
            "area by flat prices": common.mean_and_error(areas["flat"]),
        }
        gains = {f"{arm} ones gain": areas[arm] - areas["flat"] for arm in ARMS[1:]}
        rows.append(row | {name: common.mean_and_error(own) for name, own in gains.items()})
    common.write_table("mask_prices", rows)


if __name__ == "__main__":
    common.launch(experiment)
