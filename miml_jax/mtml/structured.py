"""A comparator: the structured multi-class SVM (Tsochantaridis et al., 2005).

One machine scores all classes, over the kernel `kernel(x, x') · related[class, class']`. Here the
classes are related in the label space only, by how their tags occur together.
"""

import logging

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Bool, Float, Int

from miml_jax.bags import ABSENT, NO_ANSWER, NO_CLASS, Annotations, Bags
from miml_jax.kernels import Kernel
from miml_jax.mtml.learner import DEFAULTS, Labelled, Model, Settings, finish, label_instances
from miml_jax.mtml.pool import Column, Schedule, is_annotated, pad, run_here, subsample
from miml_jax.mtml.scorer import weight_table
from miml_jax.mtml.tasks import nearest_semidefinite
from miml_jax.numerics.arrays import Array, Scalar, capacity, matmul


@jax.jit
def solve_structured(
    kernel: Kernel,
    points: Float[Array, "point feature"],
    labels: Int[Array, "point"],
    rivals: Bool[Array, "point outputs"],
    related: Float[Array, "outputs outputs"],
    c: Scalar,
    tolerance: Scalar = 1e-2,
) -> Float[jax.Array, "point outputs"]:
    """The weights at which the relative duality gap is below `tolerance`.

    Each point must outscore its `rivals` by 1, and pays `c` times its worst
    shortfall. Padding has no rival. The dual holds a distribution over classes for each point, and
    takes a projected gradient step on one of them at a time.
    """
    gram, truth = kernel(points, points), jax.nn.one_hot(labels, len(related))
    losses = jnp.where(rivals, 1.0, jnp.where(truth > 0, 0.0, -1e4))
    steps = 1 / (c * jnp.maximum(jnp.diagonal(gram), 1e-6) * jnp.linalg.eigvalsh(related)[-1])

    def step(
        alpha: Float[jax.Array, "point outputs"], row: Int[jax.Array, ""]
    ) -> tuple[Float[jax.Array, "point outputs"], None]:
        slopes = losses[row] + matmul(matmul(gram[row], alpha), related)
        blame = truth[row] - alpha[row] / c + steps[row] * (slopes - slopes.max())
        return alpha.at[row].set(
            c * (truth[row] - optax.projections.projection_simplex(blame))
        ), None

    def unfinished(
        state: tuple[Float[jax.Array, "point outputs"], Int[jax.Array, ""]],
    ) -> Bool[jax.Array, ""]:
        alpha, epoch = state
        scores = matmul(matmul(gram, alpha), related)
        length = jnp.sum(alpha * scores) / 2
        primal = length + c * jnp.sum(jnp.max(losses + scores, axis=1) - jnp.sum(truth * scores, 1))
        return (primal - (jnp.sum(alpha * truth) - length) > tolerance * primal) & (epoch < 200)

    def sweep(
        state: tuple[Float[jax.Array, "point outputs"], Int[jax.Array, ""]],
    ) -> tuple[Float[jax.Array, "point outputs"], Int[jax.Array, ""]]:
        order = jax.random.permutation(jax.random.key(state[1]), len(points))
        return jax.lax.scan(step, state[0], order)[0], state[1] + 1

    return matmul(jax.lax.while_loop(unfinished, sweep, (0 * truth, jnp.asarray(0)))[0], related)


def train(labelled: Labelled, settings: Settings = DEFAULTS) -> Model:
    """An instance without a label is "none", against only the classes that its bag lacks."""
    pool, classes = labelled.pool, labelled.pool.tags.shape[1]
    usable = np.flatnonzero((labelled.labels != NO_ANSWER) & is_annotated(pool))
    rows = subsample(usable, settings.support, 0)
    if len(rows) < len(usable):
        text = "The structured SVM holds one kernel matrix, so it takes %d of the %d instances."
        logging.getLogger(__name__).warning(text, len(rows), len(usable))
    labels = labelled.labels[rows]
    certain = (labels >= 0) | (labels == NO_CLASS)
    labels = np.where(labels >= 0, labels, classes)
    lacking = np.pad(pool.tags[pool.bag[rows]] == ABSENT, [(0, 0), (0, 1)])
    rivals = np.where(certain[:, None], labels[:, None] != np.arange(classes + 1), lacking)
    related = np.eye(classes + 1)
    related[:-1, :-1] = (
        related[:-1, :-1] + nearest_semidefinite(labelled.network.cooccurrence)
    ) / 2
    points = np.asarray(pool.features)[rows]
    padded = (pad(values, capacity(len(rows), 256)) for values in (points, labels, rivals))
    weights = np.asarray(solve_structured(labelled.kernel, *padded, related, settings.c))[
        : len(rows)
    ]
    against_none = weights[:, :-1] - weights[:, -1:]
    columns = [Column(rows[w != 0], w[w != 0]) for w in against_none.T]
    return finish(labelled, weight_table(columns, len(labelled.labels)), settings)


def fit(
    bags: Bags,
    annotations: Annotations,
    settings: Settings = DEFAULTS,
    schedule: Schedule = run_here,
) -> Model:
    """The structured SVM on the instance labels that MTML-MIL finds."""
    return train(label_instances(bags, annotations, settings, schedule), settings)
