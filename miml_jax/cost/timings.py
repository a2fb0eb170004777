"""From recorded times, by several annotators and with breaks, to one time for each image."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.cost.models import Parts
from miml_jax.cost.online import is_break
from miml_jax.questions import KINDS, SECONDS

_TAG, _REGION, _SEGMENTATION = range(len(KINDS))
_PRIOR_ROWS = 2  # the default seconds weigh as much as this many timings
_SWEEPS = 200


class Timings(NamedTuple):
    """A row for each timed answer."""

    image: Int[np.ndarray, "row"]  # index
    seconds: Float[np.ndarray, "row"]  # NaN where none was recorded
    annotator: Int[np.ndarray, "row"]  # index
    kind: Int[np.ndarray, "row"]  # index into KINDS

    def rows(self, which: Bool[np.ndarray, "row"]) -> "Timings":
        return Timings(*(column[which] for column in self))


def breaks(timings: Timings) -> Bool[np.ndarray, "row"]:
    """The rows that are too long to be work, beside that annotator's median for that kind."""
    timed = timings.seconds > 0
    usual = np.full(len(timed), np.inf)
    for kind in np.unique(timings.kind[timed]):
        of_kind = timed & (timings.kind == kind)
        usual[of_kind] = np.median(timings.seconds[of_kind])
        for annotator in np.flatnonzero(np.bincount(timings.annotator[of_kind]) >= 5):
            own = of_kind & (timings.annotator == annotator)
            usual[own] = np.median(timings.seconds[own])
    return np.asarray(is_break(timings.seconds, usual))


def real(timings: Timings) -> Timings:
    """Without nulls, zeros and breaks."""
    return timings.rows((timings.seconds > 0) & ~breaks(timings))


def paces(timings: Timings) -> Float[np.ndarray, "row"]:
    """For each row of `real` timings, its annotator's time over the typical annotator's.

    Log seconds are an image's term plus an annotator's, so that someone who skips the hard images
    does not pass for quick. With none shared, it is VG's division by the annotator's mean.
    """
    items = timings.image * len(KINDS) + timings.kind
    logs, pace = np.log(timings.seconds), np.zeros(len(items))

    def means(
        groups: Int[np.ndarray, "row"], values: Float[np.ndarray, "row"], prior: float = 0.0
    ) -> Float[np.ndarray, "row"]:
        return np.bincount(groups, values)[groups] / (np.bincount(groups)[groups] + prior)

    if len(np.unique(timings.annotator)) > 1:
        for _ in range(_SWEEPS):
            level = means(timings.kind, logs - pace)
            level += means(items, logs - pace - level, 0.2)
            pace = means(timings.annotator, logs - level, 0.1)
            pace -= pace.mean()
    return np.exp(pace)


def normalised(timings: Timings) -> Timings:
    """The `real` timings, as the typical annotator would have taken them."""
    timings = real(timings)
    return timings._replace(seconds=timings.seconds / paces(timings))


def per_image(
    timings: Timings, count: int, kind: int = _SEGMENTATION
) -> Float[np.ndarray, "image"]:
    """The mean seconds of one kind for each of `count` images, or NaN where there are none."""
    image, seconds, _, _ = timings.rows(timings.kind == kind)
    rows = np.bincount(image, minlength=count)
    return np.bincount(image, seconds, count) / np.where(rows > 0, rows, np.nan)


def fit_parts(timings: Timings, whole: Float[np.ndarray, "image"]) -> Parts:
    """What `normalised` timings say of tags and regions, given every image's `whole` seconds."""
    tags, regions = (timings.rows(timings.kind == kind) for kind in (_TAG, _REGION))
    tag = (tags.seconds.sum() + _PRIOR_ROWS * SECONDS[_TAG]) / (len(tags.image) + _PRIOR_ROWS)
    count = len(regions.image)
    share = regions.seconds.sum() / whole[regions.image].sum() if count else 1.0
    return Parts(*np.array([tag, share, count / (count + _PRIOR_ROWS)], np.float32))
