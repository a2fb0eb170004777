"""A small U-Net that names pixels, and its training. All of it is pure JAX."""

from miml_jax.network.layers import Network, apply, init
from miml_jax.network.training import Batch, TrainState, loss, start_training, train_step

__all__ = [
    "Batch",
    "Network",
    "TrainState",
    "apply",
    "init",
    "loss",
    "start_training",
    "train_step",
]
