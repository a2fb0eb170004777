"""Is a cost model better for being trained on the runs that it leads to?

The hand draws masks, or answers points and windows. Its seconds differ with the outlines. A
log-linear model learns those on one set: by regression, and from there by two gradients of the area
under the learning curve. All are judged on another set, beside flat prices and the true ones.
"""

import dataclasses
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from absl import flags
from jaxtyping import Float, Int

import miml_jax as miml
from experiments.helpers import common, pixel_protocol, traced
from experiments.helpers.priced_runs import Asking, Prices, Task, drawn_run, relaxed_run, soft_iou
from miml_jax.numerics.arrays import Array, Scalar
from miml_jax.pixels import PixelBags
from miml_jax.questions.window import inside_of
from miml_jax.sources.truth import read_truth

TAUGHT = flags.DEFINE_string("taught_on", "stanford", "The set whose seconds are known.")
JUDGED = flags.DEFINE_string("judged_on", "camvid", "The set that no cost model sees.")
UPDATES = flags.DEFINE_integer("updates", 20, "Steps of Adam through runs.", lower_bound=1)

ASKINGS = {
    "masks": Asking(("segmentation",), budget=600.0, steps=10, shared=2, capacity=6144),
    "points and windows": Asking(("point", "window"), 240.0, steps=32, shared=4, capacity=1024),
}
_IMAGES, _POOL, _SPLITS = 40, 24, 4  # the images outside a pool score its runs
_JUDGED_RUNS, _BATCHES = 8, 8  # the latter give the variances
_TEMPERATURE, _RATE, _PENALTY = 0.15, 0.02, 0.01


class Field(NamedTuple):
    task: Task
    inputs: Float[Array, "bag place input"]  # they mean the same on any set


class Model(NamedTuple):
    weights: Float[Array, "input kind"]
    log_temperature: Scalar = np.log(_TEMPERATURE)  # or the prices would take on its job

    def prices(self, field: Field) -> Prices:
        return jnp.exp(jnp.moveaxis(field.inputs @ self.weights, -1, 0))


def _inputs(bags: PixelBags) -> Float[np.ndarray, "bag pixel input"]:
    """The strengths of a pixel's filters and of its window's, and how the tokens there differ."""
    tokens, filters = np.split(np.asarray(bags.features), [bags.groups.tokens], axis=-1)
    inside = np.asarray(inside_of(bags, *np.indices(bags.mask.shape)), np.float32)
    inside /= inside.sum(axis=-1, keepdims=True)
    lengths = np.sum(tokens**2, axis=-1, keepdims=True)
    variety = inside @ lengths - np.sum((inside @ tokens) ** 2, axis=-1, keepdims=True)
    strengths = np.abs(filters)
    return np.dstack([np.ones_like(variety), variety, strengths, inside @ strengths])


@cache
def _images(data: str) -> tuple[PixelBags, Any, np.ndarray]:
    source, pool = pixel_protocol.some_images(data, 8 if common.TINY.value else _IMAGES, 0)
    return pool.bags, read_truth(source, pool).sampled, _inputs(pool.bags)


