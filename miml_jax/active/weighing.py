"""From the table's rows to the learner's labels: what each observes, and how much it counts.

A stroke is drawn where the model is wrong, so it looks like the class that it is not, and its edge
may be that class. Taken pixel by pixel, a few strokes would turn all that looks like them. So:

- Each piece of a stroke is one label, at a mean that leans to the pixels likeliest to be its class.
  A pixel counts by the exponential of its standardised lead.
- Where it stands out from both its sides, those are labels of the likeliest other class.
- The belief, by which unlabelled pixels are guessed, takes the less of a class's strokes the more
  clicks that class has. The final model takes them in full, against those guesses.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Bool, Float

from miml_jax import ridge
from miml_jax.active.method import Method
from miml_jax.active.reliability import Fit, fit_labels, reliability
from miml_jax.bags import NO_CLASS, UNLABELLED, Annotations, take
from miml_jax.numerics import nystrom
from miml_jax.numerics.arrays import Array, Scalar, matmul
from miml_jax.questions.observations import BESIDE, PLAIN, STROKE, Observations, group_starts

_KNOWN = 3.0  # clicks of a class, with which the belief takes half of its strokes
_SHIFT = 1.5  # of a logit, where strokes raise its class's count by the factor e


class Weighing(NamedTuple):
    """What the rows say beyond the belief."""

    precision: Float[Array, "rank rank"]  # what the rest of the strokes' weight adds to its sums
    evidence: Float[Array, "rank outputs"]
    error_rates: Float[Array, "person"]
    offsets: Float[Array, "outputs"]  # for the logits, as strokes are no fair sample of the classes


class _Groups(NamedTuple):
    starts: Bool[Array, "row"]
    numbers: Array

    def mean(self, values: Array, weights: Float[Array, "row"] | float = 1.0) -> Array:
        """Each row has its group's."""
        weights = jnp.broadcast_to(weights, self.starts.shape)
        sums, totals = (
            jax.ops.segment_sum(x, self.numbers, len(weights))
            for x in ((values.T * weights).T, weights)
        )
        return (sums.T / jnp.maximum(totals, 1e-9)).T[self.numbers]


def _leads(outputs: Float[Array, "row outputs"], classes: Array, fit: Fit) -> tuple[Array, Array]:
    """Of each row's class over the likeliest other, and which that is; −1 if none is known."""
    own = jax.nn.one_hot(classes, outputs.shape[1], dtype=bool)
    rivals = jnp.where(~own & (fit.counts > 0), outputs, -9.0)
    rival = jnp.where(rivals.max(axis=1) > -9, rivals.argmax(axis=1), UNLABELLED)
    return jnp.sum(outputs * own, axis=1) - rivals.max(axis=1), rival


def _weighed(
    rows: Observations,
    mapped: Float[Array, "row rank"],
    groups: _Groups,
    labels: ridge.Labels,
    outputs: int,
    noise: Scalar,
) -> tuple[ridge.Labels, ridge.Labels, Float[Array, "person"]]:
    """The labels for the belief, those for the final model, and each person's rate of error."""
    targets, is_stroke, is_beside = (
        jax.nn.one_hot(labels.classes, outputs),
        rows.roles == STROKE,
        rows.roles == BESIDE,
    )
    clicks = matmul(targets, matmul(labels.weights * (rows.roles == PLAIN), targets))
    at_first = jnp.where(rows.roles == PLAIN, 1.0, 1 / (1 + (clicks / _KNOWN) ** 2))
    first, noise = jax.lax.stop_gradient(
        (labels._replace(weights=labels.weights * at_first * ~is_beside), noise)
    )
    fit = fit_labels(first, outputs, noise)
    rates, trust = reliability(first, rows.people, is_stroke, fit, noise)

    lead, _ = _leads(
        matmul(jax.lax.stop_gradient(mapped), fit.weights),
        jnp.maximum(rows.labels, -1) % outputs,
        fit,
    )
    lead -= groups.mean(lead)
    leaning = jnp.exp((rows.roles != PLAIN) * lead / jnp.sqrt(groups.mean(lead**2) + 1e-9))
    means = groups.mean(mapped, leaning) * groups.starts[:, None]

    _, rival = _leads(matmul(first.means, fit.weights), labels.classes, fit)
    classes = jnp.where(is_beside & groups.starts, rival, labels.classes)
    trust = jnp.where(is_beside, 1 - rates[rows.people % len(rates)], trust)
    full = ridge.Labels(means, classes, labels.weights, trust)
    return full._replace(weights=labels.weights * at_first), full, rates


@partial(jax.jit, static_argnames="size")
def summed_rows(
    space: ridge.Space,
    table: Observations,
    unlocated: Annotations,
    noise: Scalar,
    method: Method,
    size: int,
) -> tuple[ridge.Sums, Weighing | None]:
    """Of the first `size` rows, each group as its mean in `φ`."""
    rows, classes = take(table, slice(size)), unlocated.tags.shape[1]
    if rows.features.shape[1]:
        mapped = nystrom.embed(space.feature_map, rows.features)
    else:
        mapped = space.instances[rows.bags, rows.places[:, 1]]
    starts = group_starts(rows)
    groups = _Groups(starts, jnp.where(rows.bags >= 0, jnp.cumsum(starts) - 1, size))
    said = jnp.where(starts, jnp.where(rows.labels == NO_CLASS, classes, rows.labels), UNLABELLED)
    labels = ridge.Labels(groups.mean(mapped) * starts[:, None], said, rows.weights * starts)
    mask = space.mask[:, : method.carriers]
    summed = partial(ridge.summed_labels, annotations=unlocated, mask=mask, noise=noise)
    if not method.weighs_rows:
        return summed(labels), None
    first, full, rates = _weighed(rows, mapped, groups, labels, classes + 1, noise)
    own, whole = summed(first), summed(full)
    rest = whole.precision - own.precision, whole.evidence - own.evidence
    return own, Weighing(
        *rest, rates, _SHIFT * jnp.log((own.counts + _KNOWN) / (whole.counts + _KNOWN))
    )
