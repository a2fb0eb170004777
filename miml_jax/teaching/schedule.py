"""Runs a training's steps on all local devices, within its time, with checkpoints."""

import contextlib
import logging
import time
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tqdm import tqdm

from miml_jax.errors import InputError
from miml_jax.network import Network, TrainState, start_training, train_step
from miml_jax.store.values import load_header, load_value, save_value
from miml_jax.teaching.crops import CROPS, Crops

FORMAT, VERSION = "miml-jax training", 1
_WARM_UP = 30  # steps
_DECAY = 0.6  # the last share of the training, in which the rate falls to nothing
_SAVE_EVERY = 20.0  # seconds

_step = jax.jit(train_step)


class Plan(NamedTuple):
    steps: int
    until: float  # by `time.monotonic`
    checkpoint: Path
    identity: str  # of all that decides the training


class _Saved(NamedTuple):
    leaves: tuple  # of a `TrainState`


def _save(plan: Plan, state: TrainState) -> None:
    header = {"format": FORMAT, "version": VERSION, "identity": plan.identity}
    save_value(plan.checkpoint, header, _Saved(tuple(jax.tree.leaves(state))))


def _resumed(plan: Plan, start: TrainState) -> TrainState:
    """`start`, unless this very training has a checkpoint."""
    if not plan.checkpoint.is_file():
        return start
    logger = logging.getLogger(__name__)
    with contextlib.suppress(InputError, ValueError):
        if (header := load_header(plan.checkpoint, FORMAT, VERSION))["identity"] == plan.identity:
            leaves = load_value(plan.checkpoint, header, _Saved).leaves
            state = jax.tree.unflatten(jax.tree.structure(start), leaves)
            logger.info("The training goes on from step %d.", state.step)
            return state
    logger.info("The checkpoint is of another training, or damaged, so this one starts anew.")
    return start


def trained(network: Network, crops: Crops, plan: Plan, progress: bool) -> TrainState:
    """Where the time is too short for the steps, the rate falls with the time.

    So the network is always a finished one. Its checkpoint is kept while steps are left.
    """
    mesh = Mesh(np.array(devices := jax.local_devices()), "crop")
    state = jax.device_put(
        _resumed(plan, start_training(network)), NamedSharding(mesh, PartitionSpec())
    )
    count, first = -(-CROPS // len(devices)) * len(devices), int(state.step)
    began, saved, mean, last = None, time.monotonic(), np.nan, None
    options = {"initial": first, "total": plan.steps, "disable": not progress, "unit": " steps"}
    with tqdm(range(first, plan.steps), "Training", **options) as bar:
        for step in bar:
            batch = jax.device_put(
                crops.of_step(step, count), NamedSharding(mesh, PartitionSpec("crop"))
            )
            if last is not None:  # only now, so that the crops were drawn beside the step
                mean = float(last) if np.isnan(mean) else 0.98 * mean + 0.02 * float(last)
                if not np.isfinite(mean):
                    raise InputError("The training has diverged. Try another --seed.")
                bar.set_postfix_str(f"loss {mean:.3f}", refresh=False)
                began = began or time.monotonic()  # the first step compiles
            now = time.monotonic()
            if now - saved > _SAVE_EVERY:
                _save(plan, state)
                saved = now
            time_left = (plan.until - now) / max(plan.until - began, 1e-9) if began else 1.0
            if time_left <= 0:
                _save(plan, state)
                break
            rate = min((step + 1) / _WARM_UP, min(1 - step / plan.steps, time_left) / _DECAY, 1)
            state, last = _step(state, batch, np.float32(rate))
    return jax.device_get(state)
