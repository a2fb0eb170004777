"""Scores a model on a data set."""

import logging
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from miml_jax.bags import UNKNOWN, UNLABELLED, labels
from miml_jax.errors import InputError
from miml_jax.io.bands import scaling_in
from miml_jax.io.dataset import Dataset
from miml_jax.learners import Model, metrics
from miml_jax.numerics.arrays import Array
from miml_jax.sources.regions.paint import blend
from miml_jax.store.checkpoint import Run

_KEPT = 0.05  # the share of a class's pixels that must lie in regions that it wins


class Scores(NamedTuple):
    """A score that the test labels cannot give is NaN."""

    overall: dict[str, float]
    by_class: dict[str, Float[np.ndarray, "classes"]]  # `metrics.overlap_scores`


def confusion_scores(
    table: Float[np.ndarray, "classes outputs"], others: dict[str, float] | None = None
) -> Scores:
    """From a `metrics.confusion`. The mean IoU comes after the `others`."""
    overall = {name: x for name, x in (others or {}).items() if name != "mean_iou"}
    return Scores(overall | metrics.table_scores(table), metrics.overlap_scores(table))


def region_scores(
    posteriors: Float[Array, "bag region classes"],
    bag_posteriors: Float[Array, "bag classes"],
    test: Dataset,
) -> Scores:
    """`metrics.score`, with each whole region under one label."""
    scores = metrics.score(posteriors, bag_posteriors, test.truth, test.pixels)
    scores["coarse_class_accuracy"] = scores["class_accuracy"]
    return confusion_scores(metrics.part_confusion(labels(posteriors), test.pixels), scores)


def scores_of(model: Model, test: Dataset) -> Scores:
    """`region_scores`, but with pixels labelled by superpixel where there are any.

    That is close to the masks that `predict` draws. `coarse_class_accuracy` keeps to the regions.
    """
    posteriors = np.asarray(model.posteriors(test.bags.features))
    scores = region_scores(posteriors, model.bag_posteriors(test.bags), test)
    if (parts := test.superpixels) is None:
        return scores
    tokens = test.recipe.features == "dinov2"
    fine = np.asarray(model.posteriors(parts.features.astype(np.float32, copy=False)))
    blended = [blend(*rows, tokens) for rows in zip(posteriors, fine, parts.parents, strict=True)]
    table = metrics.part_confusion(labels(np.stack(blended)), parts.pixels)
    return confusion_scores(table, scores.overall)


def warn_of_lost_classes(dataset: Dataset) -> None:
    """Names the classes that the masks show, and that one label a region cannot."""
    owns = dataset.truth.regions[..., None] == np.arange(len(dataset.classes))
    shown, kept = dataset.pixels.sum(axis=(0, 1)), (dataset.pixels * owns).sum(axis=(0, 1))
    if lost := [dataset.classes[label] for label in np.flatnonzero(kept < _KEPT * shown)]:
        logging.getLogger(__name__).warning(
            "Too thin or small for regions: %s. Each is in the masks, but wins no region, or next "
            "to none, so a model of these bags will miss it. Learn from pixels instead, with "
            "`miml fit --images` or `miml simulate --images`.",
            ", ".join(lost),
        )


def check_labelled(dataset: Dataset, role: str) -> None:
    """Refuses bags of which nothing is known. `role` says what they were to be used as."""
    if (dataset.truth.tags == UNKNOWN).all() and (dataset.truth.regions == UNLABELLED).all():
        raise InputError(
            f"None of the {role} bags has labels. Prepare them with --masks or --tags."
        )


def check_classes(run: Run, classes: tuple[str, ...]) -> None:
    if run.classes != classes:
        raise InputError(
            f"The run's classes are {', '.join(run.classes)}, but those of the test set are "
            f"{', '.join(classes)}. Give both the same --classes."
        )


def check_fits(run: Run, dataset: Dataset) -> None:
    """Refuses bags that the run's model would silently misread."""
    check_classes(run, dataset.classes)
    if len({r.options.get("sha256") for r in (run.recipe, dataset.recipe)} - {None}) > 1:
        raise InputError("The run and the bags were described with different DINOv2 weights.")
    theirs = (dataset.recipe.features, dataset.bags.features.shape[-1])
    if (run.recipe.features, run.num_features) != theirs:
        raise InputError(
            f"The run was learned on {run.num_features} {run.recipe.features} features, but the "
            f"bags have {theirs[1]} {theirs[0]} features."
        )
    own, theirs_scaled = (scaling_in(r.options) for r in (run.recipe, dataset.recipe))
    if own.range and theirs_scaled.range and own.range != theirs_scaled.range:
        logging.getLogger(__name__).warning(
            "The bags' images were scaled by another range. Prepare them with --range %g,%g.",
            *own.range,
        )
    for name, array in run.recipe.arrays.items():
        if not np.array_equal(array, dataset.recipe.arrays.get(name, ())):
            raise InputError(
                f"The run and the bags have different {name}, learned from different images. "
                "Prepare training and test images together, and part them with lists."
            )
