"""What is it worth to know a mask's price, and how much of that do predicted prices get?

Under the pixel protocol every run pays a mask by its true outlines. Only the prices that `voi`
chooses by differ: 50 s, the page's prediction, or the truth. A third of each pool is held out and
scored.
"""

from functools import partial
from typing import Any

import numpy as np
from absl import flags
from matplotlib.figure import Figure

from experiments.helpers import common
from experiments.helpers import pixel_protocol as protocol
from miml_jax.active import voi
from miml_jax.bags import UNLABELLED
from miml_jax.labelling.prices import Prices
from miml_jax.labelling.run import Labelling, labelling_of
from miml_jax.labelling.simulated import Protocol, SimulatedPerson
from miml_jax.questions import PIXEL_KINDS, segmentation

KINDS = {"masks": ("segmentation",), "all": PIXEL_KINDS}
ASKED = flags.DEFINE_list("kinds", list(KINDS), "Which questions may be asked: masks, all.")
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
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for data in protocol.set_names():
        for kinds in ASKED.value:
            areas = {}
            for arm in ARMS:
                keys = [(data, kinds, arm, seed, times) for seed in common.seeds()]
                runs = [common.cell("mask_prices", {"of": k}, partial(_run, *k)) for k in keys]
                areas[arm] = np.array([run["area"] for run in runs])
            gains = {arm: areas[arm] - areas["flat"] for arm in ARMS[1:]}
            row = {"set": data, "kinds": kinds, "flat": common.mean_and_error(areas["flat"])}
            row |= {f"gain, {arm}": common.mean_and_error(gain) for arm, gain in gains.items()}
            is_clear = gains["true"].mean() > 2 * common.standard_error(gains["true"]) + 1e-3
            share = f"{gains['predicted'].mean() / gains['true'].mean():.0%}" if is_clear else ""
            rows.append(row | {"share of a clear gain": share})
            for arm, gain in gains.items():
                axes.barh(f"{data}, {kinds}: {arm}", gain.mean(), xerr=common.standard_error(gain))
    axes.set(xlabel="area gained over flat prices")
    common.write_table("mask_prices", rows)
    common.write_figure("mask_prices", figure)


if __name__ == "__main__":
    common.launch(experiment)
