"""How often each person errs, and the chance that each of their labels is right.

A person with the rate of error `e` gives the label `y` with the chance

    (1 − e) p(y) + e (1 − p(y)) / (classes − 1),

where `p` comes from a model that has not learned that label. Wrong answers vouch for each other, so
that model has none of the person's own, unless they gave most of all.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from miml_jax import ridge
from miml_jax.numerics.arrays import Array, Integer, Scalar, matmul

MOST_PEOPLE = 64  # that are told apart
_RATES = np.array([0.005, 0.05, 0.2, 0.5, 0.9], np.float32)
_PRIOR = np.array([0.47, 0.41, 0.04, 0.03, 0.05], np.float32)
USUAL_RATE = float(_RATES @ _PRIOR)
_FOLDS = 8  # people who are left out together, where there are more, are judged each for themselves
_SHARPNESS, _WARINESS = 9.0, 4.0  # of held-out outputs, and how much their variance flattens them
_BLIND = 3.0  # labels' worth of a blind guess, which fades as a class gets other labels


class Fit(NamedTuple):
    """The posterior of some labels, without any tag."""

    weights: Float[Array, "rank outputs"]
    covariance: Float[Array, "rank rank"]
    counts: Float[Array, "outputs"]
    precisions: Float[Array, "label"]  # one over each label's noise


def fit_labels(labels: ridge.Labels, outputs: int, noise: Scalar) -> Fit:
    precisions, counts = ridge.label_precisions(labels, jnp.zeros(outputs), noise)
    weighted, targets = labels.means.T * precisions, jax.nn.one_hot(labels.classes, outputs)
    covariance = ridge.covariance_of(matmul(weighted, labels.means))
    return Fit(matmul(covariance, matmul(weighted, targets)), covariance, counts, precisions)


def _held_out(labels: ridge.Labels, fit: Fit, others: Scalar) -> Float[Array, "label"]:
    """`p(y)` of each label, by the `fit` without it. It is `1 / (1 + others)` where that is blind.

    f₋ = f − h (y − f) / (1 − h),    variance₋ = φᵀ Σ φ / (1 − h),    h = φᵀ Σ φ / noise
    """
    targets = jax.nn.one_hot(labels.classes, len(fit.counts))
    variance = jnp.sum(matmul(labels.means, fit.covariance) * labels.means, axis=1)
    rest = jnp.maximum(1 - variance * fit.precisions, 1e-3)[:, None]
    outputs = targets - (targets - matmul(labels.means, fit.weights)) / rest
    logits = _SHARPNESS * outputs / jnp.sqrt(1 + _WARINESS * variance[:, None] / rest)
    chances = jnp.sum(ridge.among(logits, fit.counts > 0) * targets, axis=1)
    support = jnp.maximum(matmul(targets, fit.counts) - labels.weights * (fit.precisions > 0), 0)
    blind = _BLIND / (1 + support)
    return (support * chances + blind / (1 + others)) / (support + blind)


def chance_right(
    chances: Float[Array, "..."], rates: Scalar, others: Scalar
) -> Float[Array, "..."]:
    """Of a label that the model gives these `chances`, where there are so many `others`."""
    right = (1 - rates) * chances
    return right / (right + rates * (1 - chances) / others)


class Reliability(NamedTuple):
    rates: Float[Array, "person"]  # the share of each one's answers that is wrong
    trust: Float[Array, "label"]


def reliability(
    labels: ridge.Labels,
    people: Int[Array, "label"],
    corrects: Float[Array, "label"],
    fit: Fit,
    noise: Scalar,
) -> Reliability:
    """`fit` is that of all the `labels`. One that `corrects` the model is bound to surprise it.

    A single pixel of a mask or a stroke is never doubted, only the person who drew it.
    """
    people, is_named = people % MOST_PEOPLE, (labels.classes >= 0) & (labels.weights > 0)
    others = jnp.maximum(jnp.sum(fit.counts > 0) - 1, 1)
    evidence = is_named * jnp.where(corrects, 0.5, jnp.minimum(labels.weights, 1) ** 2)
    is_single = (labels.weights >= 1) & ~corrects

    given = jax.ops.segment_sum(is_named * labels.weights, people, MOST_PEOPLE)
    # With no one to hold them against, their errors cannot be told from the model's.
    sets_standard = given >= given.sum() / 2

    def judged(chances: Float[Array, "label"]) -> Reliability:
        blind = 0.8 / (1 + others) * corrects
        chances = (blind + (1 - blind) * chances).clip(1e-4, 1 - 1e-4)[:, None]
        likelihood = (1 - _RATES) * chances + _RATES * (1 - chances) / others
        logs = jax.ops.segment_sum(evidence[:, None] * jnp.log(likelihood), people, MOST_PEOPLE)
        odds = jax.nn.softmax(logs + np.log(_PRIOR), where=~sets_standard[:, None] | (_RATES < 0.2))
        by_person = jnp.minimum((1 - _RATES) / (1 - _RATES[2]), 1)
        each = jnp.where(is_single[:, None], chance_right(chances, _RATES, others), by_person)
        trust = jnp.where(is_named, jnp.sum(odds[people] * each, axis=1), 1.0)
        return Reliability(matmul(odds, _RATES), trust)

    folds = people % _FOLDS
    sizes = jax.ops.segment_sum(is_named * labels.weights, folds, _FOLDS)
    is_minor = (sizes > 0) & (sizes < sizes.sum() / 2)
    order, count = jnp.argsort(jnp.where(is_minor, sizes, jnp.inf)), is_minor.sum()

    def leave_out(turn: Integer, chances: Float[Array, "label"]) -> Float[Array, "label"]:
        """The smallest first, and all once more, so that those who err judge the others least."""
        own = folds == order[turn % jnp.maximum(count, 1)]
        rest = labels._replace(trust=judged(chances).trust * ~own)
        return jnp.where(
            own, _held_out(rest, fit_labels(rest, len(fit.counts), noise), others), chances
        )

    turns = jnp.where(count > 1, 2 * count, count)
    chances = jax.lax.fori_loop(0, turns, leave_out, _held_out(labels, fit, others))
    return judged(chances)