def _field(asked: str, data: str, seed: int) -> Field:
    asking = ASKINGS[asked]
    if common.TINY.value:
        asking = dataclasses.replace(asking, budget=asking.budget / 10, steps=2)
    order = np.random.default_rng(seed).permutation(count := len(_images(data)[-1]))
    parts = np.split(order, [count * _POOL // _IMAGES])
    (bags, truth, inputs), held_out = (miml.take(_images(data), part) for part in parts)
    nothing = miml.unannotated(bags, truth.tags.shape[1])
    empty = miml.start(bags, nothing, rank=96, capacity=asking.capacity)
    scores = (
        miml.held_out_score(empty, *held_out[:2], x) for x in (miml.scores.mean_iou, soft_iou)
    )
    inputs = inputs.mean(axis=1, keepdims=True) if asked == "masks" else inputs
    return Field(Task(asking, empty, truth, *scores), inputs)


def regressed(fields: list[Field]) -> Model:
    inputs = np.concatenate([x.inputs.reshape(-1, x.inputs.shape[-1]) for x in fields])
    prices = np.concatenate([x.task.true_prices() for x in fields], axis=1)
    logs = np.log(prices.reshape(len(prices), -1)).T
    penalty = _PENALTY * np.diag(inputs.var(axis=0))
    weights = np.linalg.solve(inputs.T @ inputs / len(logs) + penalty, inputs.T @ logs / len(logs))
    return Model(weights.astype(np.float32))


def _count(usual: int) -> int:
    return 2 if common.TINY.value else usual


def by_score_function(model: Model, seeds: Int[Array, "run"], field: Field) -> Scalar:
    run = partial(
        drawn_run,
        field.task,
        prices=model.prices(field),
        steps=field.task.asking.steps,
        score=field.task.smooth_score,
        temperature=jnp.exp(model.log_temperature),
    )
    return traced.expected_area(jax.lax.map(run, seeds), field.task.asking.budget)


def pathwise(model: Model, seeds: Int[Array, "run"], field: Field) -> Scalar:
    given = model.prices(field), jnp.exp(model.log_temperature)
    run = jax.checkpoint(lambda seed: relaxed_run(field.task, seed, *given))
    return jax.lax.map(run, seeds).mean()


GRADIENTS = {"score function": by_score_function, "pathwise": pathwise}


@jax.jit
def _area(task: Task, prices: Prices, seeds: Int[Array, "run"]) -> Scalar:
    """Of runs that take the best question, as the product does."""
    run = partial(drawn_run, task, prices=prices, score=task.score, steps=4 * task.asking.steps)
    return traced.areas(jax.lax.map(run, seeds), task.asking.budget).mean()


def _areas(asked: str, seed: int) -> dict[str, float]:
    taught = [_field(asked, TAUGHT.value, _SPLITS * seed + split) for split in range(_SPLITS)]
    judged, start = _field(asked, JUDGED.value, seed), regressed(taught)
    usual = np.mean([field.task.true_prices() for field in taught], axis=(0, 2, 3))
    true = judged.task.true_prices()
    prices = {"flat": jnp.ones_like(true) * usual[:, None, None]}
    prices["by regression"] = start.prices(judged)
    for name, objective in GRADIENTS.items():
        trained = traced.ascend(objective, start, taught, _count(UPDATES.value), _RATE)
        prices[f"through runs, {name}"] = trained.prices(judged)
    seeds = _JUDGED_RUNS * seed + np.arange(_count(_JUDGED_RUNS))
    every = prices | {"true": true}
    return {name: float(_area(judged.task, own, seeds)) for name, own in every.items()}


def _slopes(asked: str, name: str) -> Float[np.ndarray, "batch weight"]:
    """At the model by regression, each from a batch of runs of its own."""
    start = jax.tree.map(jnp.float32, regressed([field := _field(asked, TAUGHT.value, 0)]))
    batches = map(traced.batch_of_seeds, range(_count(_BATCHES)))
    found = (traced.gradient(GRADIENTS[name], start, seeds, field) for seeds in batches)
    return np.array([np.ravel(slope.weights) for slope in found])


def _noise(asked: str, name: str) -> dict[str, Any]:
    """Summed over the weights. The mean's own noise is taken off its square."""
    key = {"asked": asked, "gradient": name, "set": TAUGHT.value}
    slopes = np.array(common.cell("learned_prices", key, partial(_slopes, asked, name)))
    variance = slopes.var(axis=0, ddof=1).sum()
    square = np.sum(slopes.mean(axis=0) ** 2) - variance / len(slopes)
    row = {"variance of one run's": variance * len(traced.batch_of_seeds(0))}
    return {"asked": asked, "gradient": name} | row | {"square of the mean": square}


def _leads(asked: str) -> dict[str, str]:
    key = {"asked": asked, "sets": [TAUGHT.value, JUDGED.value], "updates": UPDATES.value}
    cells = common.cells("learned_prices", key, partial(_areas, asked))
    areas = {name: np.array([cell[name] for cell in cells]) for name in cells[0]}
    flat = areas.pop("flat")
    gains = {f"gain: {name}": common.mean_and_error(own - flat) for name, own in areas.items()}
    return {"area by flat prices": common.mean_and_error(flat)} | gains


def experiment() -> None:
    common.write_columns("learned_prices", {name: _leads(name) for name in ASKINGS})
    common.write_table("price_gradients", [_noise(x, name) for x in ASKINGS for name in GRADIENTS])


if __name__ == "__main__":
    common.launch(experiment)
