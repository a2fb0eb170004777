"""Chooses the decoder under which a model's objects agree best with those that people gave.

F1 ≈ 2 · (the share of outlined objects that it finds) / (1 + its count over theirs, by dots)
"""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from miml_jax import ridge
from miml_jax.counting import Decoder
from miml_jax.io.images import resize_labels
from miml_jax.labelling.given_objects import given_objects, is_dotted
from miml_jax.labelling.knowledge import in_effect
from miml_jax.questions.dots import centres, within
from miml_jax.sources.objects import relief_of
from miml_jax.sources.pool import Pool
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import unpack_drawing
from miml_jax.vision.relief import Numbers, best_overlaps, decode

_TILE, _MARGIN, _ALL_PIXELS = 512, 24, 700_000  # of one crop, around its answers, and of all
_FOLDS, _MOST_DOTTED = 6, 36  # of the dotted windows
_CHOICES = {
    "level": (0.4, 0.45, 0.5, 0.55, 0.6, 0.65, 0.7),
    "valley": (0.07, 0.1, 0.14, 0.2, 0.28, 0.4, 0.55, 0.8, 1.2),
    "smoothing": (0.5, 1.0, 2.0, 4.0, 8.0),
    "necks": (0.0, 0.4, 1.0),
    "top": (0.6, 0.7, 2.0),
}
_SMALLEST = 0.5  # of the area that nine in ten outlined objects exceed
_LEAST_SHARES = (0.06, 0.125, 0.25, 0.5, 1, 1.5)  # of that: a cross seldom falls on a small object
_FEW = 10.0  # dots, and outlines, that the usual decoder is taken to get right
_FOR_COUNT = 0.3  # what the count's relative error costs beside F1

Box = tuple[slice, ...]
Counted = tuple[Box, int | None]  # a window with its objects' count, or an object's own box
ModelWithout = Callable[[Collection[str]], ridge.Model]  # that of all answers but these


class Crop(NamedTuple):
    """At the size at which the model paints."""

    relief: Float[np.ndarray, "height width 2"]
    outlined: Numbers
    dotted: list[tuple[Box, int]]  # windows, with how many objects have their centre in each
    pixel: float  # its area in the image's own


