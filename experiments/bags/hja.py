"""The HJA bird song: instance accuracy from bag labels alone, and `voi` against `random`.

A fixed quarter of the recordings is the test set. All settings are the defaults, which come from
the pool. Only the syllables that have a label are scored, but all of them are learned from.
"""

from functools import cache, partial
from typing import Any

import numpy as np
from absl import flags

from experiments.helpers import common, plots, protocol
from experiments.helpers.protocol import Trial
from experiments.helpers.tables import table_split
from miml_jax.active import learn
from miml_jax.active.state import State
from miml_jax.bags import ABSENT, UNLABELLED, unannotated
from miml_jax.learners import LEARNERS
from miml_jax.reports.evaluation import scores_of

SET = flags.DEFINE_string("set", "hja", "`hja`, or a table of bags with instance labels.")

FITS = (*((name, "tags") for name in ("nsk", "paper-msk", "msk", "ridge")), ("ridge", "regions"))
STRATEGIES = {
    "voi": Trial(""),
    "voi, every bag valued": Trial("", every_bag=True),
    "random": Trial("", "random"),
    "random tags": Trial("", "random", ("tag",)),
    "random instances": Trial("", "random", ("region",)),
}


@cache
def _empty() -> State:
    pool = table_split(SET.value).pool
    return learn.start(pool.bags, unannotated(pool.bags, len(pool.classes)))


def _passive(learner: str, supervision: str) -> dict[str, float]:
    (pool, test), (fit, settings, _) = table_split(SET.value), LEARNERS[learner]
    known = pool.truth
    if supervision == "tags":
        known = known._replace(regions=np.full_like(known.regions, UNLABELLED))
    model = fit(pool.bags, known, settings)
    scores, labelled = scores_of(model, test).overall, test.truth.regions >= 0
    posteriors = np.asarray(model.posteriors(test.bags.features))
    among_tags = np.where(test.truth.tags[:, None] == ABSENT, -1.0, posteriors).argmax(axis=-1)
    return {
        "instance accuracy": scores["region_accuracy"],
        "mean over classes": scores["region_class_accuracy"],
        "given the bag's labels": float((among_tags == test.truth.regions)[labelled].mean()),
    }


def _active(name: str, seed: int) -> dict[str, Any]:
    return protocol.run_on(table_split(SET.value), _empty(), STRATEGIES[name], seed)


def experiment() -> None:
    fits = FITS[-2:] if common.TINY.value else FITS
    rows = [
        {
            "learner": f"`{fit[0]}`",
            "learned from": {"tags": "bag labels"}.get(fit[1], "instance labels"),
            **common.cell("bags_hja", {"of": (SET.value, *fit)}, partial(_passive, *fit)),
        }
        for fit in fits
    ]
    common.write_table("bags_hja_instances", rows)

    runs = {
        name: common.cells("bags_hja_active", {"of": (SET.value, name)}, partial(_active, name))
        for name in STRATEGIES
    }
    areas = {name: common.mean_and_error(protocol.areas(own)) for name, own in runs.items()}
    common.write_columns("bags_hja_active", {"area": areas}, "strategy")
    curves = [protocol.curve_of(own, SET.value, name) for name, own in runs.items()]
    common.write_figure("bags_hja", plots.figure_of(curves))


if __name__ == "__main__":
    common.launch(experiment)
