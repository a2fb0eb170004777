"""From the table's rows to the learner's labels: what each observes, and how much it counts.

A stroke is drawn where the model is wrong, so it looks like the class that it is not, and its edge
may be that class. Taken pixel by pixel, a few strokes would turn all that looks like them. So:

- Each piece of a stroke is one label, at a mean that leans to the pixels likeliest to be its class.
  A pixel counts by the exponential of its standardised lead. A piece that is plainly of its class
  throughout leans the other way, to the pixels that the model would get wrong.
- Where it stands out from both its sides, those are labels of the likeliest other class, as far as
  they look like one. A stroke on a blotchy wall stands out by chance.
- The belief, by which unlabelled pixels are guessed, takes the less of the strokes the more clicks
  there are. The final model takes them in full, against those guesses: see `refine`.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax import ridge
from miml_jax.active.method import Method
from miml_jax.active.reliability import Fit, fit_labels, reliability
from miml_jax.active.shapes import ShapeBelief, shape_belief
from miml_jax.bags import NO_CLASS, UNLABELLED, Annotations, take
from miml_jax.kernels import squared_distance
from miml_jax.numerics import nystrom
from miml_jax.numerics.arrays import Array, Scalar, matmul, normalise
from miml_jax.questions.observations import (
    BESIDE,
    CROWDED,
    SHAPE,
    STROKE,
    Observations,
    group_starts,
)

# Ratios of squared distances, between which a side comes to count, and a piece to be all its own.
_FOREIGN, _APART, _RAMP = np.array([[0.3, 0.8], [2.5, 4.5], [0.0, 1.0]], np.float32)
_NO_OUTPUT = -9.0  # is below that of any class


class Weighing(NamedTuple):
    """What the rows say beyond the belief."""

    precision: Float[Array, "rank rank"]  # what the rest of the strokes' weight adds to its sums
    evidence: Float[Array, "rank outputs"]
    counts: Float[Array, "outputs"]
    error_rates: Float[Array, "person"]
    shapes: ShapeBelief | None  # where some classes are counted


class _Groups(NamedTuple):
    starts: Bool[Array, "row"]
    numbers: Int[Array, "row"]

    def mean(self, values: Array, weights: Float[Array, "row"] | float = 1.0) -> Array:
        """Each row has its group's."""
        weights = jnp.broadcast_to(weights, self.starts.shape)
        total = partial(jax.ops.segment_sum, segment_ids=self.numbers, num_segments=len(weights))
        sums = total((values.T * weights).T)
        return (sums.T / jnp.maximum(total(weights), 1e-9)).T[self.numbers]


def _leads(
    mapped: Float[Array, "row rank"], classes: Int[Array, "row"], fit: Fit
) -> tuple[Float[Array, "row"], Int[Array, "row"]]:
    """Of each row's class over the likeliest other, and which that is, if any is known."""
    outputs = matmul(jax.lax.stop_gradient(mapped), fit.weights)
    own = jax.nn.one_hot(classes, outputs.shape[1], dtype=bool)
    rivals = jnp.where(~own & (fit.counts > 0), outputs, _NO_OUTPUT)
    rival = jnp.where(rivals.max(axis=1) > _NO_OUTPUT, rivals.argmax(axis=1), UNLABELLED)
    return jnp.sum(outputs * own, axis=1) - rivals.max(axis=1), rival


def _believed(labels: ridge.Labels, is_plain: Bool[Array, "row"], outputs: int) -> Array:
    """The share of each label that the belief takes: all, where its class has no click.

    1 / (1 + (clicks of its class · clicks of the usual class)²)
    """
    targets = jax.nn.one_hot(labels.classes, outputs)
    clicks = matmul(labels.weights * is_plain, targets)
    usual = clicks.sum() / jnp.maximum(targets.any(axis=0).sum(), 1)
    return jnp.where(is_plain, 1.0, 1 / (1 + (matmul(targets, clicks) * usual) ** 2))


