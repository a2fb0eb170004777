"""The single objects that people have given: as answers, as rows, and over the model's."""

from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import ndimage

from miml_jax.bags import NO_ANSWER, UNLABELLED
from miml_jax.io.images import LabelMap, Places, resize_labels
from miml_jax.labelling.knowledge import in_effect, is_named, shown_classes, with_tags
from miml_jax.labelling.layers import drawn
from miml_jax.questions import DOTS, OUTLINE, RULES
from miml_jax.questions.values import Objects
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import Drawing, pack_drawing, unpack_drawing
from miml_jax.vision.relief import RIM, Numbers, heights_of, renumbered

_EACH = RULES[OUTLINE].marking.most // 3  # rows from an object's core, its rim, and around it
_AROUND = RIM + 0.5  # pixels


def is_dotted(answer: Answer) -> bool:
    return answer.kind == DOTS


def with_objects(answer: Answer, given: Objects, asked: Places, size: tuple[int, int]) -> Answer:
    """`answer` with these objects or dots. The rest of the box of what was `asked` is left open.

    Of a window, that is its two corners, and it has no other object.
    """
    places = np.vstack([asked, given.places])
    corner = places.min(axis=0)
    shape, own = places.max(axis=0) + 1 - corner, tuple((given.places - corner).T)
    labels = np.full(shape, NO_ANSWER if is_dotted(answer) else UNLABELLED, np.int16)
    labels[*(asked - corner).T], numbers = NO_ANSWER, np.zeros(shape, np.int32)
    labels[own], numbers[own] = given.labels, given.numbers
    drawing = Drawing(labels, *corner.tolist(), size, None if is_dotted(answer) else numbers)  # type: ignore[call-arg]
    return with_tags(answer._replace(pixels=pack_drawing(drawing)), shown_classes(labels))


def _covered(numbers: Numbers, cover: LabelMap) -> Numbers:
    """Without what lies under the `cover`, and without the objects that mostly do."""
    sizes = np.bincount(numbers.ravel())
    stays = 2 * np.bincount(numbers[cover > 0], minlength=len(sizes)) < sizes
    return np.where(stays[numbers] & (cover == 0), numbers, 0)


def _over(numbers: Numbers, new: Numbers) -> Numbers:
    return np.where(new > 0, new + numbers.max(), _covered(numbers, new))


def given_objects(
    answers: Sequence[Answer], size: tuple[int, int], counted: Sequence[int]
) -> Numbers:
    """Later ones replace those that they mostly cover. What is now another class is none."""
    numbers = np.zeros(size, np.int32)
    for answer in in_effect(answers):
        if answer.pixels and not answer.skipped and (answer.rules.of_objects or answer.is_mask()):
            drawing = unpack_drawing(answer.pixels)
            if drawing.objects is not None:
                new = np.zeros(drawing.size, np.int32)
                new[drawing.box()] = drawing.objects
                numbers = _over(numbers, resize_labels(new, size))
    return _covered(numbers, ~np.isin(drawn(answers, size), counted)) if numbers.any() else numbers


def keeping_objects(mask: Answer, earlier: Sequence[Answer], counted: Sequence[int]) -> Answer:
    """A correction of a whole image replaces the `earlier` answers, so it keeps their objects."""
    assert mask.pixels
    drawing = unpack_drawing(mask.pixels)
    numbers = _covered(
        given_objects(earlier, drawing.size, counted), ~np.isin(drawing.labels, counted)
    )
    return mask._replace(pixels=pack_drawing(drawing._replace(objects=renumbered(numbers))))


def under_answers(found: Numbers, answers: Sequence[Answer], counted: Sequence[int]) -> Numbers:
    """The objects that the model has `found` in an image, as people have corrected them."""
    labels, size = drawn(answers, found.shape), (found.shape[0], found.shape[1])
    kept = _covered(found, is_named(labels) & ~np.isin(labels, counted))
    return renumbered(_over(kept, given_objects(answers, size, counted)))


def shape_samples(
    drawing: Drawing, most: int, random: np.random.Generator
) -> Iterator[tuple[Places, Int[np.ndarray, "pixel"], Float[np.ndarray, "pixel"]]]:
    """Places, labels and heights of random objects, `most` in all. Each begins at its deepest."""
    assert drawing.objects is not None
    boxes, margin = ndimage.find_objects(drawing.objects), int(_AROUND) + 1
    present = [number for number, box in enumerate(boxes, 1) if box]
    for number in random.permutation(present)[: max(most // (3 * _EACH), 1)].tolist():
        own = drawing.objects[box := boxes[number - 1]] == number
        corner = drawing.corner() + [part.start for part in box]
        # Where the image ends, the object may go on.
        before, after = np.minimum([corner, drawing.size - corner - own.shape], margin)
        pixels = np.pad(own, np.column_stack([before, after]))
        heights, away = heights_of(pixels), ndimage.distance_transform_edt(~pixels)
        zones = heights > 0.5, pixels & (heights <= 0.5), ~pixels & (away <= _AROUND)
        drawn = [random.permutation(np.flatnonzero(zone))[:_EACH] for zone in zones]
        chosen = np.array([*dict.fromkeys([heights.argmax(), *np.concatenate(drawn)])])
        label = np.sort(drawing.labels[box][own])[own.sum() // 2]
        places = np.column_stack(np.divmod(chosen, pixels.shape[1])) + corner - before
        if label >= 0:
            yield places, np.where(pixels.flat[chosen], label, NO_ANSWER), heights.flat[chosen]
