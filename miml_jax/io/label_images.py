"""Label images, as Cellpose and StarDist write them: 0 is background, and objects are numbered."""

import functools
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy import ndimage

from miml_jax.errors import InputError
from miml_jax.io.classes import Classes, is_background, named_classes, with_background
from miml_jax.io.images import LabelMap, image_size
from miml_jax.io.mask_values import CLEAR, VOID, read_shades
from miml_jax.io.masks import Labels, Mask, check_sizes, pair_masks

MOST_OBJECTS = 65535  # in one image
_USUAL = named_classes(("background", "object"))


def read_objects(path: Path) -> LabelMap:
    """Numbered anew from 1. Where the file has colours, each but black is an object."""
    places, shades = read_shades(path, MOST_OBJECTS + 1)
    values = [shade.colour if shade.number is None else shade.number for shade in shades]
    if any(value != CLEAR and (value < 0 or value != int(value)) for value in values):
        raise InputError(f"{path} has values that are not whole numbers from 0, as objects' are.")
    is_object = np.array([value not in (0, CLEAR) for value in values])
    numbers = (np.cumsum(is_object, dtype=np.int32) * is_object)[places]
    if is_object.sum() == 1:  # a mask of black and white, whose objects are its separate parts
        numbers = ndimage.label(numbers, np.ones((3, 3)))[0]
    if numbers.max() > MOST_OBJECTS:
        raise InputError(f"{path} has {numbers.max():,} objects; the limit is {MOST_OBJECTS:,}.")
    return numbers


def _two_classes(classes: Classes | None) -> tuple[Classes, int, int]:
    """With the index of what lies behind the objects, and theirs: the second, as a rule."""
    classes = with_background(classes) if classes and len(classes.names) == 1 else classes or _USUAL
    behind = next((at for at, name in enumerate(classes.names) if is_background(name)), 0)
    return classes, behind, classes.counted[0] if classes.counted else int(behind != 1)


def object_labels(
    folder: Path, images: Path, names: Sequence[str], classes: Classes | None, masks: Labels | None
) -> Labels:
    """From the label images in `folder`. Any `masks` say which class each object has."""
    pairs = pair_masks(folder.resolve(), images.resolve(), names)
    classes, behind, label = _two_classes(masks.classes if masks else classes)

    def of_objects(path: Path) -> Mask:
        def read(_: tuple[int, int]) -> tuple[LabelMap, set[str]]:
            return np.where(read_objects(path), label, behind).astype(np.int16), set()

        return Mask(
            str(path), functools.partial(image_size, path), read, lambda _: read_objects(path)
        )

    own = {name: of_objects(path) for name, path in pairs.items()}
    if masks is None or not own:
        counted = classes._replace(counted=classes.counted or (label,))
        return Labels(counted, own, {}, set(), "numbered objects")
    check_sizes(own, images)
    both = {
        k: mask._replace(objects=(k in own and own[k].objects) or None)
        for k, mask in masks.masks.items()
    }
    return with_counted(masks._replace(masks=both), images)


def with_counted(labels: Labels, images: Path) -> Labels:
    """Unless some are named, the classes that are counted are those which objects mostly cover."""
    inside, every = Counter[int](), Counter[int]()
    for name, mask in labels.masks.items() if not labels.classes.counted else ():
        if mask.objects:
            classes = mask.read(size := image_size(images / name))[0] - VOID
            every.update(dict(enumerate(np.bincount(classes.ravel()).tolist(), VOID)))
            inside.update(
                dict(enumerate(np.bincount(classes[mask.objects(size) > 0]).tolist(), VOID))
            )
    covered = tuple(
        label for label in sorted(every) if label >= 0 and 2 * inside[label] > every[label]
    )
    return labels._replace(
        classes=labels.classes._replace(counted=labels.classes.counted or covered)
    )
