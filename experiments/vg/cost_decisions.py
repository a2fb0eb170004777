"""Is a cost model better for being trained on the decisions that it leads to?

MSRC's pool is cut in halves. On the first, one network learns the simulated seconds by regression.
Another maximises the value of information per true second of a softened choice of segmentation, in
the states that active learning passes through; a third does so starting from the first. All are
then judged on the second half, by their choices in such states and by runs that choose with them.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from matplotlib.figure import Figure

from experiments.helpers import common, costs, protocol
from miml_jax.active import loop, voi
from miml_jax.active.annotator import simulated_annotator, starting_tags
from miml_jax.active.simulation import simulate
from miml_jax.arrays import Array, matmul
from miml_jax.bags import unannotated
from miml_jax.cost.models import Flat, Parts, relative_error
from miml_jax.io.dataset import Dataset
from miml_jax.questions import open_questions

KINDS = ("segmentation",)
_TEMPERATURE = 0.3  # of the softened choice, in log value per second
_RUNS, _STEPS = 6, 12  # that supply the states


def _gains(pool: Dataset, empty: loop.State, seed: int) -> np.ndarray:
    """`[state, bag]`: each segmentation's value along runs at flat prices; 0 once it is asked."""
    rows = []
    for run in range(seed * _RUNS, seed * _RUNS + (1 if common.TINY.value else _RUNS)):
        start = loop.revise(empty, starting_tags(pool.truth, run))
        annotator = simulated_annotator(pool.truth, run)
        budget = (2 if common.TINY.value else _STEPS) * Flat().segmentation
        steps = simulate(start, annotator, voi.voi, budget, run, kinds=KINDS)
        for state in (start, *(step.state for step in steps)):
            unasked = open_questions(pool.bags, state.annotations).segmentation
            rows.append(np.asarray(voi.gains(state).segmentation) * unasked)
    return np.array(rows)


def _rate(choice: Array, gains: Array, seconds: Array) -> Array:
    """The log of value over true seconds, averaged over states, of choices `[state, bag]`."""
    return jnp.mean(jnp.log(jnp.sum(choice * gains, axis=1) / matmul(choice, seconds)))


def decision_loss(layers: costs.Layers, inputs: Array, seconds: Array, gains: Array) -> Array:
    scores = jnp.log(jnp.maximum(gains, 1e-30) / costs.network_seconds(layers, inputs))
    return -_rate(jax.nn.softmax(scores / _TEMPERATURE), gains, seconds)


def _trained(inputs: Array, seconds: Array, gains: Array, seed: int) -> dict[str, costs.Layers]:
    def levelled(layers: costs.Layers) -> costs.Layers:
        """A choice among segmentations does not depend on the prices' scale, so set it here."""
        shift = jnp.median(jnp.log(seconds / costs.network_seconds(layers, inputs)))
        return [layers[0], (layers[1][0], layers[1][1] + shift)]

    start = costs.new_network(jax.random.key(seed), inputs.shape[1], np.median(seconds))
    fitted = costs.train(costs.regression_loss, start, inputs, seconds, seconds > 0)
    return {
        "regression": fitted,
        "decisions": levelled(costs.train(decision_loss, start, inputs, seconds, gains)),
        "regression, then decisions": levelled(
            costs.train(decision_loss, fitted, inputs, seconds, gains)
        ),
    }


def _compare(seed: int) -> dict:
    pool, test = common.image_set("msrc")
    timed = costs.timed_images("msrc", pool.names)
    order = np.random.default_rng(seed).permutation(len(pool.names))
    halves = []
    for rows in order[: len(order) // 2 * 2].reshape(2, -1):
        half = pool.subset(rows)
        empty = loop.start(half.bags, unannotated(half.bags, len(half.classes)))
        inputs, seconds = costs.network_inputs(timed)[rows], np.float32(timed.seconds[rows])
        halves.append((half, empty, inputs, seconds, _gains(half, empty, seed)))
    networks = _trained(*halves[0][2:], seed)

    results = {}
    half, empty, inputs, seconds, _ = halves[1]
    true = jax.device_get(Parts()(half.bags, seconds))
    flat = np.median(halves[0][3])
    for name in ("flat", *networks, "true"):

        def prices(bags: Array, inputs: Array, seconds: Array, name: str = name) -> Array:
            if name in networks:
                return costs.network_costs(networks[name], bags, inputs)
            return Parts()(bags, seconds if name == "true" else np.full_like(seconds, flat))

        shares = []
        for part, _, own, actual, gains in halves:
            chosen = (gains / p for p in (prices(part.bags, own, actual).segmentation, actual))
            mine, best = (_rate(np.eye(len(own))[x.argmax(axis=1)], gains, actual) for x in chosen)
            shares.append(float(np.exp(mine - best)))
        expected = jax.device_get(prices(half.bags, inputs, seconds))
        trial, split = protocol.Trial("msrc", kinds=KINDS), common.Split(half, test)
        results[name] = {
            "relative error": relative_error(expected.segmentation, seconds),
            "value a second, training half": shares[0],
            "value a second, new half": shares[1],
            "run": protocol.run_on(split, empty, trial, seed, seconds=expected, charged=true),
        }
    return results


def main() -> None:
    cells = [
        common.cell("cost_decisions", {"seed": s}, partial(_compare, s)) for s in common.seeds()
    ]
    figure, rows = Figure(figsize=(6.5, 4.2)), []
    axes = figure.subplots()
    runs = {name: [cell[name].pop("run") for cell in cells] for name in cells[0]}
    for name, own in runs.items():
        columns = {key: [cell[name][key] for cell in cells] for key in cells[0][name]}
        area = protocol.areas(own)
        lead = area - protocol.areas(runs["regression"])
        columns |= {"area": area.tolist(), "over regression": lead.tolist()}
        rows.append(
            {"prices": name} | {key: common.mean_and_error(x) for key, x in columns.items()}
        )
        protocol.draw_curve(axes, own, label=name)
    axes.set_title("MSRC, segmentations of the new half")
    axes.legend(title="chosen by prices", frameon=False)
    common.write_table("cost_decisions", rows)
    common.write_figure("cost_decisions", figure)


if __name__ == "__main__":
    common.launch(main)
