"""Scores of posteriors against the truth. Void pixels are left out; every region is scored."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped
from scipy.stats import rankdata

from miml_jax.bags import NO_CLASS, PRESENT, UNKNOWN, Annotations, labels
from miml_jax.numerics.arrays import Array


def auroc(scores: Float[Array, "example"], positive: Bool[Array, "example"]) -> float:
    """The area under the ROC curve, or NaN if either side is empty."""
    hits, misses = int(np.sum(positive)), int(np.sum(~positive))
    if not hits or not misses:
        return np.nan
    return float((rankdata(scores)[positive].sum() - hits * (hits + 1) / 2) / (hits * misses))


def recalls(
    predicted: Int[Array, "*part"], counts: Shaped[Array, "*part classes"]
) -> Float[np.ndarray, "classes"]:
    """Each class's share of its `counts` that `predicted` gets right."""
    counts = np.reshape(counts, (-1, counts.shape[-1])).astype(float)
    right = np.reshape(predicted, (-1, 1)) == np.arange(counts.shape[1])
    total = counts.sum(axis=0)
    return (counts * right).sum(axis=0) / np.where(total > 0, total, np.nan)


def mean_defined(values: Shaped[Array, "..."] | Sequence[float]) -> float:
    """The mean of the values that are not NaN, or NaN."""
    values = np.asarray(values, float)
    return float(np.nanmean(values)) if not np.isnan(values).all() else np.nan


def confusion(
    truth: Int[np.ndarray, "*pixel"],
    predicted: Int[np.ndarray, "*pixel"],
    classes: int,
    weights: Shaped[Array, "*pixel"] | None = None,
) -> Float[np.ndarray, "classes outputs"]:
    """Counts by true and by predicted class, with "no class" last. Negative truths are void."""
    counted = truth >= 0
    cells = truth[counted].astype(np.intp) * (classes + 1)
    cells += np.where(predicted < 0, classes, predicted)[counted]
    weights = None if weights is None else weights[counted]
    return np.bincount(cells, weights, classes * (classes + 1)).reshape(classes, -1).astype(float)


def part_confusion(
    predicted: Int[Array, "*part"], counts: Shaped[Array, "*part classes"]
) -> Float[np.ndarray, "classes outputs"]:
    """`confusion` where each part has one label, and `counts` of its true pixels."""
    truth = np.broadcast_to(np.arange(counts.shape[-1]), counts.shape)
    each = np.broadcast_to(np.asarray(predicted)[..., None], counts.shape)
    return confusion(truth, each, counts.shape[-1], counts)


def overlap_scores(
    table: Float[np.ndarray, "classes outputs"],
) -> dict[str, Float[np.ndarray, "classes"]]:
    """Each class's scores from a `confusion`. One that would divide by zero is NaN.

    iou = right / (true + predicted − right),    dice = 2 right / (true + predicted)
    """
    right, true, predicted = np.diagonal(table), table.sum(axis=1), table.sum(axis=0)[:-1]
    wholes = {"iou": true + predicted - right, "dice": (true + predicted) / 2}
    wholes |= {"precision": predicted, "recall": true}
    return {name: right / np.where(whole > 0, whole, np.nan) for name, whole in wholes.items()}


def table_scores(table: Float[np.ndarray, "classes outputs"]) -> dict[str, float]:
    """The means of a `confusion`. The mean IoU is over the classes that are true or predicted."""
    scores = overlap_scores(table)
    return {
        "class_accuracy": mean_defined(scores["recall"]),
        "accuracy": float(np.trace(table) / table.sum()) if table.any() else np.nan,
        "mean_iou": mean_defined(scores["iou"]),
    }


def pixel_scores(
    posteriors: Float[Array, "bag region classes"], pixels: Shaped[Array, "bag region classes"]
) -> dict[str, float]:
    """`table_scores`, given the counts of each region's true `pixels`."""
    return table_scores(part_confusion(np.asarray(labels(posteriors)), pixels))


def score(
    posteriors: Float[Array, "bag region classes"],
    bag_posteriors: Float[Array, "bag classes"],
    truth: Annotations,
    pixels: Shaped[Array, "bag region classes"],
) -> dict[str, float]:
    """All scores. Those that the truth cannot give, such as pixel scores from tags, are NaN."""
    posteriors, bag_posteriors = np.asarray(posteriors), np.asarray(bag_posteriors)
    predicted, classes = np.asarray(labels(posteriors)), np.arange(posteriors.shape[-1])
    labelled = (truth.regions >= 0) | (truth.regions == NO_CLASS)
    regions, has_tag = truth.regions[labelled], truth.tags != UNKNOWN
    present = truth.tags == PRESENT
    return {
        **pixel_scores(posteriors, pixels),
        "region_class_accuracy": mean_defined(
            recalls(predicted[labelled], regions[:, None] == classes)
        ),
        "region_accuracy": mean_defined(predicted[labelled] == regions),
        "region_auroc": mean_defined(
            [auroc(posteriors[labelled, c], regions == c) for c in classes]
        ),
        "bag_auroc": mean_defined(
            [auroc(bag_posteriors[has_tag[:, c], c], present[has_tag[:, c], c]) for c in classes]
        ),
        "bag_accuracy": mean_defined(((bag_posteriors > 0.5) == present)[has_tag]),
    }
