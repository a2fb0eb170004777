"""Scores single objects against the truth. A match has an IoU above a half."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from miml_jax.io.labelled import LabelledFolder
from miml_jax.sources.objects import objects_in
from miml_jax.sources.painting import Painting
from miml_jax.store.checkpoint import Run
from miml_jax.vision.objects import numbered
from miml_jax.vision.relief import Numbers, best_overlaps


class Tally(NamedTuple):
    """Of one image."""

    matches: int
    true: Int[np.ndarray, "object"]  # their areas
    found: Int[np.ndarray, "object"]


def _areas(numbers: Numbers) -> Int[np.ndarray, "object"]:
    areas = np.bincount(numbers.ravel())[1:]
    return areas[areas > 0]


def tally(true: Numbers, found: Numbers) -> Tally:
    return Tally(int(np.sum(best_overlaps(true, found) > 0.5)), _areas(true), _areas(found))


def tallies(run: Run, source: LabelledFolder, name: str, painted: Painting) -> Iterator[Tally]:
    """One, if the image's true objects are known."""
    size = painted.labels.shape
    if (true := source.read_objects(name, (size[0], size[1]))) is not None:
        yield tally(true, numbered(objects_in(painted, run.classes, run.counted()), size))


def object_scores(every: Iterable[Tally]) -> dict[str, float]:
    """F1 over all objects, the mean relative error of an image's count, and the median area's.

    An image without objects has its count's error taken against one.
    """
    if not (images := list(every)):
        return {}
    true, found = (np.concatenate(areas) for areas in list(zip(*images, strict=True))[1:])
    errors = [abs(len(one.found) - len(one.true)) / max(len(one.true), 1) for one in images]
    has_both = len(true) and len(found)
    return {
        "object_f1": 2 * sum(one.matches for one in images) / (len(true) + len(found) or np.nan),
        "count_error": float(np.mean(errors)),
        "median_size_error": float(abs(np.median(found) / np.median(true) - 1))
        if has_both
        else np.nan,
    }
