"""How many seconds do predicted costs save `voi`? `printed_costs` is VG's own setup.

Every run on MSRC is charged the simulated seconds: an image's time for a segmentation, that time
over the number of regions for a region, and 3 s for a tag. Only the prices that `voi` chooses by
differ. Each image's predicted price comes from a model that was fitted without it.
"""

from functools import cache, partial

import jax
import numpy as np

from experiments.helpers import common, plots, protocol
from experiments.helpers.costs import timed_images
from miml_jax.cost import kernel_model
from miml_jax.cost.models import Flat, Parts
from miml_jax.cost.online import repricer
from miml_jax.questions import KINDS, PerQuestion

# The kinds that may be asked, and the budget.
SETTINGS = {"segmentations": (KINDS[2:], 1800.0), "all kinds": (KINDS, 600.0)}
FLAT, PROTOCOL, LEARNED = "flat, at the true means", "3, 10 and 50 s", "learned from 3, 10 and 50 s"
_LEVELS = (0.25, 0.5, 0.75, 0.9)  # of the way from the start to the end of the flat curve


@cache
def _prices() -> dict[str, PerQuestion]:
    pool = common.image_set("msrc").pool
    timed = timed_images("msrc", pool.names)

    def predict() -> np.ndarray:
        between, folds = kernel_model.distances(*timed[:2]), 2 if common.TINY.value else 10
        return kernel_model.cross_validate(between, timed.seconds, folds, jax.random.key(0))[0]

    true = Parts()(pool.bags, np.asarray(timed.seconds, np.float32))
    predicted = Parts()(pool.bags, np.array(common.cell("cost_held_out", {}, predict), "f4"))
    means = Flat(true.tag.mean(), true.region[pool.bags.mask].mean(), true.segmentation.mean())
    prices = {FLAT: means(pool.bags), "predicted": predicted, "true": true}
    return jax.device_get(prices | dict.fromkeys((PROTOCOL, LEARNED), Flat()(pool.bags)))


def _run(setting: str, arm: str, seed: int) -> dict:
    kinds, budget = SETTINGS[setting]
    prices = _prices()
    return protocol.run_on(
        *protocol.embedded("msrc", "dinov2", "auto"),
        protocol.Trial("msrc", kinds=kinds, budget=budget),
        seed,
        seconds=prices[arm],
        charged=prices["true"],
        reprice=repricer(prices[arm]) if arm == LEARNED else None,
    )


def experiment() -> None:
    savings, areas, curves = [], [], []
    for setting in SETTINGS:
        # With one kind of question, all flat prices choose alike.
        arms = [FLAT, "predicted", "true"] + [PROTOCOL, LEARNED] * (setting == "all kinds")
        runs = {
            arm: common.cells("cost_savings", {"of": (setting, arm)}, partial(_run, setting, arm))
            for arm in arms
        }
        curves += [protocol.curve_of(own, setting, arm) for arm, own in runs.items()]
        for arm, own in runs.items():
            area = protocol.areas(own)
            row = {"questions": setting, "prices": arm, "area": common.mean_and_error(area)}
            lead = common.mean_and_error(area - protocol.areas(runs[FLAT]))
            areas.append(row | {"over flat prices": lead * (arm != FLAT)})
        curve = np.mean([run["class_accuracy"] for run in runs[FLAT]], axis=0)
        for arm in "predicted", "true":
            row = {"questions": setting, "prices": arm}
            for share in _LEVELS:
                level = curve[0] + share * (curve[-1] - curve[0])
                saved = partial(protocol.percent_saved, level=level)
                row[f"{share:.0%}"] = protocol.resampled(saved, runs[arm], runs[FLAT])
            savings.append(row)
    common.write_table("cost_savings", savings)
    common.write_table("cost_savings_areas", areas)
    common.write_figure("cost_savings", plots.figure_of(curves))


if __name__ == "__main__":
    common.launch(experiment)
