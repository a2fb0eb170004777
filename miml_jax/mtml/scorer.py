"""All the classes' SVMs as one kernel expansion, and its scores as probabilities."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Bool, Float, Int
from scipy import sparse

from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, PRESENT
from miml_jax.kernels import Kernel
from miml_jax.mtml.pool import Column, InstancePool, is_annotated, pad, subsample
from miml_jax.numerics.arrays import Array, Integer, Scalar, capacity, map_blocks, matmul

_CALIBRATION = 8192  # instances
_NEVER = -30.0  # the logit of a class that has no instance


class Scorer(NamedTuple):
    """`kernel(x, points) @ weights + offsets`, a score for each class."""

    kernel: Kernel
    points: Float[Array, "point feature"]
    weights: Float[Array, "point classes"]
    offsets: Float[Array, "classes"]


@jax.jit
def scores(
    scorer: Scorer, features: Float[Array, "*batch feature"]
) -> Float[jax.Array, "*batch classes"]:
    """Each class's score, in bounded memory."""

    def rows(block: Float[Array, "block feature"]) -> Float[jax.Array, "block classes"]:
        return matmul(scorer.kernel(block, scorer.points), scorer.weights) + scorer.offsets

    flat = features.reshape(-1, features.shape[-1])
    values = map_blocks(rows, flat, max(1, 2**21 // len(scorer.points)))
    return values.reshape(*features.shape[:-1], len(scorer.offsets))


def with_none(logits: Float[Array, "*batch classes"]) -> Float[jax.Array, "*batch outputs"]:
    """Log-probabilities of the classes and, last, of "none of them", whose logit is zero."""
    return jax.nn.log_softmax(jnp.concatenate([logits, jnp.zeros_like(logits[..., :1])], axis=-1))


@jax.jit
def _interpolate(
    kernel: Kernel, points: Float[Array, "point feature"], values: Float[Array, "point classes"]
) -> Float[jax.Array, "point classes"]:
    gram = kernel(points, points)
    jitter = 2e-6 * jnp.max(jnp.sum(jnp.abs(gram), axis=1))
    factor = jax.scipy.linalg.cho_factor(gram + jitter * jnp.eye(len(gram)), lower=True)
    return jax.scipy.linalg.cho_solve(factor, values)


def weight_table(columns: Sequence[Column], instances: int) -> sparse.csr_array:
    """The classes' support vectors as one `[instance, class]` matrix."""
    starts = np.cumsum([0, *(len(column.rows) for column in columns)])
    rows, values = (np.concatenate(part) for part in zip(*columns, strict=True))
    return sparse.csc_array((values, rows, starts), (instances, len(columns))).tocsr()


def expansion(kernel: Kernel, pool: InstancePool, table: sparse.csr_array, budget: int) -> Scorer:
    """The scorer of a `weight_table`. Past `budget` support vectors, it is projected on that many.

    The projection is the expansion over the kept points that agrees with the whole one at them.
    """
    features = np.asarray(pool.features)
    support, offsets = np.flatnonzero(np.diff(table.indptr)), np.zeros(table.shape[1], np.float32)

    def over(rows: Int[np.ndarray, "row"], size: int) -> Scorer:
        return Scorer(kernel, pad(features[rows], size), pad(table[rows].toarray(), size), offsets)

    if len(support) <= budget:
        return over(support, capacity(len(support), 256))
    points = features[subsample(support, budget, 0)]
    parts = (support[start : start + 4096] for start in range(0, len(support), 4096))
    targets = sum(np.asarray(scores(over(part, 4096), points)) for part in parts)
    return Scorer(kernel, points, _interpolate(kernel, points, targets), offsets)


@jax.jit
def _fit_softmax(
    values: Float[Array, "instance classes"],
    allowed: Bool[Array, "instance outputs"],
    weights: Float[Array, "instance"],
    seen: Bool[Array, "classes"],
    margin: Scalar | None,
) -> tuple[Float[jax.Array, "classes"], Float[jax.Array, "classes"]]:
    def logits(
        parameters: tuple[Float[jax.Array, ""], Float[jax.Array, ""], Float[jax.Array, "classes"]],
    ) -> tuple[Float[jax.Array, "classes"], Float[jax.Array, "classes"]]:
        log_scale, shared, own = parameters
        if margin is not None:
            shared = -margin * jnp.exp(log_scale) - jnp.mean(own, where=seen)
        return jnp.exp(log_scale) * seen, jnp.where(seen, shared + own, _NEVER)

    def loss(
        parameters: tuple[Float[jax.Array, ""], Float[jax.Array, ""], Float[jax.Array, "classes"]],
    ) -> Float[jax.Array, ""]:
        scale, shift = logits(parameters)
        logs = with_none(scale * values + shift)
        fit = -matmul(weights, jax.nn.logsumexp(jnp.where(allowed, logs, 3 * _NEVER), axis=1))
        log_scale, shared, own = parameters
        prior = jnp.exp(2 * log_scale) / 4 + shared**2 / 20 + jnp.sum(own**2) / 2
        return fit + prior * jnp.max(weights)

    optimiser = optax.adam(optax.cosine_decay_schedule(0.2, 120))

    def step(
        _: Integer, state: tuple[optax.Params, optax.OptState]
    ) -> tuple[optax.Params, optax.OptState]:
        updates, moments = optimiser.update(jax.grad(loss)(state[0]), state[1])
        return optax.apply_updates(state[0], updates), moments

    start = (jnp.ones(()), jnp.zeros(()), jnp.zeros(len(seen)))
    return logits(jax.lax.fori_loop(0, 120, step, (start, optimiser.init(start)))[0])


def calibrate(
    scorer: Scorer,
    pool: InstancePool,
    labels: Int[np.ndarray, "instance"],
    margin: float | None = None,
) -> Scorer:
    """Rescales the scores into logits for `with_none`, by maximum likelihood on the pool.

    An instance without a label may be of no class, or of any that its bag is not known to lack.
    A `margin` is the score at which a class draws level with "none". Without one, that is fitted.
    """
    classes = pool.tags.shape[1]
    usable = (labels != NO_ANSWER) & is_annotated(pool)
    rows = subsample(np.flatnonzero(usable), _CALIBRATION, 0)
    label = np.where(labels[rows] == NO_CLASS, classes, labels[rows])[:, None]
    possible = np.pad(pool.tags[pool.bag[rows]] != ABSENT, [(0, 0), (0, 1)], constant_values=True)
    allowed = np.where(label >= 0, label == np.arange(classes + 1), possible)
    # With few tags, new regions score far lower than the SVMs' own, and "none" would win too often.
    # So unlabelled instances of tagged bags count in full only from a thousand tags a class.
    trust = np.clip(np.sum(pool.tags == PRESENT) / classes / 1000, 0.05, 1)
    weights = np.where(allowed.sum(axis=1) == 1, 1, trust)
    size = min(_CALIBRATION, len(pool.features))
    values = scores(scorer, np.asarray(pool.features)[pad(rows, size)])
    seen = np.isin(np.arange(classes), labels)
    scale, shift = _fit_softmax(
        values, pad(allowed, size), pad(weights / weights.sum(), size), seen, margin
    )
    return scorer._replace(weights=scorer.weights * scale, offsets=shift)
