"""Draws a step's crops from the lessons, each turned, mirrored and lit anew."""

from collections import defaultdict
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Int

from miml_jax.network import Batch
from miml_jax.teaching.lessons import OF_THE_RUN, Lesson
from miml_jax.vision.network_windows import cut, tokens_in

CROPS, SIDE = 4, 64  # in a step, and in cells
_ANCHORS = 64  # pixels of a class in a lesson, around which crops are drawn
_BY_SHARE = 0.1  # a crop's class is drawn by its share to this power
_AT_ANSWERS = 0.25  # the share of the crops that are drawn around people's pixels
_GAIN = 0.12  # the most by which a crop's light changes

Anchors = Int[np.ndarray, "anchor 3"]  # a lesson, a row and a column


class Crops:
    """All classes are drawn nearly equally often, so that thin and rare ones are learned."""

    def __init__(self, lessons: Sequence[Lesson], cell: int, seed: int) -> None:
        self._lessons, self._cell, self._seed = lessons, cell, seed
        random = np.random.default_rng(seed)
        found: dict[tuple[bool, int], list[tuple[Anchors, int]]] = defaultdict(list)
        for number, lesson in enumerate(lessons):
            labels = lesson.labels[..., 0]
            for is_answered, among in enumerate((lesson.weights[..., 0] > 0, lesson.by_people())):
                for label in np.flatnonzero(np.bincount(labels[among])).tolist():
                    own = np.flatnonzero(among & (labels == label))
                    places = np.divmod(random.choice(own, _ANCHORS), labels.shape[1])
                    anchors = np.column_stack([np.full(_ANCHORS, number), *places])
                    found[bool(is_answered), label].append((anchors, len(own)))
        areas = {key: sum(area for _, area in own) for key, own in found.items()}
        roots = {
            key: sum(n**_BY_SHARE for own, n in areas.items() if own[0] == key[0]) for key in areas
        }
        chances = [
            (_AT_ANSWERS if key[0] else 1 - _AT_ANSWERS)
            * area
            / areas[key] ** (1 - _BY_SHARE)
            / roots[key]
            for key, own in found.items()
            for _, area in own
        ]
        self._anchors = np.stack([anchors for own in found.values() for anchors, _ in own])
        self._chances = np.divide(chances, sum(chances))

    def _crop(self, anchor: Int[np.ndarray, "3"], random: np.random.Generator) -> Batch:
        lesson, side = self._lessons[anchor[0]], SIDE * self._cell
        corner = anchor[1:] - random.integers(side // 8, side - side // 8, 2)
        box = corner.clip(0, np.maximum(np.subtract(lesson.planes.shape[:2], side), 0)), (side,) * 2
        planes = cut(lesson.planes, *box, "edge")
        gains = np.ones(planes.shape[-1], np.float32)
        gains[:3] += _GAIN * random.uniform(-1, 1)  # a further band need not be light
        crop = Batch(
            planes * gains,
            cut(lesson.labels, *box, "constant"),
            cut(lesson.weights, *box, "constant") / np.float32(OF_THE_RUN),
            tokens_in(lesson.scene(), *box, self._cell),
            cut(lesson.relief, *box, "constant").astype(np.float32) if lesson.relief.size else None,
        )
        down, across, turned = random.choice([-1, 1], 3)
        return jax.tree.map(lambda x: x[::down, ::across].transpose(*(0, 1)[::turned], 2), crop)

    def of_step(self, step: int, count: int = CROPS) -> Batch:
        """The same whenever it is asked for, so that a training resumes as it would have run."""
        random = np.random.default_rng([self._seed, step])
        groups = random.choice(len(self._chances), count, p=self._chances)
        anchors = self._anchors[groups, random.integers(_ANCHORS, size=count)]
        return jax.tree.map(lambda *x: np.stack(x), *(self._crop(one, random) for one in anchors))
