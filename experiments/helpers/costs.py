"""What the cost experiments share: timed images, and a small network trained with optax."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from experiments.helpers.common import TINY, data_folder, image_set, output, whole_set
from miml_jax.bags import PRESENT
from miml_jax.cost import timings
from miml_jax.cost.kernel_model import Group
from miml_jax.io.images import find_images
from miml_jax.io.seconds import read_seconds
from miml_jax.numerics.arrays import Array, matmul
from miml_jax.sources.regions.effort import effort_features

# folder, images, table of seconds
_LAYOUTS = {
    "msrc": ("msrc", "Images", "simulated_seconds.csv"),
    "archery": ("effort/archery", "images", "seconds.csv"),
}
Layers = list[tuple[Array, Array]]


class Timed(NamedTuple):
    features: np.ndarray  # [image, feature]
    groups: tuple[Group, ...]
    seconds: np.ndarray  # [image]; NaN for a break


def timed_images(
    data: str, names: tuple[str, ...] | None = None, features: str = "dinov2"
) -> Timed:
    """All of a set's images, or those named. With `--tiny`, scenes cost more for each class."""
    if TINY.value:
        whole = whole_set(data)
        pool = whole.subset([*map(whole.names.index, names)]) if names else image_set(data).pool
        effort = effort_features(
            output("scenes/images"), pool.names, "paper", cache=output("effort")
        )
        return Timed(*effort[:2], 4.0 * np.sum(pool.truth.tags == PRESENT, axis=1) ** 2)
    name, images, table = _LAYOUTS[data]
    folder = data_folder(name)
    every = find_images(folder / images)
    kept = timings.normalised(read_seconds(folder / table, every).timings)
    rows = [every.index(name) for name in names or every]
    effort = effort_features(folder / images, names or every, features, cache=output("effort"))
    return Timed(*effort[:2], timings.per_image(kept, len(every))[rows])


def network_inputs(timed: Timed) -> np.ndarray:
    """Roots of the histograms, centred, with every group at unit spread. It uses no seconds."""
    blocks = np.split(timed.features, np.cumsum([group.length for group in timed.groups])[:-1], 1)
    blocks = [np.sqrt(x) if g.histogram else x for x, g in zip(blocks, timed.groups, strict=True)]
    return np.hstack([(x - x.mean(axis=0)) / np.sqrt(x.var(axis=0).sum() + 1e-9) for x in blocks])


def new_network(key: Array, inputs: int, seconds: float, width: int = 32) -> Layers:
    """One hidden layer. At first it predicts `seconds` for every image."""
    hidden = 0.3 * jax.random.normal(key, (inputs, width)), jnp.zeros(width)
    return [hidden, (jnp.zeros(width), jnp.log(jnp.float32(seconds)))]


def network_seconds(layers: Layers, inputs: Array) -> Array:
    (first, shift), (second, level) = layers
    return jnp.exp(matmul(jax.nn.gelu(matmul(inputs, first) + shift), second) + level)


def regression_loss(layers: Layers, inputs: Array, seconds: Array, mask: Array) -> Array:
    errors = jnp.log(network_seconds(layers, inputs) / jnp.where(mask, seconds, 1.0))
    return jnp.mean(jnp.sqrt(errors**2 + 0.01), where=mask)


@partial(jax.jit, static_argnames="loss")
def train(
    loss: Callable[..., Array], layers: Layers, *data: Array, penalty: float = 0.02
) -> Layers:
    """Minimises `loss(layers, *data)` and a `penalty` on the squared weights."""
    optimiser = optax.adam(optax.cosine_decay_schedule(0.03, 300))

    def objective(layers: Layers) -> Array:
        return loss(layers, *data) + penalty * sum(jnp.sum(weights**2) for weights, _ in layers)

    def step(_: Array, state: tuple) -> tuple:
        updates, memory = optimiser.update(jax.grad(objective)(state[0]), state[1])
        return optax.apply_updates(state[0], updates), memory

    return jax.lax.fori_loop(0, 300, step, (layers, optimiser.init(layers)))[0]
