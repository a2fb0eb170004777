"""Pixel runs by the hand, as functions of the prices that they choose by.

`drawn_run` is `miml.run`. `relaxed_run` splits each step among a few questions, so that its score
is a smooth function of the prices. Both use the public library alone.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PRNGKeyArray

import miml_jax as miml
from miml_jax.numerics.arrays import Array, Integer, Scalar
from miml_jax.pixels import PixelTruth

_FREE = 2  # labelled pixels of each class, with which a run starts
_SOFTNESS = 0.3  # how evenly a relaxed step is split among its questions

Prices = Float[Array, "kind bag place"]  # a mask has one place, and other kinds one for each pixel


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Asking:
    kinds: tuple[str, ...]
    budget: float
    steps: int  # that a training run takes at most
    shared: int  # questions in a relaxed step
    capacity: int  # labelled pixels


class Task(NamedTuple):
    asking: Asking
    empty: miml.State  # the pool, with nothing known
    truth: PixelTruth
    score: Callable[[miml.State], Scalar]  # mean IoU on other images
    smooth_score: Callable[[miml.State], Scalar]

    def hand(self, seed: Integer) -> Any:
        """It gives no mask up, as all long ones would then have the same price."""
        hand = miml.hand(self.truth, seed)
        return hand._replace(finished=jnp.ones_like(hand.finished))

    def stacked(self, values: Any) -> Prices:
        return jnp.stack([values[x].reshape(len(values[x]), -1) for x in self.asking.kinds])

    def by_kind(self, prices: Prices) -> dict[str, Array]:
        return dict(zip(self.asking.kinds, map(jnp.squeeze, prices), strict=True))

    def true_prices(self) -> Prices:
        assert self.truth.outlines is not None
        masks = {"segmentation": self.truth.outlines.mask_seconds}
        return self.stacked(self.hand(0).seconds | masks)


def soft_iou(posteriors: Array, counts: Array) -> Scalar:
    """`scores.mean_iou`, with probabilities in the place of labels."""
    right, true = jnp.sum(posteriors * counts, (0, 1)), jnp.sum(counts, (0, 1))
    claimed = jnp.sum(posteriors * counts.sum(-1, keepdims=True), (0, 1))
    return jnp.mean(right / (true + claimed - right + 1e-6), where=true > 0)


def _start(task: Task, key: PRNGKeyArray) -> miml.State:
    true, nothing = jnp.ravel(task.truth.regions), task.empty.annotations
    is_of_class = true == np.arange(task.truth.tags.shape[1])[:, None]
    free = jax.lax.top_k(is_of_class + jax.random.uniform(key, true.shape), _FREE)[1]
    labels = jnp.ravel(nothing.regions).at[free].set(true[free])
    return miml.revise(task.empty, nothing._replace(regions=labels.reshape(nothing.regions.shape)))


def drawn_run(task: Task, seed: Integer, prices: Prices, **options: Any) -> Any:
    """Its steps. `options` go to `miml.run`."""
    start, key = jax.random.split(jax.random.key(seed))
    given = _start(task, start), key, task.hand(seed), miml.strategies.unceasing_voi
    options |= {"seconds": task.by_kind(prices), "charged": task.by_kind(task.true_prices())}
    return miml.run(*given, task.asking.budget, kinds=task.asking.kinds, **options)[1]


def relaxed_run(task: Task, seed: Integer, prices: Prices, temperature: Scalar) -> Scalar:
    """What it adds to the area, by the Gumbel-softmax relaxation (Jang et al. 2017).

    The best of the noisy scores is the question that a run would draw. Here the best few each get a
    share of the step: they count for that share of their weight, and take it of their seconds.
    """
    start, key = jax.random.split(jax.random.key(seed))
    first, hand, true = _start(task, start), task.hand(seed), task.true_prices()
    kinds, budget, steps, shared, _ = dataclasses.astuple(task.asking)

    def rows_of(state: miml.State, kind: Integer, bag: Integer, pixel: Integer) -> Any:
        said = [hand(state.annotations, miml.Question(name, bag, pixel)) for name in kinds]
        code = jnp.array([state.kinds.index(name) for name in kinds])[kind]
        answer = jnp.stack(jnp.broadcast_arrays(*said))[kind]
        return miml.observe(state, miml.Question(code, bag, pixel), answer)

    @jax.checkpoint
    def step(state: miml.State, key: PRNGKeyArray) -> tuple[miml.State, tuple[Scalar, Scalar]]:
        gains = miml.gains(jax.lax.stop_gradient(state))
        logits = jnp.log(task.stacked(gains._asdict()).clip(1e-30) / prices)
        noisy = logits / temperature + jax.random.gumbel(key, logits.shape)
        best, chosen = jax.lax.top_k(noisy.ravel(), shared)
        shares, places = jax.nn.softmax(best / _SOFTNESS), jnp.unravel_index(chosen, noisy.shape)
        rows = jax.vmap(rows_of, (None, 0, 0, 0))(state, *places)
        rows = rows._replace(weights=rows.weights * shares[:, None])
        state = miml.tell(state, jax.tree.map(jnp.concatenate, rows))
        return state, (task.smooth_score(state), shares @ true[places])

    scores, seconds = jax.lax.scan(step, first, jax.random.split(key, steps))[1]
    added = jnp.diff(scores, prepend=task.smooth_score(first))
    return added @ jax.nn.relu(1 - jnp.cumsum(seconds) / budget)
