"""What a network is taught of an image: people's pixels, and elsewhere the run's probabilities."""

import itertools
import logging
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt8
from scipy import ndimage

from miml_jax.bags import ABSENT
from miml_jax.io.bands import Planes
from miml_jax.io.feature_store import FeatureStore
from miml_jax.io.images import LabelMap, resize_labels
from miml_jax.labelling.check.subject import Subject
from miml_jax.labelling.given_objects import under_answers
from miml_jax.labelling.knowledge import is_named, teaching
from miml_jax.labelling.layers import drawn
from miml_jax.labelling.standing import given_tags
from miml_jax.sources.image_files import ImageFile, leaving_out
from miml_jax.sources.network_describer import token_planes
from miml_jax.sources.objects import paint_objects
from miml_jax.sources.painting import paint_pixels
from miml_jax.sources.workers import each_image
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import unpack_drawing
from miml_jax.vision.network_windows import Scene, TokenPlanes
from miml_jax.vision.relief import Numbers, heights_of

OF_THE_RUN, OF_PEOPLE = 80, 240  # the weight of a pixel's labels
_MOST_BYTES = 1.2e9  # of all lessons
_MOST_UNMASKED = 200  # images that the run paints
_HELD_BACK, _MOST_HELD_BACK = 1 / 8, 12


class Lesson(NamedTuple):
    """One image, at the size at which it is painted. "None of the classes" follows the classes."""

    planes: Planes
    tokens: TokenPlanes  # empty for the quick form
    labels: UInt8[np.ndarray, "height width 2"]  # a person's, or the run's two likeliest
    weights: UInt8[np.ndarray, "height width 2"]  # 0 where nothing is known
    painted: UInt8[np.ndarray, "height width"]  # the run's own mask, if the image is held back
    objects: Numbers  # empty unless classes are counted
    relief: Float[np.ndarray, "height width 3"]  # float16: as in a `Batch`, and empty likewise

    def scene(self) -> Scene:
        height, width = self.planes.shape[:2]
        return Scene(
            self.planes, self.tokens if self.tokens.size else None, (0, 0), (height, width)
        )

    def by_people(self) -> np.ndarray:
        return self.weights[..., 0] == OF_PEOPLE


Taken = dict[ImageFile, Lesson]


def _two_likeliest(
    probabilities: Float[np.ndarray, "height width outputs"],
) -> tuple[Int[np.ndarray, "height width 2"], Float[np.ndarray, "height width 2"]]:
    """So a lesson's size does not grow with the classes."""
    left, labels, shares = probabilities.astype(np.float32), [], []
    for _ in range(2):
        labels.append(best := left.argmax(axis=-1, keepdims=True))
        shares.append(np.take_along_axis(left, best, -1))
        np.put_along_axis(left, best, 0, -1)
    return np.dstack(labels), np.dstack(shares) / (shares[0] + shares[1])


def _relief(objects: Numbers, is_known: np.ndarray) -> Float[np.ndarray, "height width 3"]:
    heights = np.zeros(objects.shape, np.float32)
    for number, box in enumerate(ndimage.find_objects(objects), 1):
        if box:  # where the image ends, the object may go on
            around = tuple(slice(max(part.start - 1, 0), part.stop + 1) for part in box)
            pixels = objects[around] == number
            heights[around][pixels] = heights_of(pixels)[pixels]
    return np.dstack([objects > 0, heights, is_known]).astype(np.float16)


def _gives_objects(answer: Answer) -> bool:
    """All of its image's. A correction in the gallery has only those that were outlined before."""
    if not (answer.is_mask() and answer.pixels) or answer.source == "gallery":
        return False
    return unpack_drawing(answer.pixels).objects is not None


