"""One step of a network's training, by cross-entropy and Dice (Milletari et al. 2016)."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Float, Int, Shaped

from miml_jax.network.layers import Network, Weights, by_cell, outputs_by_cell
from miml_jax.numerics.arrays import Array, Scalar

_RATE, _DECAY = 0.01, 0.05
_FOR_RELIEF = 4.0  # what its squared error counts beside the classes' losses
_MOST_GRADIENT = 1.0


class Batch(NamedTuple):
    """Crops of images, with a few labels for each pixel."""

    images: Shaped[Array, "crop row column band"]
    labels: Int[Array, "crop row column choice"]  # the numbers of outputs
    weights: Float[Array, "crop row column choice"]  # of each label; 0 where nothing is known
    tokens: Float[Array, "crop token_row token_column axis"] | None = None
    # Of the network's last two outputs: inside and height, as in `counting`, and their weight.
    relief: Float[Array, "crop row column 3"] | None = None


class TrainState(NamedTuple):
    network: Network
    moments: Any  # the optimiser's state
    step: Int[Array, ""]


def loss(network: Network, batch: Batch) -> Float[jax.Array, ""]:
    """With weights t and probabilities p of each pixel's labels, and w = Σ t for each pixel:

    −Σ t log p / Σ w  +  the mean over the batch's classes of (1 − 2 Σ t p / Σ (t + w p))
    """
    found = outputs_by_cell(network, batch.images, batch.tokens)
    found = found.reshape(len(found), -1)

    def rows(pixels: Array) -> jax.Array:
        return jax.lax.optimization_barrier(
            by_cell(pixels, network.cell).reshape(-1, found.shape[1])
        )

    # Sums over the outputs are products or unrolled, as XLA's CPU code is slow to reduce them.
    logits = found if batch.relief is None else found[:-2]
    labels, weights = rows(batch.labels).astype(jnp.float32), rows(batch.weights)
    targets = jnp.stack(
        [sum(jnp.where(labels == output, weights, 0)) for output in range(len(logits))]
    )
    logits -= functools.reduce(jnp.maximum, jax.lax.stop_gradient(logits))
    targets, known, logits = jax.lax.optimization_barrier((targets, sum(weights), logits))
    odds = jnp.exp(logits)
    totals, areas = jnp.ones(len(odds)) @ odds, targets.sum(axis=1)
    entropy = (known @ jnp.log(totals) - jnp.sum(targets * logits)) / (known.sum() + 1e-6)
    dice = 2 * ((targets * odds) @ (1 / totals)) / (areas + odds @ (known / totals) + 1e-6)
    is_shown = areas > 1e-4 * areas.sum()
    total = entropy + jnp.sum(is_shown * (1 - dice)) / jnp.maximum(is_shown.sum(), 1)
    if batch.relief is None:
        return total
    relief = rows(batch.relief)
    errors = jnp.sum(relief[2] * (found[-2:] - relief[:2]) ** 2) / (relief[2].sum() + 1e-6)
    return total + _FOR_RELIEF * errors


@functools.cache
def _optimiser() -> Any:
    """Muon (Jordan et al. 2024), which gets further than Adam in a few hundred steps."""
    import optax  # slow to import

    clipping = optax.clip_by_global_norm(_MOST_GRADIENT)
    return optax.chain(clipping, optax.contrib.muon(_RATE, beta=0.9, weight_decay=_DECAY))


def start_training(network: Network) -> TrainState:
    return TrainState(network, _optimiser().init(network.weights), jnp.zeros((), jnp.int32))


def train_step(
    state: TrainState, batch: Batch, rate: Scalar = 1.0
) -> tuple[TrainState, Float[jax.Array, ""]]:
    """The state after one step, and the `loss` before it. `rate` scales the step.

    Under `jax.jit`, a batch that is sharded along its crops spreads the step over those devices.
    """

    def of_weights(weights: Weights) -> jax.Array:
        return loss(state.network._replace(weights=weights), batch)

    value, slopes = jax.value_and_grad(of_weights)(weights := state.network.weights)
    steps, moments = _optimiser().update(slopes, state.moments, weights)
    weights = jax.tree.map(lambda weight, step: weight + rate * step, weights, steps)
    return TrainState(state.network._replace(weights=weights), moments, state.step + 1), value
