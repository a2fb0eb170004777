"""What a person's outline, or their stroke over the objects that they see, amounts to."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage
from skimage.morphology import disk

from miml_jax.bags import NO_CLASS
from miml_jax.errors import InputError
from miml_jax.io.classes import Classes, is_background
from miml_jax.io.images import Places
from miml_jax.labelling.run import Labelling
from miml_jax.questions.values import Objects
from miml_jax.store.drawings import Drawing
from miml_jax.vision.objects import numbered_objects
from miml_jax.vision.relief import Numbers

_LEAST_PART = 5  # pixels that a cut has to leave on each side
_SEAM = 2  # pixels: gaps up to twice as wide close when objects are joined


class Shown(NamedTuple):
    numbers: Numbers
    labels: np.ndarray  # the class of each number; the first stands for no object


def shown_objects(current: Labelling, bag: int) -> Shown:
    if (numbers := current.objects(bag)) is None:
        raise InputError("No class is counted. Tick one under “Classes”.")
    counted = current.classes.counted
    mask = current.mask(bag, numbers.shape)[0] if len(counted) > 1 else numbers
    labels = [one.label for one in numbered_objects(numbers, mask, counted)]
    return Shown(numbers, np.array([_behind(current.classes), *labels]))


def _behind(classes: Classes) -> int:
    others = [label for label in range(len(classes.names)) if label not in classes.counted]
    return min(others, key=lambda label: not is_background(classes.names[label]), default=NO_CLASS)


def one_object(drawing: Drawing | None) -> Objects:
    """All that is painted with the commonest class. What a line encloses is part of it."""
    if drawing is None or drawing.labels.max() < 0:
        raise InputError("Nothing is outlined yet.")
    label = np.bincount(drawing.labels[drawing.labels >= 0]).argmax()
    places = np.argwhere(ndimage.binary_fill_holes(drawing.labels == label)) + drawing.corner()
    return Objects(places, np.full(len(places), label), np.ones(len(places), int))


def _crossed(shown: Shown, path: Places) -> list[int]:
    return [number for number in dict.fromkeys(shown.numbers[*path.T].tolist()) if number]


def split(shown: Shown, path: Places) -> Objects:
    """The parts of each object that the `path` cuts through. The cut goes to the nearest part."""
    cut, found = np.zeros(shown.numbers.shape, bool), list[tuple]()
    cut[*path.T], boxes = True, ndimage.find_objects(shown.numbers)
    for number in _crossed(shown, path):
        own = shown.numbers[box := boxes[number - 1]] == number
        parts = ndimage.label(own & ~cut[box])[0]
        parts *= (np.bincount(parts.ravel()) >= _LEAST_PART)[parts]
        nearest = ndimage.distance_transform_edt(parts == 0, return_indices=True)[1]
        if len(kept := np.unique(parts[parts > 0])) > 1:
            corner = [side.start for side in box]
            pieces = (np.argwhere(own & (parts[*nearest] == part)) + corner for part in kept)
            found += [(places, shown.labels[number]) for places in pieces]
    if not found:
        raise InputError("That stroke cuts no object in two. Draw it right across one.")
    places, labels = zip(*found, strict=True)
    sizes = list(map(len, places))
    return Objects(
        np.vstack(places), np.repeat(labels, sizes), np.repeat(1 + np.arange(len(sizes)), sizes)
    )


def join(shown: Shown, path: Places) -> Objects:
    """All the objects that the `path` touches, as one with the class of the first."""
    if len(numbers := _crossed(shown, path)) < 2:
        raise InputError("That stroke touches fewer than two objects. Draw from one to the other.")
    places = np.argwhere(np.isin(shown.numbers, numbers))
    corner = places.min(axis=0) - _SEAM
    pixels = np.zeros(places.max(axis=0) + 1 + _SEAM - corner, bool)
    pixels[*(places - corner).T] = True
    places = np.argwhere(ndimage.binary_closing(pixels, disk(_SEAM))) + corner
    places = places[np.isin(shown.numbers[*places.T], [0, *numbers])]
    return Objects(
        places, np.full(len(places), shown.labels[numbers[0]]), np.ones(len(places), int)
    )


def remove(shown: Shown, path: Places) -> Objects:
    """The objects that the `path` touches become what lies behind objects."""
    if not (numbers := _crossed(shown, path)):
        raise InputError("There is no object there.")
    places = np.argwhere(np.isin(shown.numbers, numbers))
    return Objects(places, np.full(len(places), shown.labels[0]), np.zeros(len(places), int))


EDITS = {"split": split, "join": join, "remove": remove}
