"""Runs of the region protocol as one compiled function, and training by gradient through them."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Float, Int

import miml_jax as miml
from experiments.helpers import common
from miml_jax.active.state import State
from miml_jax.active.step import Info
from miml_jax.bags import Annotations
from miml_jax.io.dataset import Dataset
from miml_jax.numerics.arrays import Array, Scalar
from miml_jax.strategies import VoiConstants, unceasing_voi

# Training runs are short and small, as there are thousands of them.
TRAINING_START: dict[str, Any] = {"rank": 64, "capacity": (256, 96)}
_BUDGET, _STEPS, _BATCH, _SHORTLIST = 240.0, 48, 12, 16
_DISCOUNT = 0.8  # a choice is credited with about the next five answers


class Task(NamedTuple):
    empty: State  # the pool, with nothing known
    truth: Annotations
    score: Callable[[State], Scalar]  # class accuracy on other bags


def task_of(pool: Dataset, held_out: Dataset, **options: Any) -> Task:
    """`options` go to `miml.start`."""
    empty = miml.start(pool.bags, miml.unannotated(pool.bags, len(pool.classes)), **options)
    return Task(empty, pool.truth, miml.held_out_score(empty, held_out.bags, held_out.pixels))


def halves(pool: Dataset, seed: int, most: int | None = None) -> tuple[Dataset, Dataset]:
    """Two random parts of one size."""
    order = np.random.default_rng(seed).permutation(len(pool.names))
    size = min(len(order) // 2, most or len(order))
    return pool.subset(order[:size]), pool.subset(order[size : 2 * size])


def runs(
    task: Task, seeds: Int[Array, "run"], strategy: Any, budget: float, steps: int, **options: Any
) -> Info:
    """One run for each seed, from two free tags a class. `options` go to `miml.run`."""

    def one(seed: Int[Array, ""]) -> Info:
        state = miml.revise(task.empty, miml.starting_tags(task.truth, seed))
        annotator = miml.simulated_annotator(task.truth, seed)
        scan = {"steps": steps, "score": task.score, **options}
        return miml.run(state, jax.random.key(seed), annotator, strategy, budget, **scan)[1]

    return jax.vmap(one)(seeds)


def areas(info: Info, budget: float) -> Float[Array, "run"]:
    """The mean score at eight even times."""
    return info.score_at(np.linspace(0, budget, 9)[1:]).mean(axis=-1)


def expected_area(info: Info, budget: float) -> Scalar:
    """A value whose gradient estimates that of the expected area, for runs at a temperature.

    An answer's reward is what it adds to the score beyond what the mean run adds in the same
    seconds, times the share of the budget that is left. So slow answers pay for their time at once.
    """
    times = np.linspace(0, budget, 9)
    mean_curve = info.score_at(times).mean(axis=0)
    before, after = (
        jnp.interp(t, times, mean_curve) for t in (info.spent - info.seconds, info.spent)
    )
    rewards = (info.score - info.score_before - (after - before)) * (1 - info.spent / budget)
    return miml.expected_total(jax.lax.stop_gradient(rewards), info.log_probability, _DISCOUNT)


def area_objective(
    task: Task, seeds: Int[Array, "run"], constants: VoiConstants, **options: Any
) -> Scalar:
    """The `expected_area` of short runs of `voi`."""
    strategy = jax.tree_util.Partial(unceasing_voi, constants=constants, shortlist=_SHORTLIST)
    info = runs(task, seeds, strategy, _BUDGET, 3 if common.TINY.value else _STEPS, **options)
    return expected_area(info, _BUDGET)


@partial(jax.jit, static_argnums=0)
def gradient(objective: Callable[..., Scalar], *arguments: Any) -> Any:
    return jax.grad(objective)(*arguments)


def batch_of_seeds(number: int) -> Int[np.ndarray, "run"]:
    """They lie beyond those of the runs that judge."""
    return 1000 + _BATCH * number + np.arange(2 if common.TINY.value else _BATCH)


def ascend(
    objective: Callable[..., Scalar],
    parameters: Any,
    cases: list[Any],
    updates: int,
    rate: float,
) -> Any:
    """Raises `objective(parameters, seeds, case)` with Adam, on new seeds, case by case."""
    optimiser = optax.adam(optax.cosine_decay_schedule(rate, updates, 0.1))
    parameters = jax.tree.map(jnp.float32, parameters)  # as after an update, to compile once
    memory = optimiser.init(parameters)
    for update in range(updates):
        slope = gradient(objective, parameters, batch_of_seeds(update), cases[update % len(cases)])
        step, memory = optimiser.update(jax.tree.map(jnp.negative, slope), memory)
        parameters = optax.apply_updates(parameters, step)
    return parameters
