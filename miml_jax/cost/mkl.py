"""Multiple kernel learning by gradient descent on held-out error.

Each step solves a support vector machine on part of the images, scores it on the rest, and
differentiates that score through the solution, to the kernels' weights and widths and to C.
`trust` weighs each image, from 1 down to 0, which leaves it out.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Float, Int, PRNGKeyArray, Shaped

from miml_jax.numerics.arrays import Array, Scalar, einsum, matmul
from miml_jax.svm import dual

STEPS = 40
_RATE = 0.15
_SAMPLE = 640  # images that one step sees
_HELD = 4  # one image in so many is held out
_EPSILON = 0.1  # of the targets' spread
_PRIOR = 0.5  # pull towards the start, in held-out errors


class Parameters(NamedTuple):
    """Unconstrained, so that any optimiser may move them."""

    logits: Float[Array, "kernel"]  # of the weights, which sum to one
    log_gammas: Float[Array, "kernel"]
    log_c: Scalar

    def weights(self) -> Float[jax.Array, "kernel"]:
        return jax.nn.softmax(self.logits)

    def gram(self, distances: Float[Array, "kernel n m"]) -> Float[jax.Array, "n m"]:
        """`Σ weight · exp(−gamma · distance)`."""
        each = jnp.exp(-jnp.exp(self.log_gammas)[:, None, None] * distances)
        return jnp.sum(self.weights()[:, None, None] * each, axis=0)


class Task(NamedTuple):
    # Takes the Gram matrix, the targets and the bounds.
    solve: Callable[
        [Float[Array, "image image"], Float[Array, "image"], Float[Array, "image"]], dual.Solution
    ]
    # Takes the outputs and the targets.
    loss: Callable[[Float[Array, "image"], Float[Array, "image"]], Float[jax.Array, "image"]]


def _classify(
    gram: Float[Array, "image image"], signs: Float[Array, "image"], bounds: Float[Array, "image"]
) -> dual.Solution:
    return dual.solve(dual.classification(gram, signs, bounds))


# Regression takes targets of unit spread, and classification takes signs.
REGRESSION = Task(
    partial(dual.solve_regression, epsilon=_EPSILON),
    lambda outputs, values: jnp.sqrt((outputs - values) ** 2 + _EPSILON**2),
)
CLASSIFICATION = Task(_classify, lambda outputs, signs: jax.nn.softplus(-2 * signs * outputs))


def init(
    distances: Float[Array, "kernel image image"], trust: Shaped[Array, "image"]
) -> Parameters:
    """Equal weights, C of one, and each width at the mean distance between the trusted images."""
    on = trust / jnp.maximum(jnp.sum(trust), 1)
    typical = einsum("i,kij,j->k", on, distances, on)
    gammas = 1 / jnp.where(typical > 1e-6, typical, 1.0)
    return Parameters(jnp.zeros(len(distances)), jnp.log(gammas), jnp.zeros(()))


@partial(jax.jit, static_argnames="task")
def solve(
    parameters: Parameters,
    distances: Float[Array, "kernel image image"],
    targets: Float[Array, "image"],
    trust: Shaped[Array, "image"],
    task: Task,
) -> tuple[dual.Solution, Float[jax.Array, "image"]]:
    """The machine, and its outputs on all the images."""
    gram = parameters.gram(distances)
    solution = task.solve(gram, targets, jnp.exp(parameters.log_c) * trust)
    return solution, matmul(gram, solution.coefficients) + solution.bias


def held_out_loss(
    parameters: Parameters,
    distances: Float[Array, "kernel image image"],
    targets: Float[Array, "image"],
    trust: Shaped[Array, "image"],
    task: Task,
) -> Float[jax.Array, ""]:
    """The summed loss on the first quarter of the images, of a machine trained on the others."""
    held = max(len(targets) // _HELD, 1)
    gram = parameters.gram(distances[:, :, held:])
    solution = task.solve(gram[held:], targets[held:], jnp.exp(parameters.log_c) * trust[held:])
    outputs = matmul(gram[:held], solution.coefficients) + solution.bias
    return jnp.sum(trust[:held] * task.loss(outputs, targets[:held]))


@partial(jax.jit, static_argnames=("task", "steps"))
def learn(
    distances: Float[Array, "kernel image image"],
    targets: Float[Array, "image"],
    trust: Shaped[Array, "image"],
    key: PRNGKeyArray,
    task: Task,
    steps: int = STEPS,
) -> Parameters:
    """Descends `held_out_loss` with Adam, on a fresh sample of the images at each step."""
    start = init(distances, trust)
    optimiser = optax.chain(
        optax.zero_nans(), optax.adam(optax.cosine_decay_schedule(_RATE, max(steps, 1), 0.1))
    )
    size = min(len(targets), _SAMPLE)

    def objective(parameters: Parameters, rows: Int[jax.Array, "sample"]) -> Float[jax.Array, ""]:
        between = distances[:, rows[:, None], rows]
        loss = held_out_loss(parameters, between, targets[rows], trust[rows], task)
        moved = optax.tree.norm(optax.tree.sub(parameters, start), squared=True)
        return _HELD * loss + _PRIOR * moved / 2

    def step(state: tuple, key: PRNGKeyArray) -> tuple:
        parameters, memory = state
        draw, shuffle = jax.random.split(key)
        sample = jnp.argsort(jax.random.uniform(draw, trust.shape) - (trust > 0))[:size]
        gradient = jax.grad(objective)(parameters, jax.random.permutation(shuffle, sample))
        updates, memory = optimiser.update(gradient, memory)
        return (optax.apply_updates(parameters, updates), memory), None

    return jax.lax.scan(step, (start, optimiser.init(start)), jax.random.split(key, steps))[0][0]
