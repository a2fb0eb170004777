"""A check whose points are answered from true masks."""

from collections import defaultdict

import numpy as np

from miml_jax.bags import NO_ANSWER
from miml_jax.io.labelled import LabelledFolder
from miml_jax.io.masks import report_unknown
from miml_jax.labelling.check.checker import Checker
from miml_jax.labelling.check.subject import Subject
from miml_jax.quality import Guesses
from miml_jax.questions.truth import slipped
from miml_jax.store.checks import Check, Point

PERSON = "simulated"


def _true_labels(subject: Subject, truth: LabelledFolder, points: list[Point]) -> dict[int, int]:
    """By number. They are negative on void, and in an image whose mask is broken."""
    found, unknown, by_picture = dict[int, int](), set[str](), defaultdict(list)
    for point in points:
        by_picture[point.picture].append(point)
    for name, image in zip(subject.names(), subject.images, strict=True):
        if own := by_picture.pop(image.content, None):
            labels = truth.read_mask(name, image.size, unknown)
            found |= {one.number: -1 if labels is None else int(labels[one.place]) for one in own}
    report_unknown(unknown)
    return found


def simulated_check(
    checker: Checker,
    subject: Subject,
    pool: Guesses,
    truth: LabelledFolder,
    count: int,
    seed: int,
    wrong: float = 0.0,
) -> Check:
    """A share `wrong` of the answers name a random other class, and some points then come again."""
    points, random = checker.draw(subject, pool, seed, range(count)), np.random.default_rng(seed)
    labels, classes = _true_labels(subject, truth, points), len(subject.run.classes)

    def answered(point: Point) -> Point:
        index = slipped(labels[point.number], classes, wrong, random)
        label = NO_ANSWER if index < 0 else subject.indices.index(index)
        return point._replace(key=f"{point.number}-{point.look}", label=label, person=PERSON)

    check = Check(seed, tuple(checker.pictures), tuple(map(answered, points)))
    while wrong and (again := checker.to_ask_again(subject, pool, check)):
        check = check._replace(points=(*check.points, answered(again)))
    return check
