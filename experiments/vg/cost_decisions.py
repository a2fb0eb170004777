"""Is a cost model better for being trained on the runs that it leads to?

MSRC's pool is cut in halves. On the first, a cost model learns the simulated seconds by regression,
and from there by gradient through whole runs of all three kinds. Both are judged by runs on the
second half. One model is a small network. The other has one price for each kind, so it is too small
to fit the times.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from absl import flags
from jaxtyping import Float, Int
from matplotlib.figure import Figure

from experiments.helpers import common, costs, traced
from miml_jax.cost.models import Parts
from miml_jax.io.dataset import Dataset
from miml_jax.numerics.arrays import Array, Scalar
from miml_jax.questions import PerQuestion
from miml_jax.strategies import VoiConstants, unceasing_voi

UPDATES = flags.DEFINE_integer("updates", 30, "Steps of Adam through runs.", lower_bound=1)

_TEMPERATURE = 0.15  # at first; it is learned too
_JUDGED_BUDGET, _JUDGED_RUNS = 600.0, 8


class Half(NamedTuple):
    task: traced.Task
    inputs: Float[Array, "bag feature"]
    seconds: Float[Array, "bag"]  # of a segmentation

    def true_prices(self) -> PerQuestion:
        return Parts()(self.task.empty.bags.regions, self.seconds)


class Prices(NamedTuple):
    layers: costs.Layers
    log_factors: Float[Array, "kind"]  # all zero after regression

    def of(self, half: Half) -> PerQuestion:
        parts = costs.network_costs(self.layers, half.task.empty.bags.regions, half.inputs)
        return PerQuestion(*map(jnp.multiply, parts, jnp.exp(self.log_factors)))


def _objective(change: Any, seeds: Int[Array, "run"], case: tuple[Half, Prices]) -> Scalar:
    half, start = case
    options = {"seconds": _changed(start, change).of(half), "charged": half.true_prices()}
    temperature = _TEMPERATURE * jnp.exp(change["temperature"])
    return traced.area_objective(
        half.task, seeds, VoiConstants(), temperature=temperature, **options
    )


def _changed(prices: Prices, change: Any) -> Prices:
    """A network's weights move a fiftieth as fast as the factors, as there are thousands."""
    layers = jax.tree.map(lambda old, move: old + move / 50, prices.layers, change["layers"])
    return Prices(layers, prices.log_factors + change["factors"])


def _through_runs(start: Prices, half: Half) -> Prices:
    change = {"layers": start.layers, "factors": start.log_factors, "temperature": 0.0}
    none, updates = jax.tree.map(jnp.zeros_like, change), 2 if common.TINY.value else UPDATES.value
    return _changed(start, traced.ascend(_objective, none, [(half, start)], updates, 0.1))


def _compare(seed: int) -> dict[str, float]:
    pool, test = common.image_set("msrc")
    timed = costs.timed_images("msrc", pool.names)
    inputs = costs.network_inputs(timed)

    def half(part: Dataset, held_out: Dataset, **options: Any) -> Half:
        rows = [pool.names.index(name) for name in part.names]
        seconds = timed.seconds[rows].astype(np.float32)
        return Half(traced.task_of(part, held_out, **options), inputs[rows], seconds)

    first, second = traced.halves(pool, seed)
    training, judged = half(first, second, **traced.TRAINING_START), half(second, test)

    def area(seconds: PerQuestion) -> float:
        budget, count = (30.0, 2) if common.TINY.value else (_JUDGED_BUDGET, _JUDGED_RUNS)
        seeds, prices = count * seed + np.arange(count), {"charged": judged.true_prices()}
        info = traced.runs(
            judged.task, seeds, unceasing_voi, budget, 600, seconds=seconds, **prices
        )
        return float(traced.areas(info, budget).mean())

    areas = {"true": area(judged.true_prices())}
    # With its inputs at zero, the same network has one price for each kind.
    for model, sight in {"network": 1.0, "one price a kind": 0.0}.items():
        seen, unseen = (part._replace(inputs=sight * part.inputs) for part in (training, judged))
        layers = costs.new_network(
            jax.random.key(seed), inputs.shape[1], float(np.median(seen.seconds))
        )
        layers = costs.train(costs.regression_loss, layers, *seen[1:], seen.seconds > 0)
        regressed = Prices(layers, jnp.zeros(3))
        areas[f"{model}, by regression"] = area(regressed.of(unseen))
        areas[f"{model}, through runs"] = area(_through_runs(regressed, seen).of(unseen))
    return areas


def experiment() -> None:
    def compared(seed: int) -> dict[str, float]:
        key = {"seed": seed, "updates": UPDATES.value}
        return common.cell("cost_decisions", key, lambda: _compare(seed))

    cells, rows = [compared(seed) for seed in common.seeds()], []
    areas = {name: np.array([cell[name] for cell in cells]) for name in cells[0]}
    for name, values in areas.items():
        rows.append({"prices": name, "area": common.mean_and_error(values)})
        if name.endswith("through runs"):
            lead = values - areas[name.replace("through runs", "by regression")]
            rows[-1]["over regression"] = common.mean_and_error(lead)
    figure, table = Figure((6, 2.5), layout="constrained"), np.array(list(areas.values()))
    axes = figure.subplots()
    axes.errorbar(table.mean(axis=1), list(areas), xerr=common.standard_error(table.T), fmt="o")
    axes.set(xlabel="area on the new half")
    common.write_table("cost_decisions", rows)
    common.write_figure("cost_decisions", figure)


if __name__ == "__main__":
    common.launch(experiment)
