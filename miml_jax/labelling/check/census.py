"""Checks a pool's count of objects: cuts its images into windows, and draws some to be dotted."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from jaxtyping import Int

from miml_jax.counts import Counts, draw_windows, estimate_count
from miml_jax.errors import InputError
from miml_jax.io.labelled import LabelledFolder
from miml_jax.io.tiff_values import Valid
from miml_jax.labelling.check.simulated import PERSON
from miml_jax.labelling.check.subject import Subject
from miml_jax.quality import Interval
from miml_jax.questions import dots
from miml_jax.questions.window import corner_and_sides
from miml_jax.sources.image_files import leaving_out
from miml_jax.sources.objects import objects_in
from miml_jax.sources.workers import each_image
from miml_jax.store.checks import Check, Window
from miml_jax.vision.objects import MaskObject

MOST_IMAGES = 1000  # as every one is painted

Marks = Int[np.ndarray, "object 3"]  # a row, a column and a class


def marks_of(shapes: Iterable[MaskObject]) -> Marks:
    found = [(*dots.centres(1 * one.pixels)[0] + (one.top, one.left), one.label) for one in shapes]
    return np.array(found, int).reshape(-1, 3)


def _boxes(size: tuple[int, int], valid: Valid | None) -> Iterator[tuple[int, ...]]:
    """They fill what has data, and are about as large as the window of `dots`."""
    sides = corner_and_sides(np.zeros(2, int), np.array(size), dots.PARTS)[1]
    edges = (
        np.linspace(0, n, round(n / side) + 1).astype(int).tolist()
        for n, side in zip(size, sides, strict=True)
    )
    for (top, bottom), (left, right) in itertools.product(*map(itertools.pairwise, edges)):
        if valid is None or valid[top:bottom, left:right].any():
            yield top, left, bottom - top, right - left


def _within(marks: Marks, box: Sequence[int]) -> Marks:
    offsets = marks[:, :2] - box[:2]
    return marks[((offsets >= 0) & (offsets < box[2:])).all(axis=1)]


class Census:
    """The centres of the objects in each image of a pool, by its content."""

    def __init__(self, subject: Subject, marks: dict[str, Marks]) -> None:
        self.subject, self._marks = subject, marks
        images = {image.content: image for image in subject.images}
        self._windows = [
            (own, box)
            for own in sorted(marks)
            for box in _boxes(images[own].size, subject.describer.valid(images[own]))
        ]
        self._found = np.array([len(_within(marks[own], box)) for own, box in self._windows])

    def draw(self, seed: int, numbers: Sequence[int]) -> list[Window]:
        """The windows with these turns, as yet without dots."""
        chosen, chances = draw_windows(self._found, seed, np.array(numbers))
        drawn = zip(numbers, chosen, chances.tolist(), strict=True)
        return [Window("", n, self._windows[at][0], self._windows[at][1], p) for n, at, p in drawn]

    def counts(self, windows: Sequence[Window]) -> Counts | None:
        """The windows are judged anew, whichever model they were drawn for."""
        if not (windows := [one for one in windows if one.picture in self._marks]):
            return None
        every, indices = np.concatenate(list(self._marks.values()))[:, 2], self.subject.indices
        found = [_within(self._marks[one.picture], one.box)[:, 2] for one in windows]
        dotted = [[indices[label] for *_, label in one.dots] for one in windows]

        def estimate(*classes: int) -> Interval:
            errors = [
                sum(x in classes for x in own) - np.isin(model, classes).sum()
                for own, model in zip(dotted, found, strict=True)
            ]
            chances = np.array([one.chance for one in windows])
            return estimate_count(np.isin(every, classes).sum(), np.array(errors), chances)

        counted = self.subject.run.counted()
        return Counts(
            estimate(*counted), {x: estimate(x) for x in counted}, len(every), len(windows)
        )


def census_of(subject: Subject, pictures: Iterable[str] = ()) -> Census:
    """Of these images, or of all."""
    if not (counted := subject.run.counted()):
        raise InputError("No class of this run is counted.")
    bags, chosen = dict(zip(subject.names(), itertools.count())), set(pictures)
    names = [k for k, bag in bags.items() if not chosen or subject.images[bag].content in chosen]
    if len(names) > MOST_IMAGES:
        raise InputError(f"A count is checked on up to {MOST_IMAGES:,} images, not {len(names):,}.")

    @leaving_out
    def marks(name: str) -> tuple[str, Marks]:
        shapes = objects_in(subject.painting(bags[name]), subject.run.classes, counted)
        return subject.images[bags[name]].content, marks_of(shapes)

    return Census(subject, dict(each_image(marks, subject.folder, names, "Counting")))


def true_marks(subject: Subject, truth: LabelledFolder) -> dict[str, Marks]:
    """Of the images whose objects are known."""
    found = {}
    for name, image in zip(subject.names(), subject.images, strict=True):
        if (numbers := truth.read_objects(name, image.size)) is not None:
            places, labels = dots.centres(numbers), truth.masks[name].read(image.size)[0]
            found[image.content] = np.column_stack([places, labels[*places.T]])
    return found


def simulated_windows(
    census: Census, true: dict[str, Marks], seed: int, seconds: float
) -> tuple[Window, ...]:
    """Dotted from the `true` marks, until so many seconds have passed."""
    windows, spent = list[Window](), 0.0
    while spent < seconds:
        [window] = census.draw(seed, [len(windows)])
        own = _within(true[window.picture], window.box).tolist()
        given = tuple((y, x, census.subject.indices.index(label)) for y, x, label in own)
        taken = dots.seconds_for(len(own))
        windows.append(
            window._replace(key=str(len(windows)), dots=given, person=PERSON, seconds=taken)
        )
        spent += taken
    return tuple(windows)


def stored_counts(subject: Subject, check: Check) -> Counts | None:
    """What the windows of a run's check say of its objects today."""
    is_checked = check.windows and subject.run.counted()
    return census_of(subject, check.pictures).counts(check.windows) if is_checked else None