class Teacher(NamedTuple):
    subject: Subject
    answers: Mapping[str, Sequence[Answer]]  # by their image's content
    quick: bool

    def _model_for(self, answers: Sequence[Answer]) -> Any:
        """Without the classes that the image is known to lack."""
        model: Any = self.subject.run.model
        tags = given_tags(answers, len(self.subject.run.classes))
        possible = np.asarray(model.seen) & np.append(tags != ABSENT, True)
        return model._replace(seen=possible) if possible.any() else model

    def lesson(self, image: ImageFile, is_held_back: bool) -> Lesson:
        """Of an image that people have mostly named, the rest is void."""
        run, describer = self.subject.run, self.subject.describer
        # A region's label is only true of most of it, so that is left to the run.
        every = teaching(self.answers.get(image.content, ()))
        answers = [one for one in every if not one.is_pooled()]
        size, none = describer.filtered_size(image), len(run.classes)
        model = run.model if is_held_back else self._model_for(every)  # the network gets no tags
        given: LabelMap = drawn(answers, size)
        named, valid = is_named(given), describer.valid(image)
        labels, weights = np.zeros((2, *size, 2), np.uint8)
        painted = np.zeros((0, 0), np.uint8)
        if (is_needed := named.mean() < 0.5) or is_held_back:
            odds = paint_pixels(describer, image, model, size, scale=1.0).probabilities
            labels[:], shares = _two_likeliest(np.broadcast_to(odds, (*size, none + 1)))  # type: ignore[arg-type]
            weights[:] = np.round(OF_THE_RUN * shares) * is_needed
            painted = labels[..., 0].copy() if is_held_back else painted
        labels[named], weights[named] = (
            np.where(given < 0, none, given)[named, None],
            (OF_PEOPLE, 0),
        )
        if valid is not None:
            weights[~resize_labels(valid, size)] = 0
        objects, relief = np.zeros((0, 0), np.int32), np.zeros((0, 0, 3), np.float16)
        if counted := run.counted():
            is_given = any(map(_gives_objects, answers))
            found = np.zeros(image.size, np.int32)
            found = found if is_given else paint_objects(describer, image, model)
            objects = resize_labels(under_answers(found, answers, counted), size)
            relief = _relief(objects, weights[..., 0] > 0)
        tokens = np.zeros((0, 0, 0), np.float16) if self.quick else token_planes(describer, image)
        return Lesson(describer.planes(image), tokens, labels, weights, painted, objects, relief)

    def parted(self) -> tuple[list[ImageFile], list[ImageFile]]:
        """The images to hold back, and the others in the order in which they are read.

        First comes one for each class that people have named, then those with masks, and then
        those with other answers. Their content orders them further, so a name never matters.
        """
        images = {image.content: image for image in self.subject.images}
        answers = {content: teaching(self.answers.get(content, ())) for content in images}
        masked = {key for key, own in answers.items() if any(a.is_mask() and a.pixels for a in own)}
        order = sorted(images, key=lambda key: (key not in masked, not answers[key], key))
        shows = ((key, a) for key in reversed(order) for a in answers[key] if not a.skipped)
        first = set({label: key for key, a in shows for label in a.present}.values())
        having = (key for key in order if self.subject.describer.count_with_data(images[key]))
        kept = list(itertools.islice(having, len(masked) + _MOST_UNMASKED))
        rest = [key for key in kept if key not in first]
        count = min(math.ceil(_HELD_BACK * len(kept)), _MOST_HELD_BACK, len(rest), len(kept) - 1)
        held = [rest[(at + 1) * len(rest) // count - 1] for at in range(count)]
        others = [*sorted(first), *(key for key in rest if key not in held)]
        return [images[key] for key in held], [images[key] for key in others]


def read_lessons(
    teacher: Teacher, store: FeatureStore, identity: str, until: float
) -> tuple[Taken, Taken]:
    """Those to learn from, and those held back. Reading ends at the time `until`, or at a size.

    They are kept in the `store` under the training's `identity`, for it to resume.
    """
    held, others = teacher.parted()
    order = [*others[:1], *held[:1]]  # each eighth that is read is held back
    for at in range(max(len(held), 1)):
        order += [*others[1 + 7 * at : 8 + 7 * at], *held[at + 1 : at + 2]]
    images = {str(image.path): image for image in dict.fromkeys([*order, *others])}

    @leaving_out
    def read(name: str) -> tuple[ImageFile, Lesson]:
        key = f"lesson {identity} {(image := images[name]).content}".encode()
        if (lesson := store.load(key, Lesson)) is None:
            store.save(key, lesson := teacher.lesson(image, image in held))
        return image, lesson

    learned, judged, size = Taken(), Taken(), 0
    found = each_image(read, teacher.subject.folder, list(images), "Reading")
    for count, (image, lesson) in enumerate(found, 1):
        if lesson.weights.any():
            (judged if image in held else learned)[image] = lesson
            size += sum(part.nbytes for part in lesson)
        is_late = time.monotonic() > until
        if learned and 1 < count < len(images) and (is_late or size > _MOST_BYTES):
            why = (
                "half of the time is gone. --minutes allows more" if is_late else "they fill 1.2 GB"
            )
            logging.getLogger(__name__).warning(
                "Only %d of %d images are read, as %s.", count, len(images), why
            )
            break
    return (learned, judged) if learned else (judged, Taken())
