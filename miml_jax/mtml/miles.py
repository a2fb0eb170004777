"""A comparator: MILES (Chen, Bi and Wang, 2006).

A bag is described by its greatest likeness to each training instance, and a 1-norm SVM for each
class selects the few instances that matter.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from miml_jax.bags import NO_CLASS, PRESENT, UNKNOWN, Annotations, Bags, take
from miml_jax.kernels import Kernel
from miml_jax.mtml.learner import DEFAULTS, Settings, kernel_and_pool
from miml_jax.mtml.pool import pad, subsample
from miml_jax.mtml.scorer import Scorer, scores
from miml_jax.numerics.arrays import Array, Integer, capacity, map_blocks, matmul

_BAGS = 4096  # the most training bags
_LOGIT_SCALE = 2.0  # the logit at the margin


class Model(NamedTuple):
    scorer: Scorer  # of a bag that holds a single region

    @jax.jit
    def posteriors(
        self, features: Float[Array, "*batch feature"]
    ) -> Float[jax.Array, "*batch classes"]:
        """Each region judged as a bag of its own, then as one class at most."""
        logits = _LOGIT_SCALE * scores(self.scorer, features)
        return jax.nn.softmax(logits) * jax.nn.sigmoid(logits.max(axis=-1, keepdims=True) + 4)

    @jax.jit
    def bag_posteriors(self, bags: Bags) -> Float[jax.Array, "bag classes"]:
        """The probability that each bag shows each class."""
        kernel, points, weights, offsets = self.scorer

        def rows(block: Bags) -> Float[jax.Array, "block classes"]:
            return matmul(embed_bags(kernel, points, block), weights)

        return jax.nn.sigmoid(_LOGIT_SCALE * (map_blocks(rows, bags, 256) + offsets))


@jax.jit
def embed_bags(
    kernel: Kernel, points: Float[Array, "point feature"], bags: Bags
) -> Float[jax.Array, "bag point"]:
    """The kernel value of each point with the bag's nearest region."""

    def rows(block: Bags) -> Float[jax.Array, "block point"]:
        values = kernel(block.features.reshape(block.mask.size, -1), points)
        values = values.reshape(*block.mask.shape, -1)
        return jnp.max(jnp.where(block.mask[..., None], values, -jnp.inf), axis=1)

    return map_blocks(rows, bags, max(1, 2**21 // (len(points) * bags.mask.shape[1])))


@jax.jit
def solve_one_norm(
    design: Float[Array, "bag point"],
    signs: Float[Array, "bag classes"],
    costs: Float[Array, "bag classes"],
    steps: Integer = 1500,
) -> tuple[Float[jax.Array, "point classes"], Float[jax.Array, "classes"]]:
    """Minimises `‖w‖₁ + Σ costs · hinge(signs · (design @ w + b))` for each column of `signs`.

    This is ADMM in graph form, so that all classes share one factorisation. Returns `w` and `b`.
    """
    centre = design.mean(axis=0)
    scale = jnp.maximum(jnp.sqrt(jnp.mean(jnp.sum((design - centre) ** 2, axis=0))), 1e-6)
    matrix = jnp.column_stack([(design - centre) / scale, jnp.ones(len(design))])
    inverse = jnp.linalg.inv(jnp.eye(len(matrix)) + matmul(matrix, matrix.T))
    penalty = jnp.ones((matrix.shape[1], 1)).at[-1].set(0.0)

    def shrink(weights: Float[jax.Array, "point+1 classes"]) -> Float[jax.Array, "point+1 classes"]:
        return jnp.sign(weights) * jnp.maximum(jnp.abs(weights) - penalty, 0.0)

    def step(
        _: Integer,
        state: tuple[Float[jax.Array, "point+1 classes"], Float[jax.Array, "bag classes"]],
    ) -> tuple[Float[jax.Array, "point+1 classes"], Float[jax.Array, "bag classes"]]:
        weights = shrink(state[0])
        outputs = state[1] + signs * jnp.clip(1 - signs * state[1], 0.0, costs * scale)
        reflected = 2 * weights - state[0], 2 * outputs - state[1]
        excess = matmul(inverse, matmul(matrix, reflected[0]) - reflected[1])
        return weights - matmul(matrix.T, excess), outputs + excess

    start = (jnp.zeros((matrix.shape[1], signs.shape[1])), jnp.zeros(signs.shape))
    weights = shrink(jax.lax.fori_loop(0, steps, step, start)[0])
    return weights[:-1] / scale, weights[-1] - matmul(centre, weights[:-1]) / scale


def fit(bags: Bags, annotations: Annotations, settings: Settings = DEFAULTS) -> Model:
    """Learns from the bags' tags. A region with a known label is a further bag, of one region."""
    kernel, pool = kernel_and_pool(bags, annotations, settings)
    features, classes = np.asarray(pool.features), np.arange(pool.tags.shape[1])
    points = features[subsample(np.arange(len(pool.bag)), settings.support, 0)]
    points = points[np.arange(capacity(len(points), 256)) % len(points)]
    chosen = subsample(np.flatnonzero(pool.tags.any(axis=1)), _BAGS, 0)
    singles = subsample(
        np.flatnonzero((pool.given_labels >= 0) | (pool.given_labels == NO_CLASS)), _BAGS // 2, 0
    )
    design = [embed_bags(kernel, points, take(bags, chosen))]
    if len(singles):
        design.append(kernel(features[singles], points))
    tags = np.concatenate(
        [pool.tags[chosen], np.where(pool.given_labels[singles, None] == classes, 1, -1)]
    )
    # A class's positive and negative bags weigh the same in all.
    peers = np.where(tags == PRESENT, (tags == PRESENT).sum(0), (tags < 0).sum(0))
    costs = (tags != UNKNOWN) * settings.c * len(tags) / (2 * np.maximum(peers, 1))
    weights, offsets = map(np.asarray, solve_one_norm(jnp.concatenate(design), 1.0 * tags, costs))
    offsets = np.where((tags == PRESENT).any(axis=0), offsets, np.float32(-15))
    selected = np.flatnonzero(weights.any(axis=1))
    kept = (pad(values[selected], capacity(len(selected), 256)) for values in (points, weights))
    return Model(Scorer(kernel, *kept, offsets))  # type: ignore[call-arg]
