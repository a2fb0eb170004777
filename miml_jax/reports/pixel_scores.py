"""Scores masks against the truth, pixel by pixel. Void pixels are left out."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from miml_jax.errors import InputError
from miml_jax.io.dataset import Dataset
from miml_jax.io.images import LabelMap, Places, rescale_places
from miml_jax.io.labelled import LabelledFolder
from miml_jax.io.masks import report_unknown
from miml_jax.learners import Model
from miml_jax.learners.metrics import confusion
from miml_jax.numerics.arrays import in_blocks
from miml_jax.pixels import presence
from miml_jax.reports.evaluation import Scores, region_scores
from miml_jax.reports.object_scores import Tally, object_scores, tallies
from miml_jax.reports.prediction import for_images, predicted_masks
from miml_jax.sources.image_files import ImageFile, image_file, leaving_out
from miml_jax.sources.network_describer import describer_for
from miml_jax.sources.oddities import reported
from miml_jax.sources.painting import likeliest
from miml_jax.sources.workers import each_image
from miml_jax.store.checkpoint import Run


def _masked(source: LabelledFolder) -> list[str]:
    if not (names := [name for name in source.names if name in source.masks]):
        raise InputError("None of the test images has a mask.")
    return names


class Judged(NamedTuple):
    table: Float[np.ndarray, "classes outputs"]  # `metrics.confusion`
    images: int
    objects: dict[str, float]  # `object_scores`, if the true objects are known


def judge_masks(
    run: Run,
    source: LabelledFolder,
    weights: str | None = None,
    cache: str | Path | None = None,
    compares: bool = False,
) -> Judged:
    """The very masks and objects that `miml predict` draws."""
    classes, unknown, names = len(run.classes), set[str](), _masked(source)
    table, count, objects = np.zeros((classes, classes + 1)), 0, list[Tally]()
    run, is_counted = for_images(run, source.folder, names), bool(source.classes.counted)
    found = predicted_masks(run, source.folder, names, weights, cache, None, is_counted, compares)
    for name, painted in reported(found, run.recipe):
        if (truth := source.read_mask(name, painted.labels.shape, unknown)) is not None:
            table, count = table + confusion(truth, painted.labels, classes), count + 1
            objects += tallies(run, source, name, painted)
    report_unknown(unknown)
    return Judged(table, count, object_scores(objects))


def bag_scores(run: Run, test: Dataset, weights: str | None, cache: str | None) -> Scores:
    """A model of pixels on a bags file, whose images it needs: each region has its pixels' mean."""
    if test.folder is None or test.region_maps is None:
        raise InputError("The run was learned on pixels, and these bags have no images.")
    describer, maps = describer_for(run.recipe, run.model, cache, weights), test.region_maps
    posteriors, shown = np.zeros(test.pixels.shape), np.zeros(test.truth.tags.shape)

    def describe(name: str) -> None:
        bag, image = test.names.index(name), image_file(Path(str(test.folder), name))
        places = np.random.default_rng(0).integers(image.size, size=(4096, 2))
        probabilities = in_blocks(run.model.posteriors, describer.features(image, places))
        rows, columns = rescale_places(places, image.size, maps[bag].shape[1:]).T
        regions = maps[bag][:, rows, columns]
        members = (regions[..., None] == np.arange(len(posteriors[bag]))).any(axis=0)
        posteriors[bag] = members.T @ probabilities / np.maximum(members.sum(axis=0), 1)[:, None]
        shown[bag] = presence(probabilities)

    list(each_image(describe, test.folder, test.names, "Describing"))
    return region_scores(posteriors, shown, test)


class TestPixels(NamedTuple):
    """A sample of the test images' pixels, on which a model is scored in a fraction of a second."""

    features: Float[np.ndarray, "pixel feature"]
    labels: Int[np.ndarray, "pixel"]
    weights: Float[np.ndarray, "pixel"]  # how many pixels each stands for

    def confusion(self, model: Model) -> Float[np.ndarray, "classes outputs"]:
        """An unbiased estimate of the table of `judge_masks`."""
        posteriors = in_blocks(model.posteriors, self.features)
        return confusion(self.labels, likeliest(posteriors), posteriors.shape[1], self.weights)


def _strata(truth: LabelMap, count: int, random: np.random.Generator) -> Iterator[tuple]:
    """For each class, pixels in proportion to the root of its area, and what each stands for."""
    areas = np.bincount(truth[truth >= 0])
    for label in np.flatnonzero(areas):
        drawn = min(
            int(np.ceil(count * np.sqrt(areas[label]) / np.sqrt(areas).sum())), areas[label]
        )
        chosen = random.choice(np.flatnonzero(truth == label), drawn, replace=False)
        yield chosen, np.full(drawn, areas[label] / drawn)


def sample_test_pixels(
    features: Callable[[ImageFile, Places], Float[np.ndarray, "pixel feature"]],
    source: LabelledFolder,
    count: int = 250_000,
) -> TestPixels:
    """About `count` pixels, stratified by image and by true class, with their `features`."""
    names, unknown = _masked(source), set[str]()

    @leaving_out
    def sample(name: str) -> TestPixels | None:
        image = image_file(source.folder / name)
        if (truth := source.read_mask(name, image.size, unknown)) is None or truth.max() < 0:
            return None
        random = np.random.default_rng(int(image.content[:16], 16))
        strata = _strata(truth, max(count // len(names), 16), random)
        chosen, weights = map(np.concatenate, zip(*strata, strict=True))
        places = np.column_stack(np.unravel_index(chosen, truth.shape))
        return TestPixels(features(image, places), truth.ravel()[chosen], weights)

    parts = [part for part in each_image(sample, source.folder, names, "Describing tests") if part]
    report_unknown(unknown)
    if not parts:
        raise InputError("The masks of the test images hold no class.")
    return TestPixels(*map(np.concatenate, zip(*parts, strict=True)))
