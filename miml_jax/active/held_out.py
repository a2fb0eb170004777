"""Scores a state on bags outside its pool, at every step of a run."""

from collections.abc import Callable
from typing import Any

import jax
from jaxtyping import Float

from miml_jax import ridge, scores
from miml_jax.active.state import State
from miml_jax.bags import Annotations
from miml_jax.errors import InputError
from miml_jax.kernels import as_pytree
from miml_jax.numerics import nystrom
from miml_jax.numerics.arrays import Array, matmul
from miml_jax.pixels import AnyBags, PixelTruth

Metric = Callable[[scores.PerClass, scores.PerClass], Any]


def _of_ridge(
    metric: Metric, embedded: Float[Array, "bag region rank"], counts: scores.PerClass, state: State
) -> Any:
    logits = state.settings.sharpness * matmul(embedded, state.weights)
    return metric(ridge.among(logits, state.belief.counts > 0)[..., :-1], counts)


def _of_any_learner(
    metric: Metric,
    features: Float[Array, "bag region feature"],
    counts: scores.PerClass,
    state: State,
) -> Any:
    return metric(state.model().posteriors(features), counts)


def held_out_score(
    state: State,
    bags: AnyBags,
    truth: Annotations | PixelTruth | Float[Array, "bag region classes"],
    metric: Metric = scores.class_accuracy,
) -> Callable[[State], Any]:
    """A `score` for the runs that begin at `state`, or at any other with its pool and kernel.

    `truth` is the annotations of the held-out `bags`, or their instances' true pixel counts.
    Where the kernel is fixed, the bags go through its map once, and a score is one small product.
    """
    counts = scores.label_counts(truth) if isinstance(truth, Annotations | PixelTruth) else truth
    if counts.shape != (wanted := (*bags.mask.shape, state.annotations.tags.shape[1])):
        raise InputError(f"The truth of these bags has shape {wanted}, not {counts.shape}.")
    counts, metric = counts * bags.mask[..., None], as_pytree(metric)
    if state.learner is not None or state.method.learns_kernel or state.method.guessed_labels:
        return jax.tree_util.Partial(_of_any_learner, metric, bags.features, counts)
    embedded = nystrom.embed(state.space.feature_map, bags.features)
    return jax.tree_util.Partial(_of_ridge, metric, embedded, counts)