def _by_looks(
    filters: Float[Array, "row filter"],
    groups: _Groups,
    labels: ridge.Labels,
    is_beside: Bool[Array, "row"],
    outputs: int,
) -> tuple[Float[Array, "row"], Float[Array, "row"]]:
    """From 0 to 1: whether a side looks like another class, and whether a piece is all its own.

    Both go by the filters alone, since tokens are much the same on either side of an outline.
    """
    means, own = groups.mean(filters), jax.nn.one_hot(labels.classes, outputs)
    members = own.T * labels.weights * ~is_beside
    distances = squared_distance(means, matmul(normalise(members), means))
    to_other = jnp.min(distances, axis=1, where=(own == 0) & members.any(axis=1), initial=1e9)
    pieces = jax.lax.cummax(jnp.arange(len(means)) * (groups.starts & ~is_beside))
    to_piece = jnp.sum((means - means[pieces]) ** 2, axis=1)
    foreign = jnp.interp(to_piece / (to_other + 1e-9), _FOREIGN, _RAMP) * groups.starts * is_beside
    spread = groups.mean(jnp.sum((filters - means) ** 2, axis=1))
    apart = jnp.interp(to_other / (spread + 1e-9), _APART, _RAMP)
    stands_out = jax.ops.segment_max(foreign, pieces, len(pieces))[pieces]
    return foreign, apart[pieces] * (1 - stands_out) * ~is_beside


def _weighed(
    rows: Observations,
    filters: Float[Array, "row filter"],
    mapped: Float[Array, "row rank"],
    groups: _Groups,
    labels: ridge.Labels,
    outputs: int,
    noise: Scalar,
) -> tuple[ridge.Labels, ridge.Labels, Float[Array, "person"]]:
    """The labels for the belief, those for the final model, and each person's rate of error."""
    is_plain, is_beside = rows.roles <= CROWDED, rows.roles == BESIDE
    believed = labels.weights * _believed(labels, is_plain, outputs)
    rough, noise = jax.lax.stop_gradient((labels._replace(weights=believed * ~is_beside), noise))
    fit = fit_labels(rough, outputs, noise)
    rates, trust = reliability(rough, rows.people, rows.roles == STROKE, fit, noise)

    foreign, pure = _by_looks(jax.lax.stop_gradient(filters), groups, labels, is_beside, outputs)
    lead, _ = _leads(mapped, jnp.maximum(rows.labels, -1) % outputs, fit)
    lead -= groups.mean(lead)
    leaning = jnp.exp(~is_plain * (1 - 2 * pure) * lead / jnp.sqrt(groups.mean(lead**2) + 1e-9))
    means = groups.mean(mapped, leaning) * groups.starts[:, None]

    _, rival = _leads(rough.means, labels.classes, fit)
    classes = jnp.where(is_beside & groups.starts, rival, labels.classes)
    trust = jnp.where(is_beside, 1 - rates[rows.people % len(rates)], trust)
    kept = jnp.where(is_beside, foreign, 1.0)
    full = ridge.Labels(means, classes, labels.weights * kept, trust)
    return full._replace(weights=believed * kept), full, rates


@partial(jax.jit, static_argnames=("filters", "size"))
def summed_rows(
    space: ridge.Space,
    table: Observations,
    unlocated: Annotations,
    noise: Scalar,
    method: Method,
    filters: int,
    size: int,
) -> tuple[ridge.Sums, Weighing | None]:
    """Of the first `size` rows, each group as its mean in `φ`. Features end in `filters`."""
    rows, classes = take(table, slice(size)), unlocated.tags.shape[1]
    if rows.features.shape[1]:
        mapped = nystrom.embed(space.feature_map, rows.features)
    else:
        mapped = space.instances[rows.bags, rows.places[:, 1]]
    starts = group_starts(rows)
    groups = _Groups(starts, jnp.where(rows.bags >= 0, jnp.cumsum(starts) - 1, size))
    said = jnp.where(starts, jnp.where(rows.labels == NO_CLASS, classes, rows.labels), UNLABELLED)
    said, weights = jnp.where(rows.roles < SHAPE, said, UNLABELLED), rows.weights * starts
    labels = ridge.Labels(groups.mean(mapped) * starts[:, None], said, weights)
    mask = space.mask[:, : method.carriers]
    summed = partial(ridge.summed_labels, annotations=unlocated, mask=mask, noise=noise)
    if not method.weighs_rows:
        return summed(labels), None
    local = rows.features[:, rows.features.shape[1] - filters :]
    believed, full, rates = _weighed(rows, local, mapped, groups, labels, classes + 1, noise)
    own, whole = summed(believed), summed(full)
    rest = whole.precision - own.precision, whole.evidence - own.evidence
    shapes = shape_belief(rows, full, method.counted) if method.counted else None
    return own, Weighing(*rest, whole.counts - own.counts, rates, shapes)
