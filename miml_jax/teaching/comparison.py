"""How a network compares with the run that taught it, on the images that were held back."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from miml_jax.errors import InputError
from miml_jax.io.images import resize_labels
from miml_jax.learners.metrics import confusion, mean_defined, overlap_scores
from miml_jax.reports.object_scores import Tally, object_scores, tally
from miml_jax.sources.image_files import ImageFile, image_file
from miml_jax.sources.network_describer import describer_for
from miml_jax.sources.objects import paint_objects
from miml_jax.sources.painting import paint_pixels
from miml_jax.store.checkpoint import Run
from miml_jax.teaching.lessons import Lesson, Taken, Teacher

# The mean IoU by which a network may trail. By the run's own probabilities, one that is as good
# as the run trails it by about 0.09, since the two err in different places.
_LEVEL_BY_PEOPLE, _LEVEL_BY_THE_RUN = 0.015, 0.12
_CLASS_TIMES = 2.5  # so many times that, for a single class
_TIMED = 2  # images


def _means(iou: Float[np.ndarray, "2 classes"]) -> tuple[float, float]:
    """Over the classes that either has."""
    shown = np.nan_to_num(iou)[:, ~np.isnan(iou).all(axis=0)]
    return mean_defined(shown[0]), mean_defined(shown[1])


class Comparison(NamedTuple):
    """Each pair has the network's figure, and then the run's. A class that is not shown has NaN."""

    classes: tuple[str, ...]
    quick: bool
    steps: int
    planned_steps: int
    minutes: float  # of this call, until the network was saved
    learned_images: int
    held_back_images: int  # 0 for a pool of one, which is then compared on that
    by_people: float  # the share of their pixels that people have named
    iou: Float[np.ndarray, "2 classes"]  # against people's pixels, and the run's odds elsewhere
    error: float  # the standard error of the difference of their means, or 0 for one image
    answered: Float[np.ndarray, "classes"]  # pixels that people have named
    right: Float[np.ndarray, "2 classes"]  # the share of those that each gets right
    object_f1: float  # of the network, against people's objects, and the run's elsewhere
    seconds: tuple[float, float]  # for an image, from file to mask

    def means(self) -> tuple[float, float]:
        return _means(self.iou)

    def _level(self) -> float:
        return float(np.interp(self.by_people, (0, 1), (_LEVEL_BY_THE_RUN, _LEVEL_BY_PEOPLE)))

    def trails(self) -> bool:
        """On these images, which may be too few to say more."""
        return bool(np.diff(self.means())[0] > self._level())

    def is_worse(self) -> bool:
        return bool(np.diff(self.means())[0] > self._level() + self.error)

    def worse_classes(self) -> list[str]:
        lost = np.diff(np.nan_to_num(self.iou), axis=0)[0] > _CLASS_TIMES * self._level()
        return [self.classes[label] for label in np.flatnonzero(lost)]

    def to_json(self) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            if not isinstance(value, float | np.ndarray):
                return value
            return np.where(np.isnan(value), np.array(None), value).tolist()

        found = {name: plain(value) for name, value in self._asdict().items()}
        return found | {"seconds": plain(np.array(self.seconds)), "is_worse": self.is_worse()}


def _seconds(run: Run, images: Sequence[ImageFile], weights: str | None) -> float:
    """With no cache. The first image only loads and compiles."""
    describer, taken = describer_for(run.recipe, run.model, None, weights), []
    for number, image in enumerate([images[0], *images[:_TIMED]]):
        began = time.perf_counter()
        describer.forget()
        paint_pixels(describer, image_file(image.path), run.model)
        taken += [time.perf_counter() - began] * (number > 0)
    return float(np.mean(taken))


def _tables(lesson: Lesson, painted: np.ndarray, classes: int) -> Float[np.ndarray, "2 _ _"]:
    """A `confusion` with "none" as a class: against all labels, and against people's."""
    labels, named = lesson.labels.astype(np.int16), lesson.by_people()
    shares = lesson.weights / np.maximum(lesson.weights.sum(axis=-1, keepdims=True), 1)
    every = confusion(labels, painted[..., None].repeat(2, -1), classes + 1, shares)
    return np.stack([every, confusion(labels[named, 0], painted[named], classes + 1)])


def _iou(tables: Float[np.ndarray, "2 _ _"]) -> Float[np.ndarray, "2 classes"]:
    return np.stack([overlap_scores(own)["iou"][:-1] for own in tables])


def error_of_lead(tables: Float[np.ndarray, "image 2 _ _"]) -> float:
    """By the jackknife: how much the difference moves as each image is left out."""
    if len(tables) < 2:
        return 0.0
    leads = [np.diff(_means(_iou(others))) for others in tables.sum(axis=0) - tables]
    return float(np.sqrt(len(tables) - 1) * np.std(np.nan_to_num(leads)))


def compare(
    student: Run, teacher: Teacher, held_back: Taken, weights: str | None
) -> dict[str, Any]:
    """The fields of a `Comparison` that are measured."""
    classes, run = len(student.classes), teacher.subject.run
    describer = describer_for(
        student.recipe, student.model, teacher.subject.describer.store, weights
    )
    by_image, objects = np.zeros((len(held_back), 2, 2, classes + 1, classes + 2)), list[Tally]()
    for tables, (image, lesson) in zip(by_image, held_back.items(), strict=True):
        size = lesson.planes.shape[:2]
        own = paint_pixels(describer, image, student.model, size).labels
        for side, painted in enumerate((np.where(own < 0, classes, own), lesson.painted)):
            tables[side] = _tables(lesson, painted.astype(np.int16), classes)
        if student.counted():
            found = paint_objects(describer, image, student.model)
            objects.append(tally(lesson.objects, resize_labels(found, size)))
    try:
        seconds = tuple(_seconds(one, list(held_back), weights) for one in (student, run))
    except InputError as error:
        logging.getLogger(__name__).warning("The speeds cannot be compared: %s", error)
        seconds = math.nan, math.nan
    tables = by_image.sum(axis=0)
    return {
        "by_people": float(tables[0, 1].sum() / tables[0, 0].sum()),
        "iou": _iou(tables[:, 0]),
        "error": error_of_lead(by_image[:, :, 0]),
        "answered": tables[0, 1].sum(axis=1)[:-1],
        "right": np.stack([overlap_scores(own)["recall"][:-1] for own in tables[:, 1]]),
        "object_f1": object_scores(objects).get("object_f1", math.nan),
        "seconds": seconds,
    }
