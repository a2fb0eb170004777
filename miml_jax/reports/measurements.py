"""Areas and objects of whole images, from their masks."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from miml_jax.counts import Counts
from miml_jax.io.images import resize_labels
from miml_jax.io.origins import Origin
from miml_jax.io.rulers import Ruler
from miml_jax.io.tiff_values import Values
from miml_jax.quality import Interval
from miml_jax.reports.mask_files import doubt_of
from miml_jax.reports.object_sizes import MeasuredObject, measured, sums_of
from miml_jax.reports.whole_objects import Finder, Painted, WholeObjects
from miml_jax.sources.describer import size_within
from miml_jax.sources.oddities import WORDS, Oddities
from miml_jax.sources.painting import Painting
from miml_jax.store.checkpoint import Run
from miml_jax.store.drawings import pack_labels
from miml_jax.vision.objects import Separation
from miml_jax.vision.seams import Piece

_PREVIEW = 480
_EVEN = 0.01  # by which pixels' areas may differ, for a check's shares to be those of the area


def group_of(name: str) -> str:
    """An image's sub-folder."""
    return posixpath.dirname(name)


class Cover(NamedTuple):
    """Of an image or a window. What has no data is in none of it."""

    name: str
    pixels: int
    area: float
    counts: Int[np.ndarray, "classes"]  # of pixels
    areas: Float[np.ndarray, "classes"]
    doubt: float  # the share of its pixels that the model expects to be wrong
    oddities: Oddities
    preview: bytes  # the mask, small and packed


class MeasuredImage(NamedTuple):
    origin: Origin
    ruler: Ruler
    cover: Cover  # with the name and the preview of its most doubtful window
    objects: list[MeasuredObject]

    @property
    def name(self) -> str:
        return self.origin.name

    def shares(self) -> Float[np.ndarray, "classes"]:
        return self.cover.areas / (self.cover.area or 1)


class Survey(NamedTuple):
    folder: Path
    run: Run
    images: list[MeasuredImage]
    separation: Separation
    sentences: Sequence[str]  # on the pixel sizes
    counts: Counts | None = None  # by the check's windows

    @property
    def unit(self) -> str:
        return self.images[0].ruler.size.unit

    def area(self) -> float:
        return sum(image.cover.area for image in self.images)

    def is_even(self) -> bool:
        """Whether all pixels have much the same area."""
        rulers = {image.name: image.ruler for image in self.images}.values()
        areas = [x.size.height * x.size.width if x.grid is None else x.grid[1] for x in rulers]
        return bool(max(map(np.max, areas)) <= (1 + _EVEN) * min(map(np.min, areas)))


def _cover(name: str, painted: Painting, origin: Origin, ruler: Ruler) -> Cover:
    labels, classes = painted.labels, len(painted.presence)
    valid = np.broadcast_to(True, labels.shape) if painted.valid is None else painted.valid
    counts = np.array([np.count_nonzero(labels == label) for label in range(classes)])
    areas = [n and ruler.area(labels == k, *origin.corner()) for k, n in enumerate(counts.tolist())]
    assert painted.probabilities is not None
    pixels = int(np.count_nonzero(valid))
    return Cover(
        name,
        pixels,
        ruler.area(valid, *origin.corner()),
        counts,
        np.array(areas, float),
        float(doubt_of(painted.probabilities).mean()) * labels.size / max(pixels, 1),
        np.zeros(len(WORDS), bool) if painted.oddities is None else painted.oddities,
        pack_labels(resize_labels(labels, size_within(labels.shape, _PREVIEW))),  # type: ignore[arg-type]
    )


def _summed(covers: Sequence[Cover]) -> Cover:
    pixels, area = sum(one.pixels for one in covers), sum(one.area for one in covers)
    counts, areas = np.sum([x.counts for x in covers], 0), np.sum([x.areas for x in covers], 0)
    doubt = sum(one.doubt * one.pixels for one in covers) / max(pixels, 1)
    oddities = np.any([one.oddities for one in covers], axis=0)
    shown = max(covers, key=lambda one: one.doubt * one.pixels)
    return Cover(shown.name, pixels, area, counts, areas, doubt, oddities, shown.preview)


def measure(
    parts: Painted,
    origins: Mapping[str, Origin],
    ruler: Ruler,
    finder: Finder,
    read: Callable[[str], Values],
    found: Callable[[Origin, Sequence[Piece], MeasuredObject, int], None],
) -> MeasuredImage:
    """One whole image, from its `parts`. Each object is told to `found`, with its number."""
    covers, objects, whole = list[Cover](), list[MeasuredObject](), None

    def add(every: Iterable[list[Piece]]) -> None:
        for pieces in every:
            objects.append(measured(pieces, ruler, size))
            found(origin, pieces, objects[-1], len(objects))

    for name, painted in parts:
        origin = origins[name]
        size = origin.whole_size() if origin.window else painted.labels.shape
        whole = whole or WholeObjects(finder, origin)
        covers.append(_cover(name, painted, origin, ruler))
        if covers[-1].pixels:
            by_gaps = None if painted.valid is None else ndimage.binary_dilation(~painted.valid)
            sums = partial(sums_of, values=read(name), by_gaps=by_gaps, origin=origin, ruler=ruler)
            add(whole.within(origin, painted, sums))
    assert whole
    add(whole.across_windows())
    return MeasuredImage(origin, ruler, _summed(covers), objects)


class Shares(NamedTuple):
    """Each class's, by a check."""

    of_nameable: Interval
    of_all: Interval


def totals(survey: Survey, checked: Shares | None) -> Iterator[dict[str, Any]]:
    """For each class: what the masks show, and what the check makes of that."""
    areas, whole = sum(image.cover.areas for image in survey.images), survey.area()
    labels = [one.label for image in survey.images for one in image.objects]
    counts = np.bincount(np.array(labels, int), minlength=len(survey.run.classes)).tolist()
    # The check weighs every pixel alike, so it says nothing of areas where their sizes differ.
    is_even = survey.is_even()
    for label, (name, area) in enumerate(
        zip(survey.run.classes, np.ravel(areas).tolist(), strict=True)
    ):
        row = {"class": name, "area": area, "share": area / (whole or 1), "objects": counts[label]}
        for at, end in enumerate(("", "_low", "_high")):
            row[f"checked_share{end}"] = checked and float(checked.of_nameable[at][label])
        for at, end in enumerate(("", "_low", "_high")):
            share = checked.of_all[at][label] if checked and is_even else None
            row[f"checked_area{end}"] = None if share is None else float(share) * whole
        for at, end in enumerate(("", "_low", "_high")) if survey.counts else ():
            own = survey.counts and survey.counts.by_class.get(label)
            row[f"checked_objects{end}"] = own and round(float(own[at]))
        yield row
