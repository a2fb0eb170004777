"""Are `voi`'s constants better for being learned by gradient through whole runs?

Each set in turn is left out. The constants are trained on small pools drawn from the other sets'
pools, and then scored on the left-out set by the region protocol, beside the constants that were
set one at a time.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from absl import flags
from jaxtyping import Int
from matplotlib.figure import Figure

from experiments.helpers import common, traced
from experiments.helpers.tables import table_split
from miml_jax.numerics.arrays import Array, Scalar
from miml_jax.strategies import VoiConstants, unceasing_voi

SETS = flags.DEFINE_list("sets", ["msrc", "stanford", "hja"], "Image sets, or `hja`.")
UPDATES = flags.DEFINE_integer("updates", 72, "Steps of Adam.", lower_bound=1)

SET_BY_SEARCH = VoiConstants(0.75, 0.5, 0.5, 1.0, 2.4, 1.5)
_POOL, _SPLITS = 96, 4
_TEMPERATURE = 0.15  # it is learned too, or the constants would take on its job of sharpening


def _split(data: str) -> common.Split:
    return table_split(data) if data == "hja" else common.image_set(data)


def _objective(logs: Any, seeds: Int[Array, "run"], task: traced.Task) -> Scalar:
    constants, temperature = jax.tree.map(jnp.exp, logs)
    return traced.area_objective(task, seeds, constants, temperature=temperature)


def learned(sets: list[str]) -> VoiConstants:
    def train() -> VoiConstants:
        pools = [_split(data).pool for data in sets]
        splits = [traced.halves(pool, seed, _POOL) for seed in range(_SPLITS) for pool in pools]
        tasks = [traced.task_of(*split, **traced.TRAINING_START) for split in splits]
        logs = jax.tree.map(jnp.log, (SET_BY_SEARCH, _TEMPERATURE))
        updates = 2 if common.TINY.value else UPDATES.value
        return jax.tree.map(jnp.exp, traced.ascend(_objective, logs, tasks, updates, 0.05)[0])

    key = {"sets": ["scenes"] if common.TINY.value else sets, "updates": UPDATES.value}
    return VoiConstants(*common.cell("learned_constants", key, train))


def areas(data: str, constants: VoiConstants) -> np.ndarray:
    def score() -> Any:
        budget = 30.0 if common.TINY.value else 1200.0
        task, seeds = traced.task_of(*_split(data)), np.array(common.seeds())
        strategy = jax.tree_util.Partial(unceasing_voi, constants=constants)
        return traced.areas(traced.runs(task, seeds, strategy, budget, int(budget / 3)), budget)

    key = {"data": data, "constants": constants, "seeds": len(common.seeds())}
    return np.array(common.cell("learned_constants", key, score))


def experiment() -> None:
    sets, rows, leads = SETS.value[: 2 if common.TINY.value else None], [], []
    for data in sets:
        constants = learned([other for other in sets if other != data])
        searched, trained = map(partial(areas, data), (SET_BY_SEARCH, constants))
        leads.append(trained - searched)
        scores = {"set by search": searched, "learned": trained, "lead": leads[-1]}
        row = {name: common.mean_and_error(values) for name, values in scores.items()}
        rows.append({"left out": data} | row)
    lead = common.mean_and_error(np.mean(leads, axis=0))
    rows.append({"left out": "the mean", "lead": lead})
    figure = Figure((5, 3), layout="constrained")
    axes = figure.subplots()
    axes.bar(sets, np.mean(leads, axis=1), yerr=common.standard_error(np.transpose(leads)))
    axes.set(ylabel="area gained by learning on the other sets")
    common.write_table("learned_constants", rows)
    common.write_figure("learned_constants", figure)


if __name__ == "__main__":
    common.launch(experiment)
