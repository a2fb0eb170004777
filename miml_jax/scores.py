"""Scores that trace: of regions' posteriors against how much of each class is truly in them.

`counts` are true pixels, as in a bags file's `pixels`, or `label_counts` of annotations. Each is a
mean over the classes that are true, or for `mean_iou` true or predicted.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Float

from miml_jax.bags import Annotations, labels
from miml_jax.numerics.arrays import Array, Scalar
from miml_jax.pixels import PixelTruth

__all__ = ["class_accuracy", "label_counts", "log_loss", "mean_iou", "soft_accuracy"]

PerClass = Float[Array, "*batch classes"]


def label_counts(truth: Annotations | PixelTruth) -> Float[Array, "bag region classes"]:
    """One for the class of each labelled region."""
    return jax.nn.one_hot(truth.regions, truth.tags.shape[-1])


def _totals(values: PerClass) -> Float[Array, "classes"]:
    return jnp.sum(values.reshape(-1, values.shape[-1]), axis=0)


def _mean_share(parts: Float[Array, "classes"], wholes: Float[Array, "classes"]) -> Scalar:
    return jnp.mean(parts / jnp.where(wholes > 0, wholes, 1.0), where=wholes > 0)


def _predicted(posteriors: PerClass) -> PerClass:
    return jax.nn.one_hot(labels(posteriors), posteriors.shape[-1])


def soft_accuracy(posteriors: PerClass, counts: PerClass) -> Scalar:
    """The probability of the true class: `class_accuracy` made smooth, for gradients."""
    return _mean_share(_totals(posteriors * counts), _totals(counts))


def class_accuracy(posteriors: PerClass, counts: PerClass) -> Scalar:
    """The recall."""
    return soft_accuracy(_predicted(posteriors), counts)


def log_loss(posteriors: PerClass, counts: PerClass) -> Scalar:
    """`−log p` of the true class. An unseen class counts as a probability of a thousandth."""
    return soft_accuracy(-jnp.log(posteriors + 1e-3), counts)


def mean_iou(posteriors: PerClass, counts: PerClass) -> Scalar:
    """`right / (true + predicted − right)`."""
    predicted = _predicted(posteriors)
    right, claimed = _totals(predicted * counts), _totals(predicted * counts.sum(-1, keepdims=True))
    return _mean_share(right, _totals(counts) + claimed - right)
