"""Why is a softened single choice a poor thing to train a cost model on: its gradient, or itself?

On half of MSRC's pool, a network maximises the value for each true second of a softmax over
segmentations, in the states that runs pass through. The gradient is held against finite
differences. Then each set of prices is scored in those same states, both by that softened choice
and by the hard one that a run makes, as a share of the hard choice by the true prices.
"""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Float
from matplotlib.figure import Figure

import miml_jax as miml
from experiments.helpers import common, costs, traced
from miml_jax.io.dataset import Dataset
from miml_jax.numerics.arrays import Array, Scalar, matmul

Gains = Float[Array, "state bag"]
Seconds = Float[Array, "bag"]
_SOFT, _HARD = 0.3, 1e-4  # temperatures, in log value for each second
_RUNS, _STEPS = 6, 12  # that supply the states


def _gains(pool: Dataset, seed: int) -> Gains:
    """Each segmentation's value along runs at flat prices; 0 once it is asked."""

    def open_gains(state: miml.State) -> Seconds:
        unasked = miml.open_questions(state.bags, state.annotations).segmentation
        return miml.gains(state).segmentation * unasked

    task = traced.task_of(pool, pool)._replace(score=open_gains)
    seeds, steps = _RUNS * seed + np.arange(_RUNS), 2 if common.TINY.value else _STEPS
    strategy = miml.strategies.unceasing_voi
    info = traced.runs(task, seeds, strategy, np.inf, steps, kinds=["segmentation"])
    return info.score_before.reshape(-1, len(pool.names))


def log_rate(prices: Seconds, seconds: Seconds, gains: Gains, temperature: float) -> Scalar:
    """The log of value over true `seconds` of a choice by these `prices`, averaged over states."""
    choice = jax.nn.softmax(jnp.log(jnp.maximum(gains, 1e-30) / prices) / temperature)
    return jnp.mean(jnp.log(jnp.sum(choice * gains, axis=1) / matmul(choice, seconds)))


def softened_loss(
    layers: costs.Layers, inputs: Float[Array, "bag feature"], seconds: Seconds, gains: Gains
) -> Scalar:
    return -log_rate(costs.network_seconds(layers, inputs), seconds, gains, _SOFT)


def _gradient_error(layers: costs.Layers, *data: Array) -> float:
    """Relative to central differences, along the gradient."""
    flat, unravel = ravel_pytree(layers)
    slope = ravel_pytree(jax.grad(softened_loss)(layers, *data))[0]
    step = 0.003 * slope / jnp.linalg.norm(slope)
    above, below = (softened_loss(unravel(flat + x), *data) for x in (step, -step))
    return float(abs(2 * slope @ step / (above - below) - 1))


def _compare(seed: int) -> dict[str, dict[str, float]]:
    pool = common.image_set("msrc").pool
    half, timed = traced.halves(pool, seed)[0], costs.timed_images("msrc", pool.names)
    rows = [pool.names.index(name) for name in half.names]
    inputs, seconds = costs.network_inputs(timed)[rows], timed.seconds[rows].astype(np.float32)
    gains = _gains(half, seed)
    start = costs.new_network(jax.random.key(seed), inputs.shape[1], float(np.median(seconds)))
    regressed = costs.train(costs.regression_loss, start, inputs, seconds, seconds > 0)
    softened = costs.train(softened_loss, start, inputs, seconds, gains)
    prices = {
        "true": seconds,
        "by regression": costs.network_seconds(regressed, inputs),
        "by the softened choice": costs.network_seconds(softened, inputs),
    }
    best = log_rate(seconds, seconds, gains, _HARD)
    results = {
        name: {
            "softened choice": np.exp(log_rate(own, seconds, gains, _SOFT) - best),
            "hard choice": np.exp(log_rate(own, seconds, gains, _HARD) - best),
            "slope on the true log seconds": np.polyfit(np.log(seconds), np.log(own), 1)[0],
        }
        for name, own in prices.items()
    }
    results["by regression"]["gradient's error"] = _gradient_error(
        regressed, inputs, seconds, gains
    )
    return results


def experiment() -> None:
    cells = [
        common.cell("cost_objective", {"seed": s}, partial(_compare, s)) for s in common.seeds()
    ]
    figure, rows = Figure((5, 4), layout="constrained"), []
    axes = figure.subplots()
    for name, first in cells[0].items():
        columns = {key: [cell[name][key] for cell in cells] for key in first}
        rows.append({"prices": name} | {k: common.mean_and_error(x) for k, x in columns.items()})
        axes.scatter(columns["softened choice"], columns["hard choice"], label=name)
    axes.set(xlabel="value a second, softened", ylabel="value a second, hard")
    axes.legend(frameon=False)
    common.write_table("cost_objective", rows)
    common.write_figure("cost_objective", figure)


if __name__ == "__main__":
    common.launch(experiment)
