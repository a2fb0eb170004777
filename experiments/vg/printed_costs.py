"""VG's Table 2 as printed (section 4.3.2): what do predicted costs save, one class at a time?

A binary classifier starts from the image labels of four fifths of MSRC v1, and asks for
segmentations of positive images. Every run is charged the simulated seconds. Predicted ones come
from VG's four features, by a model that was fitted without the image.

The simulated seconds follow an image's outlines, so a quick image also teaches less. Shuffled among
the images, they keep their spread and lose that tie.
"""

from functools import cache, partial
from typing import Any

import jax
import numpy as np
from absl import flags

from experiments.helpers import common, protocol, vg_loop
from experiments.helpers import vg_setup as vg
from experiments.helpers.costs import timed_images
from miml_jax.bags import NO_ANSWER
from miml_jax.cost import kernel_model
from miml_jax.cost.models import Parts
from miml_jax.learners import metrics

CLASSES = flags.DEFINE_list("classes", "tree,cow,aeroplane,sky", "The paper shows these four.")
BUDGET = flags.DEFINE_float("budget", 500, "Seconds of a run.")
# The prices that a run chooses by, whether it divides the drop in risk by them, and those it pays.
ARMS = {
    "flat": ("flat", False, "true"),
    "predicted": ("predicted", False, "true"),
    "true": ("true", False, "true"),
    "predicted, drop for each second": ("predicted", True, "true"),
    "true, drop for each second": ("true", True, "true"),
    "shuffled: flat": ("flat", False, "shuffled"),
    "shuffled: true": ("shuffled", False, "shuffled"),
    "shuffled: true, drop for each second": ("shuffled", True, "shuffled"),
}
_LEVELS = (0.2, 0.4, 0.6, 0.8, 1.0)  # of the flat curve's rise


@cache
def _seconds() -> dict[str, np.ndarray]:
    names = vg.msrc(v1=True).names
    timed = timed_images("msrc", names, "paper")

    def predict() -> np.ndarray:
        between, folds = kernel_model.distances(*timed[:2]), 2 if common.TINY.value else 5
        return kernel_model.cross_validate(between, timed.seconds, folds, jax.random.key(0))[0]

    predicted, flat = common.cell("vg_printed_costs", {}, predict), timed.seconds.mean()
    found = {"flat": np.full(len(names), flat), "predicted": predicted, "true": timed.seconds}
    return {name: np.asarray(seconds, np.float32) for name, seconds in found.items()}


def _runs(label: int, seed: int) -> dict[str, Any]:
    problem, remembered, found = vg.msrc(v1=True), dict[tuple, Any](), {}
    held_out, rows = vg.fifth(len(problem.names), seed)
    test, pool = vg.split(vg.one_against_the_rest(problem.images, label), held_out, rows)
    truth, times = test.outline_truth.regions, np.arange(0, BUDGET.value + 1, 10)
    prices = {name: Parts()(pool.segments, x[rows]) for name, x in _seconds().items()}
    shuffled = np.random.default_rng(seed).permutation(_seconds()["true"][rows])
    prices["shuffled"] = Parts()(pool.segments, shuffled)

    def area_under_roc(moment: vg_loop.Moment) -> float:
        model = vg_loop.fitted(problem, *moment[2:]).model
        scores = np.asarray(model.posteriors(test.outlines.features))[..., 0]
        return metrics.auroc(scores[truth != NO_ANSWER], truth[truth != NO_ANSWER] == 0)

    for arm, (expected, per_second, paid) in ARMS.items():
        rule = vg_loop.Rule(kinds=("segmentation",), per_second=per_second)
        given = rule, (prices[expected], prices[paid]), times[-1], seed, remembered
        moments = list(vg_loop.moments(problem, pool, vg.fully_tagged(pool), *given))
        by_time = {moment.spent: area_under_roc(moment) for moment in moments}
        scores = [by_time[moment.spent] for moment in vg_loop.at_times(times, moments)]
        found[arm] = {"seconds": times, "auroc": scores, "answers": len(moments) - 1}
    return found


def _saved(share: float, flat: list[dict], other: list[dict]) -> float:
    curve = np.mean([run["auroc"] for run in flat], axis=0)
    return protocol.percent_saved(other, flat, curve[0] + share * (curve.max() - curve[0]), "auroc")


def experiment() -> None:
    names = vg.msrc(v1=True).classes
    labels = [0] if common.TINY.value else [names.index(name) for name in CLASSES.value]
    found = [
        common.cell(
            "vg_printed_costs",
            {"class": label, "seed": seed, "budget": BUDGET.value},
            partial(_runs, label, seed),
        )
        for seed in common.seeds()
        for label in labels
    ]
    runs, rows = {arm: [one[arm] for one in found] for arm in ARMS}, []
    for arm, own in runs.items():
        expected, per_second, paid = ARMS[arm]
        base = runs["flat" if paid == "true" else "shuffled: flat"]
        row = {"seconds paid": "by outlines" if paid == "true" else "the same, shuffled"}
        row["prices known"] = "predicted" if expected == "predicted" else "true"
        row["rule"] = "drop for each second" if per_second else "Eq. 6"
        row |= {f"{x:.0%}": protocol.resampled(partial(_saved, x), base, own) for x in _LEVELS}
        rows += [row] * (own is not base)
    common.write_table("vg_printed_costs", rows)


if __name__ == "__main__":
    common.launch(experiment)
