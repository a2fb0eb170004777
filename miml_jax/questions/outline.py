"""Outline the object at a marked pixel, or say that there is none."""

import numpy as np
from jaxtyping import Bool, Float

from miml_jax.bags import NO_ANSWER
from miml_jax.numerics.arrays import Array
from miml_jax.questions import point
from miml_jax.questions.kind import Marking
from miml_jax.questions.outlook import PoolOutlook, behind
from miml_jax.questions.segmentation import differing_pairs, outline_seconds
from miml_jax.questions.truth import Masks
from miml_jax.questions.values import Objects, Question

_WORTH = 0.7  # of the fall in the variance of the heights, in the units of a point's gain
_GLANCE = 3.0  # seconds to say that there is no object, or to judge the suggested outlines
_GOOD_ENOUGH = 0.8  # the IoU of a suggested outline that the simulated person takes


def gain(pool: PoolOutlook) -> Float[Array, "bag pixel"]:
    """That of its height. Where there is no object, it teaches as a point does."""
    assert pool.objects is not None
    drawn, chances, gains, *_ = pool.objects
    return behind(pool.gains).at[drawn].max(_WORTH * chances**0.5 * gains)


def _iou(first: Bool[np.ndarray, "_ _"], second: Bool[np.ndarray, "_ _"]) -> float:
    return float(np.sum(first & second) / np.sum(first | second))


def draw(masks: Masks, question: Question, sampled: int) -> Objects:
    """The best of the suggested outlines, if it will do, or else the true one."""
    assert masks.objects is not None
    numbers, place = masks.objects(question.bag), masks.places[question.bag, question.region]
    label = max(int(masks.read(question.bag)[*place]), NO_ANSWER)
    if not numbers[*place]:
        return Objects(place[None], np.array([label]), np.zeros(1, int), _GLANCE)
    pixels = numbers == numbers[*place]
    seconds = float(outline_seconds(differing_pairs(pixels))) + _GLANCE * bool(masks.suggest)
    suggested = masks.suggest(question.bag, place) if masks.suggest else []
    best = max(suggested, key=lambda one: _iou(one, pixels), default=None)
    if best is not None and _iou(best, pixels) >= _GOOD_ENOUGH:
        pixels, seconds = best, _GLANCE
    places = np.argwhere(pixels)
    return Objects(places, np.full(len(places), label), np.ones(len(places), int), seconds)


RULES = point.RULES._replace(
    name="outline",
    seconds=6.0,
    gain=gain,
    draw=draw,
    marking=Marking(most=24, weight=0.25),
    prompt="Outline the object at the cross, or choose {none}.",
    none="no object here",
    of_objects=True,
)
