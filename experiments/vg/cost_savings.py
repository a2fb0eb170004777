"""How many seconds do predicted costs save `voi`? `printed_costs` is VG's own setup.

Every run on MSRC is charged the simulated seconds: an image's time for a segmentation, that time
over the number of regions for a region, and 3 s for a tag. Only the prices that `voi` chooses by
differ. Each image's predicted price comes from a model that was fitted without it.
"""

from functools import cache, partial

import jax
import numpy as np
from matplotlib.figure import Figure

from experiments.helpers import common, protocol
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


def _saving(flat: list[dict], other: list[dict], level: float) -> str:
    """The share of seconds saved, with a standard error from resampling the seeds in pairs.

    A curve that never reaches the level counts as reaching it at the end of the budget.
    """

    def saved(seeds: np.ndarray) -> float:
        reach = (
            protocol.seconds_to_reach([runs[s] for s in seeds], level) for runs in (flat, other)
        )
        base, new = np.clip(list(reach), 1.0, flat[0]["seconds"][-1])
        return 100 * (1 - new / base)

    draws = np.random.default_rng(0).integers(len(flat), size=(500, len(flat)))
    return f"{saved(np.arange(len(flat))):.0f} ± {np.std([saved(seeds) for seeds in draws]):.0f}%"


def experiment() -> None:
    figure, savings, areas = Figure(figsize=(11, 4)), [], []
    for setting, axes in zip(SETTINGS, figure.subplots(1, 2), strict=True):
        # With one kind of question, all flat prices choose alike.
        arms = [FLAT, "predicted", "true"] + [PROTOCOL, LEARNED] * (setting == "all kinds")
        runs: dict[str, list[dict]] = {arm: [] for arm in arms}
        for arm in arms:
            for seed in common.seeds():
                key = {"setting": setting, "arm": arm, "seed": seed}
                runs[arm].append(
                    common.cell("cost_savings", key, partial(_run, setting, arm, seed))
                )
            protocol.draw_curve(axes, runs[arm], label=arm)
            area = protocol.areas(runs[arm])
            row = {"questions": setting, "prices": arm, "area": common.mean_and_error(area)}
            row["up to, s"] = f"{min(SETTINGS[setting][1], 1200):.0f}"
            row["over flat"] = common.mean_and_error(area - protocol.areas(runs[FLAT]))
            areas.append(row)
        curve = np.mean([run["class_accuracy"] for run in runs[FLAT]], axis=0)
        for level in curve[0] + np.array(_LEVELS) * (curve[-1] - curve[0]):
            row = {"questions": setting, "class accuracy": f"{level:.3f}"}
            for arm, column in ((FLAT, "flat s"), ("predicted", "predicted s")):
                row[column] = f"{protocol.seconds_to_reach(runs[arm], level):.0f}"
            row["saved"] = _saving(runs[FLAT], runs["predicted"], level)
            savings.append(row | {"saved by true prices": _saving(runs[FLAT], runs["true"], level)})
        axes.set_title(f"MSRC, {setting}")
        axes.legend(title="chosen by prices", frameon=False)
    common.write_table("cost_savings", savings)
    common.write_table("cost_savings_areas", areas)
    common.write_figure("cost_savings", figure)


if __name__ == "__main__":
    common.launch(experiment)
