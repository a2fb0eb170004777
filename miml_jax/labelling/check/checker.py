"""Draws a check's points, and says what their answers make of the masks as they are now."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from miml_jax import quality
from miml_jax.bags import NO_ANSWER
from miml_jax.labelling.check.frame import Frame, frame_of
from miml_jax.labelling.check.subject import Subject
from miml_jax.numerics.arrays import capacity
from miml_jax.quality import Guesses, Quality
from miml_jax.store.checks import Calibration, Check, Point

MOST_POINTS = 5000


class Findings(NamedTuple):
    quality: Quality
    calibration: Calibration
    points: int  # that count: those whose images are in the pool


def _padded(rows: np.ndarray, size: int) -> np.ndarray:
    return np.pad(rows, [(0, size - len(rows))] + [(0, 0)] * (rows.ndim - 1))


class Checker:
    """For one pool. A check covers the images that were in it when its first point was drawn."""

    def __init__(self, subject: Subject, pictures: Iterable[str] = ()) -> None:
        self.pictures = {image.content: at for at, image in enumerate(subject.images)}
        if chosen := self.pictures.keys() & set(pictures):
            self.pictures = {key: at for key, at in self.pictures.items() if key in chosen}
        covered = np.array(
            [at for at, x in enumerate(subject.images) if x.content in self.pictures]
        )
        frame = frame_of(subject.describer, [subject.images[at] for at in covered])
        self.frame = frame._replace(images=covered[frame.images])
        self._features: dict[tuple[str, tuple[int, int]], np.ndarray] = {}

    def draw(
        self, subject: Subject, pool: Guesses, seed: int, numbers: Sequence[int]
    ) -> list[Point]:
        """The points with these turns, as yet without answers. `pool` has the frame's guesses."""
        chosen, weights = jax.device_get(
            quality.draw(jax.random.key(seed), pool, np.array(numbers))
        )
        points = []
        for number, row, weight in zip(numbers, chosen, weights.tolist(), strict=True):
            picture = subject.images[self.frame.images[row]].content
            place = tuple(self.frame.places[row].tolist())
            self._features[picture, place] = self.frame.features[row]
            points.append(Point("", number, picture, place, weight, NO_ANSWER, ""))
        return points

    def _features_at(self, subject: Subject, point: Point) -> np.ndarray:
        if (key := (point.picture, point.place)) not in self._features:
            rows = np.flatnonzero(self.frame.images == (image := self.pictures[point.picture]))
            same = rows[(self.frame.places[rows] == point.place).all(axis=1)]
            self._features[key] = (
                self.frame.features[same[0]]
                if len(same)
                else subject.describer.features(subject.images[image], np.array([point.place]))[0]
            )
        return self._features[key]

    def answered(
        self, subject: Subject, check: Check
    ) -> tuple[Frame, Int[np.ndarray, "point"]] | None:
        """The points that count, and their answers. A removed class is left out as void is."""
        if not (points := [point for point in check.points if point.picture in self.pictures]):
            return None
        labels = (
            point.label if point.label < 0 else subject.indices[point.label] for point in points
        )
        pixels = Frame(
            np.array([self.pictures[point.picture] for point in points]),
            np.array([point.place for point in points]),
            np.array([self._features_at(subject, point) for point in points]),
            np.array([point.weight for point in points]),
        )
        return pixels, np.array([NO_ANSWER if label is None else label for label in labels])

    def findings(self, subject: Subject, pool: Guesses, check: Check) -> Findings | None:
        """None without a point. The points are judged anew, whichever model they were drawn for."""
        if (answered := self.answered(subject, check)) is None:
            return None
        pixels, answers = answered
        own = subject._replace(labelling=None).guesses(pixels)
        room = capacity(len(answers), 256)
        points, own, answers = jax.tree.map(
            lambda rows: _padded(rows, room), (subject.guesses(pixels), own, answers)
        )
        found = quality.estimate(jax.random.key(check.seed), pool, points, answers)
        scale, error = map(float, quality.calibration(own, answers))
        count = len(pixels.areas)
        return Findings(jax.device_get(found), Calibration(scale, error, count), count)


def stored_findings(subject: Subject, check: Check) -> Findings | None:
    """What the points of a run's check say of its masks today."""
    if not check.points:
        return None
    checker = Checker(subject, check.pictures)
    return checker.findings(subject, subject.guesses(checker.frame), check)
