"""Draws a check's points, and says what their answers make of the masks as they are now."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Int

from miml_jax import quality
from miml_jax.bags import NO_ANSWER, UNLABELLED
from miml_jax.labelling.check.frame import Frame, frame_of
from miml_jax.labelling.check.subject import Subject
from miml_jax.labelling.progress import absent_classes
from miml_jax.numerics.arrays import capacity
from miml_jax.quality import Guesses, Interval, Quality
from miml_jax.store.checks import Calibration, Check, Point

MOST_POINTS = 5000


class Findings(NamedTuple):
    quality: Quality
    calibration: Calibration
    points: int  # that count: those whose images are in the pool
    at_any_time: Quality  # with bounds that hold however often someone looks at them
    areas: Interval  # each class's share of all pixels, also of those that nobody can name


class _Answered(NamedTuple):
    points: list[Point]  # as they were first asked
    pixels: Frame
    answers: Int[np.ndarray, "point look"]  # padded

    def guesses(self, subject: Subject) -> Guesses:
        spare = [(0, len(self.answers) - len(self.points)), (0, 0)]
        return Guesses(*(np.pad(x, spare[: x.ndim]) for x in subject.guesses(self.pixels)))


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

    def _answered(self, subject: Subject, check: Check) -> _Answered | None:
        """The points that count. A removed class is left out as void is."""
        looks: dict[tuple, list[Point]] = defaultdict(list)
        for point in (point for point in check.points if point.picture in self.pictures):
            looks[point.number, point.picture, point.place].append(point)
        if not (points := [own[0] for own in looks.values()]):
            return None
        answers = np.full((capacity(len(points), 256), quality.LOOKS), UNLABELLED)
        for row, own in zip(answers, looks.values(), strict=False):
            labels = [x.label if x.label < 0 else subject.indices[x.label] for x in own[: len(row)]]
            row[: len(labels)] = [NO_ANSWER if label is None else label for label in labels]
        pixels = Frame(
            np.array([self.pictures[point.picture] for point in points]),
            np.array([point.place for point in points]),
            np.array([self._features_at(subject, point) for point in points]),
            np.array([point.weight for point in points]),
        )
        return _Answered(points, pixels, answers)

    def to_ask_again(
        self, subject: Subject, pool: Guesses, check: Check, busy: Collection[int] = ()
    ) -> Point | None:
        """The point that sways the findings most, if that is worth it. `busy` numbers are not."""
        if (answered := self._answered(subject, check)) is None:
            return None
        points, _, answers = answered
        busy = {*busy, *(point.number for point in check.points[-quality.BETWEEN_LOOKS :])}
        is_busy = np.zeros(len(answers), bool)
        is_busy[: len(points)] = [point.number in busy for point in points]
        best = int(quality.to_ask_again(pool, answered.guesses(subject), answers, is_busy))
        looks = int(np.sum(answers[best] != UNLABELLED))
        return points[best]._replace(look=looks) if best >= 0 else None

    def findings(self, subject: Subject, pool: Guesses, check: Check) -> Findings | None:
        """None without a point. The points are judged anew, whichever model they were drawn for."""
        if (answered := self._answered(subject, check)) is None:
            return None
        answers, count = answered.answers, len(answered.points)
        if (answers[:, 1] == UNLABELLED).all():  # nothing then says how often the person slips
            answers = answers[:, 0]
        key, points = jax.random.key(check.seed), answered.guesses(subject)
        absent = absent_classes(subject.labelling) if subject.labelling else False
        estimate = partial(quality.estimate, key, pool, points, answers, absent=absent)
        found, at_any_time = jax.device_get([estimate(), estimate(quality.AT_ANY_TIME)])
        areas = jax.device_get(estimate(void_counts=True).share)
        own = answered.guesses(subject._replace(labelling=None))
        scale, error = map(float, quality.calibration(own, answers))
        return Findings(found, Calibration(scale, error, count), count, at_any_time, areas)


def stored_findings(subject: Subject, check: Check) -> Findings | None:
    """What the points of a run's check say of its masks today."""
    if not check.points:
        return None
    checker = Checker(subject, check.pictures)
    return checker.findings(subject, subject.guesses(checker.frame), check)
