"""Scores a model on a data set."""

import numpy as np

from miml_jax import metrics
from miml_jax.bags import UNKNOWN, UNLABELLED
from miml_jax.errors import InputError
from miml_jax.io.dataset import Dataset
from miml_jax.learners import Model
from miml_jax.store.checkpoint import Run
from miml_jax.vision.paint import blend


def evaluate(model: Model, test: Dataset) -> dict[str, float]:
    """The scores of `metrics.score`, with pixels labelled by superpixel where there are any.

    That is close to the masks that `predict` draws. `coarse_class_accuracy` gives each whole
    region one label.
    """
    posteriors = np.asarray(model.posteriors(test.bags.features))
    scores = metrics.score(posteriors, model.bag_posteriors(test.bags), test.truth, test.pixels)
    scores["coarse_class_accuracy"] = scores["class_accuracy"]
    if (parts := test.superpixels) is None:
        return scores
    tokens = test.recipe.features == "dinov2"
    fine = np.asarray(model.posteriors(parts.features.astype(np.float32, copy=False)))
    blended = [blend(*rows, tokens) for rows in zip(posteriors, fine, parts.parents, strict=True)]
    return scores | metrics.pixel_scores(np.stack(blended), parts.pixels)


def check_labelled(dataset: Dataset, role: str) -> None:
    """Refuses bags of which nothing is known. `role` says what they were to be used as."""
    if (dataset.truth.tags == UNKNOWN).all() and (dataset.truth.regions == UNLABELLED).all():
        raise InputError(
            f"None of the {role} bags has labels. Prepare them with --masks or --tags."
        )


def check_fits(run: Run, dataset: Dataset) -> None:
    """Refuses bags that the run's model would silently misread."""
    if run.classes != dataset.classes:
        raise InputError(
            f"The run's classes are {', '.join(run.classes)}, but those of the bags are "
            f"{', '.join(dataset.classes)}. Prepare the bags with the same --classes."
        )
    theirs = (dataset.recipe.features, dataset.bags.features.shape[-1])
    if (run.recipe.features, run.num_features) != theirs:
        raise InputError(
            f"The run was learned on {run.num_features} {run.recipe.features} features, but the "
            f"bags have {theirs[1]} {theirs[0]} features."
        )
    for name, array in run.recipe.arrays.items():
        if not np.array_equal(array, dataset.recipe.arrays.get(name, ())):
            raise InputError(
                f"The run and the bags have different {name}, learned from different images. "
                "Prepare training and test images together, and part them with lists."
            )