def _of_masks(answers: Sequence[Answer], numbers: Numbers) -> Iterator[tuple[Box, int]]:
    """The middle of each whole mask, where all objects are known, with their count."""
    for answer in answers:
        if not answer.pixels or answer.skipped or answer.source == "gallery":
            continue
        if answer.is_mask() and unpack_drawing(answer.pixels).objects is not None:
            first = np.maximum(np.subtract(numbers.shape, _TILE) // 2, 0)
            box = tuple(map(slice, first, np.minimum(first + _TILE, numbers.shape)))
            yield box, len(within(centres(numbers), box))


def _ends(box: Box) -> Int[np.ndarray, "2 2"]:
    return np.array([(part.start, part.stop) for part in box]).T


def _crop(
    pool: Pool, bag: int, model: ridge.Model, boxes: Sequence[Counted], given: Numbers | None
) -> Crop:
    """Around the `boxes`, with those of the `given` objects that it holds whole."""
    grid = pool.describer.filtered_size(image := pool.file(bag))
    scale = np.divide(grid, image.size)
    ends = np.array([np.round(_ends(box) * scale) for box, _ in boxes], int)
    first = np.maximum(ends.min(axis=(0, 1)) - _MARGIN, 0)
    stop = np.minimum(ends.max(axis=(0, 1)) + _MARGIN, grid)
    crop, outlined = tuple(map(slice, first.tolist(), stop.tolist())), np.zeros(stop - first, int)
    if given is not None:
        sizes = np.bincount((numbers := resize_labels(given, grid)).ravel())
        is_whole = np.bincount(numbers[crop].ravel(), minlength=len(sizes)) == sizes
        outlined = numbers[crop] * is_whole[numbers[crop]]
    windows = [
        (tuple(map(slice, *(own - first))), count)
        for own, (_, count) in zip(ends, boxes, strict=True)
        if count is not None
    ]
    relief = relief_of(pool.describer, image, model, crop)
    return Crop(relief, outlined, windows, 1 / math.prod(scale))


def _around_outlines(
    pool: Pool,
    answers: Mapping[int, Sequence[Answer]],
    model: ridge.Model,
    given: dict[int, Numbers],
) -> Iterator[Crop]:
    """One for each tile: first those with most objects."""
    tiles: dict[tuple, list[Counted]] = defaultdict(list)
    for bag, numbers in given.items():
        outlines = [(box, None) for box in ndimage.find_objects(numbers) if box]
        step = _TILE * numbers.shape[0] / pool.describer.filtered_size(pool.file(bag))[0]
        for box, count in (*outlines, *_of_masks(in_effect(answers[bag]), numbers)):
            tiles[bag, *(_ends(box).mean(axis=0) // step)].append((box, count))
    left = _ALL_PIXELS
    for (bag, *_), own in sorted(tiles.items(), key=lambda x: -sum(1 + (n or 0) for _, n in x[1])):
        yield (crop := _crop(pool, bag, model, own, given[bag]))
        if (left := left - crop.outlined.size) <= 0:
            return


def _around_dots(
    pool: Pool, answers: Mapping[int, Sequence[Answer]], model_without: ModelWithout
) -> Iterator[Crop]:
    """By cross-validation, since a model finds the dots that it has learned."""
    every = ((bag, answer) for bag, own in answers.items() for answer in in_effect(own))
    dotted = [(bag, a) for bag, a in every if a.pixels and not a.skipped and is_dotted(a)]
    dotted = dotted[:: 1 + len(dotted) // _MOST_DOTTED]
    for fold in filter(None, (dotted[start::_FOLDS] for start in range(_FOLDS))):
        model = model_without({answer.key for _, answer in fold})
        for bag, answer in fold:
            drawing = unpack_drawing(answer.pixels or b"")
            yield _crop(pool, bag, model, [(drawing.box(), int(np.sum(drawing.labels >= 0)))], None)


def _agreement(crops: Sequence[Crop], decoder: Decoder) -> float:
    overlaps, found, dotted = [np.full(round(_FEW), 0.7)], _FEW, _FEW
    for relief, outlined, windows, pixel in crops:
        numbers = decode(relief, decoder._replace(least=decoder.least / pixel))
        overlaps.append(best_overlaps(outlined, numbers))
        places = centres(numbers) if windows else np.zeros((0, 2), int)
        found += sum(len(within(places, box)) for box, _ in windows)
        dotted += sum(count for _, count in windows)
    # A soft step at an IoU of a half, so that better outlines count too.
    recall = np.interp(np.concatenate(overlaps), (0.3, 0.6, 0.9), (0, 0.9, 1)).mean()
    return float(
        2 * recall / (1 + max(found / dotted, recall)) - _FOR_COUNT * abs(found / dotted - 1)
    )


def best_decoder(crops: Sequence[Crop], sizes: Sequence[float]) -> Decoder:
    """From the usual one, each setting in turn moves on while its neighbour agrees better.

    `sizes` are the areas of the outlined objects.
    """
    least = _SMALLEST * np.percentile(sizes, 10) * len(sizes) / (len(sizes) + 3) if sizes else 0.0
    best = Decoder(least=float(least))
    agreement: Any = functools.cache(functools.partial(_agreement, crops))
    # So much better must a step be, lest a few answers move it by chance.
    margin = 0.2 / (len(sizes) + _FEW)
    every = _CHOICES | {"least": tuple(float(least) * share for share in _LEAST_SHARES)}
    for name in ("least", "valley", "level", "smoothing", "necks", "top", "valley", "least"):
        choices = every[name]
        for way in (1, -1):
            for value in choices[choices.index(getattr(best, name)) :: way][1:]:
                if agreement(other := best._replace(**{name: value})) <= agreement(best) + margin:
                    break
                best = other
    return best


def chosen_decoder(
    pool: Pool,
    answers: Mapping[int, Sequence[Answer]],
    model_without: ModelWithout,
    counted: Sequence[int],
) -> Decoder:
    """The `best_decoder` for what people have outlined and dotted."""
    given = {
        bag: given_objects(own, pool.images[bag].size, counted)
        for bag, own in answers.items()
        if any(answer.rules.of_objects or answer.is_mask() for answer in own)
    }
    crops = [*_around_outlines(pool, answers, model_without(()), given)]
    crops += _around_dots(pool, answers, model_without)
    return best_decoder(crops, [n for x in given.values() for n in np.bincount(x.ravel())[1:] if n])
