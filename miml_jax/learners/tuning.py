"""Chooses the kernel's width and the regularisation by cross-validation over bags."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from miml_jax import mlmil, ridge
from miml_jax.bags import UNKNOWN, UNLABELLED, Annotations, Bags, take
from miml_jax.errors import InputError
from miml_jax.kernels import default_kernel
from miml_jax.learners import metrics
from miml_jax.msk import learner as msk

# Multiples of the defaults. The default comes first, and so wins a tie.
SHARPNESS, STRENGTH = (1.0, 0.3, 3.0), (1.0, 0.1, 10.0)


def scaled(settings: Any, bags: Bags, kernel: str, sharpness: float, strength: float) -> Any:
    """Settings whose kernel is sharper, and fit tighter, by these factors."""
    settings = settings._replace(kernel=default_kernel(bags, kernel, sharpness))
    if isinstance(settings, ridge.Settings):
        return settings._replace(noise=settings.noise / strength)
    if isinstance(settings, mlmil.Settings):
        return settings._replace(c=strength * settings.c)
    return settings._replace(c=strength * msk.default_c(settings.kernel, bags))


def cross_validate(
    fit: Callable[..., Any],
    settings: Any,
    bags: Bags,
    annotations: Annotations,
    kernel: str = "rbf",
    folds: int = 3,
) -> tuple[float, float]:
    """The `sharpness` and `strength` for `scaled` that predict held-out annotations best.

    The score is class accuracy over labelled regions if there are any, and otherwise bag AUROC.
    """
    annotated = np.flatnonzero(
        (annotations.tags != UNKNOWN).any(1) | (annotations.regions != UNLABELLED).any(1)
    )
    if len(annotated) < 2 * folds:
        raise InputError(
            f"Cross-validation needs {2 * folds} annotated bags, not {len(annotated)}."
        )
    if isinstance(settings, msk.Settings) and settings.rounds is None:
        settings = settings._replace(rounds=msk.ROUNDS)  # or every trial would search again
    order = np.random.default_rng(0).permutation(annotated)
    parts = np.array_split(order, folds)
    truth = take(annotations, order)
    counts = truth.regions[..., None] == np.arange(annotations.tags.shape[1])

    def held_out(choice: tuple[float, float]) -> float:
        trial, regions, of_bags = scaled(settings, bags, kernel, *choice), [], []
        for part in parts:
            # Hiding annotations, rather than dropping bags, keeps the shapes of all folds alike.
            hidden = np.isin(np.arange(len(bags.mask)), part)[:, None]
            rest = Annotations(
                np.where(hidden, UNKNOWN, annotations.tags).astype(np.int8),
                np.where(hidden, UNLABELLED, annotations.regions).astype(np.int32),
            )
            model, test = fit(bags, rest, trial), take(bags, part)
            regions.append(model.posteriors(test.features))
            of_bags.append(model.bag_posteriors(test))
        scores = metrics.score(np.concatenate(regions), np.concatenate(of_bags), truth, counts)
        by_region = counts.any() and counts.shape[-1] > 1
        return np.nan_to_num(scores["region_class_accuracy" if by_region else "bag_auroc"])

    return max(product(SHARPNESS[: 1 if kernel == "linear" else None], STRENGTH), key=held_out)
