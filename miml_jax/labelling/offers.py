"""A question as a person sees it, and their reply as an answer to store."""

import io
import math
import zlib
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from PIL import Image

from miml_jax.active import loop
from miml_jax.active.beliefs import bag_summaries, expected_of
from miml_jax.bags import NO_ANSWER, NO_CLASS, UNLABELLED
from miml_jax.errors import InputError
from miml_jax.io.images import LabelMap, Places, RGBImage, rescale_labels, rescale_places, resize
from miml_jax.labelling.given_objects import is_dotted, with_objects
from miml_jax.labelling.knowledge import (
    ERASED,
    is_named,
    shown_classes,
    with_pixels,
    with_strokes,
    with_tags,
    without_example,
)
from miml_jax.labelling.layers import drawn, labels_at
from miml_jax.labelling.run import Labelling
from miml_jax.pixels import presence
from miml_jax.questions import OUTLINE, RULES, STROKES, About, Form, Question
from miml_jax.questions.values import Objects, Strokes
from miml_jax.questions.window import box_around, corner_and_sides
from miml_jax.sources.pool import Pool
from miml_jax.sources.regions.pooling import PartMap
from miml_jax.store.answers import Answer
from miml_jax.store.drawings import Drawing, pack_drawing, unpack_drawing
from miml_jax.vision.overlays import with_cross

MAX_SHEET = 800 * 600  # pixels of the label map on which a whole image is labelled
_CLOSE_ENOUGH = 0.9  # the share of a guessed mask that must stand for it to count as right
_OTHER_IMAGES = 11  # that an `example` offers beside its own

# A label, a whole map, some pixels, or nothing.
Reply = int | LabelMap | Strokes | Objects | Drawing | None


class Offer(NamedTuple):
    key: str
    question: Question
    guess: Reply
    # How likely each is to be the answer, or to be part of it.
    probabilities: Float[np.ndarray, "classes"]
    parts: tuple[PartMap, ...] = ()  # a segmentation's maps of regions and of superpixels
    undone: Drawing | None = None  # the person's own pixels, to go on from
    others: tuple[int, ...] = ()  # more bags in which to look for an example
    more: tuple[Question, ...] = ()  # points with the same guess, to confirm along with this one


def jpeg(image: RGBImage) -> bytes:
    file = io.BytesIO()
    Image.fromarray(image).save(file, "JPEG", quality=90, subsampling=0)
    return file.getvalue()


def region_pixels(pool: Pool, question: Question) -> Bool[np.ndarray, "height width"]:
    """The region's mask, at the size at which the image was described."""
    return (pool.region_maps[question.bag] == question.region).any(axis=0)


def close_up(pool: Pool, bag: int, place: Int[np.ndarray, "2"], side: int) -> RGBImage:
    """The surroundings of a pixel, enlarged to a square with that pixel under a cross."""
    image = pool.file(bag)
    pixels = pool.describer.pixels(image)
    row, column = rescale_places(place, image.size, pixels.shape[:2]).tolist()
    radius = 16 + round(math.sqrt(pixels.shape[0] * pixels.shape[1]) / 32)
    crop = Image.fromarray(pixels).crop(
        (column - radius, row - radius, column + radius + 1, row + radius + 1)
    )
    enlarged = crop.resize((side, side), Image.Resampling.BICUBIC)
    return with_cross(np.asarray(enlarged), ((side - 1) / 2,) * 2)


def point_image(pool: Pool, bag: int, place: Int[np.ndarray, "2"], width: int) -> RGBImage:
    """The image with a cross on a pixel, beside its `close_up`."""
    size, side = pool.images[bag].size, round(0.4 * width)
    scale = min((width - side) / size[1], 0.75 * width / size[0])
    shape = max(1, round(scale * size[0])), max(1, round(scale * size[1]))
    whole = with_cross(resize(pool.read(bag, width), shape), rescale_places(place, size, shape))
    both, height = (whole, close_up(pool, bag, place, side)), max(shape[0], side)
    return np.hstack([np.pad(one, ((0, height - len(one)), (0, 4), (0, 0))) for one in both])


def regions_checksum(pool: Pool, bag: int) -> int:
    """A checksum that changes whenever a region's number comes to mean other pixels."""
    return zlib.crc32(pool.region_maps[bag].tobytes())


def _answer_probabilities(labelling: Labelling, question: Question) -> Float[np.ndarray, "classes"]:
    about, (_, bag, index) = RULES[question.kind].about, question
    posteriors = np.asarray(expected_of(labelling.state.without_rows(), bag).instances)[:, :-1]
    if about is About.INSTANCE:
        return posteriors[index]
    inside = (labelling.pool.bags.members[bag] == index).any(axis=-1)
    return (
        posteriors[inside].mean(axis=0)
        if about is About.REGION and inside.any()
        else presence(posteriors)
    )


def sheet_size(pool: Pool, bag: int) -> tuple[int, int]:
    size = pool.images[bag].size
    return pool.size_within(bag, math.floor(max(size) * math.sqrt(MAX_SHEET / math.prod(size))))


def _likely_bags(labelling: Labelling, question: Question) -> tuple[int, ...]:
    kind, bag, label = question
    shares = np.asarray(bag_summaries(labelling.state.without_rows())[0])[:, label]
    order = np.argsort(-shares, kind="stable")
    possible = np.asarray(loop.candidates(labelling.state)[kind])[order, label]
    return tuple(order[possible & (order != bag)][:_OTHER_IMAGES].tolist())


def offer(labelling: Labelling, question: Question, key: str, with_mask: bool = True) -> Offer:
    """`question` with the model's guess, unless that is a class of which it has seen nothing.

    The page asks for a whole image's mask by itself, so it needs none here.
    """
    form, bag, pool = RULES[question.kind].form, question.bag, labelling.pool
    seen = np.asarray(labelling.state.belief.counts)[:-1] > 0
    plain = Offer(key, question, None, seen * _answer_probabilities(labelling, question))
    if RULES[question.kind].of_objects:
        return plain
    if form is Form.CLICK:
        return plain._replace(others=_likely_bags(labelling, question))
    if form is Form.LABEL:
        label = int(loop.guess(labelling.state, question))
        has_evidence = seen[label] if label >= 0 else labelling.has_model()
        return plain._replace(guess=label if has_evidence else None)
    survey = pool.describer.survey(pool.file(bag))
    if form is Form.MASK or not with_mask:
        plain = plain._replace(parts=(survey.region_map[0], survey.fine_map))
    if not with_mask:
        return plain
    size = sheet_size(pool, bag)
    labels = (
        labelling.mask(bag, size)[0]
        if labelling.has_model()
        else drawn(labelling.answers.get(bag, ()), size)
    )
    return plain._replace(guess=np.where(is_named(labels), labels, NO_ANSWER))


def question_of(pool: Pool, answer: Answer) -> Question | None:
    """The question that `answer` was given to. None if the pool no longer samples its point."""
    question = Question(answer.kind, pool.bag_by_content[answer.picture])
    if answer.rules.about is About.CLASS:
        sought = (*answer.present, *answer.absent)
        return question._replace(region=sought[0]) if sought else None
    if answer.rules.about is About.BAG or not answer.pixels:
        return question
    drawing = unpack_drawing(answer.pixels)
    if answer.is_pooled():
        return question._replace(region=pool.region_of(question.bag, drawing.labels != UNLABELLED))
    corners = pool.points(question.bag)
    if answer.rules.about is About.WINDOW and not answer.skipped:
        corners = corner_and_sides(corners, np.array(drawing.size), answer.rules.window_parts)[0]
    same = (corners == drawing.corner()).all(axis=1)
    if answer.kind == OUTLINE:
        same = labels_at(drawing, corners, drawing.size) != UNLABELLED
    return question._replace(region=int(same.argmax())) if same.any() else None


def was_right(guess: Reply, reply: Reply) -> bool | None:
    """None if there was no guess, or no answer to hold it against."""
    if not (isinstance(guess, int | np.ndarray) and isinstance(reply, int | np.ndarray)):
        return None
    if np.shape(guess) != np.shape(reply):
        return None
    named = is_named(np.asarray(reply))
    if not (named.any() and is_named(np.asarray(guess)).any()):
        return None
    return bool(np.mean(np.equal(guess, reply), where=named) >= _CLOSE_ENOUGH)


def _with_window(answer: Answer, place: Places, labels: LabelMap, size: tuple[int, int]) -> Answer:
    """The `labels` are of the window, or of the whole image. A skip marks the centre alone."""
    if answer.skipped:
        return with_strokes(answer, Strokes(0, place[None], labels[None]), size)
    rows, columns = box_around(place, size)
    if labels.shape != (rows.stop - rows.start, columns.stop - columns.start):
        labels = rescale_labels(labels, size)[rows, columns]
    pixels = pack_drawing(Drawing(labels, rows.start, columns.start, size))
    return with_tags(answer._replace(pixels=pixels), shown_classes(labels))


def window_of(pool: Pool, question: Question) -> tuple[int, ...]:
    """Its top, left, height and width."""
    place, size = pool.sampled[question.bag, question.region], pool.bags.sizes[question.bag]
    parts = RULES[question.kind].window_parts
    return tuple(np.concatenate(corner_and_sides(place, size, parts)).tolist())


def _with_objects(labelling: Labelling, question: Question, answer: Answer, reply: Reply) -> Answer:
    """A label in the place of objects says that there is none, and what there is instead."""
    pool, (_, bag, index) = labelling.pool, question
    asked = pool.sampled[bag, [index]] if index >= 0 else np.zeros((0, 2), int)
    if is_dotted(answer):
        corner, sides = np.reshape(window_of(pool, question), (2, 2))
        asked = np.array([corner, corner + sides - 1])
    if not isinstance(reply, Objects):
        if reply not in (*range(len(labelling.classes.names)), NO_CLASS, NO_ANSWER):
            raise InputError(f"There is no label {reply}.")
        place = asked[: not is_dotted(answer)]
        reply = Objects(place, np.full(len(place), reply), np.zeros(len(place), int))
    if not np.isin(reply.labels[reply.numbers > 0], labelling.classes.counted).all():
        raise InputError("An object is of a class that is counted.")
    return with_objects(answer, reply, asked, pool.images[bag].size)


def answer_to(
    labelling: Labelling, question: Question, reply: Reply, key: str, person: str
) -> Answer:
    """A `reply` of None is a skip."""
    kind, bag = RULES[question.kind], reply.bag if isinstance(reply, Strokes) else question.bag
    content, _, size = labelling.pool.images[bag]
    answer = Answer(key, content, kind.name, "page", person, skipped=reply is None)
    if kind.of_objects and question.region < 0 and not isinstance(reply, Objects):
        raise InputError("That is no correction of an object.")
    if kind.of_objects and reply is not None:
        return _with_objects(labelling, question, answer, reply)
    if isinstance(reply, Drawing):
        strokes = reply._replace(labels=np.where(reply.labels == ERASED, NO_ANSWER, reply.labels))
        answer = answer._replace(kind=STROKES, pixels=pack_drawing(strokes))
        return with_tags(answer, shown_classes(strokes.labels))
    given = reply.labels if isinstance(reply, Strokes) else reply
    labels = np.asarray(NO_ANSWER if given is None else given)
    classes = range(len(labelling.classes.names))
    if not np.isin(labels, [*classes, NO_CLASS, NO_ANSWER]).all():
        raise InputError(f"A label is a class from 0 to {classes[-1]}, {NO_ANSWER} or {NO_CLASS}.")
    if isinstance(reply, Strokes):
        return with_strokes(answer, reply, size)
    if kind.about is About.INSTANCE:
        place = labelling.pool.sampled[bag, [question.region]]
        return with_strokes(answer, Strokes(bag, place, labels[None]), size)
    if kind.about is About.WINDOW:
        return _with_window(answer, labelling.pool.sampled[bag, question.region], labels, size)
    if kind.about is About.REGION:
        return with_pixels(
            answer, np.where(region_pixels(labelling.pool, question), labels, UNLABELLED)
        )
    if kind.about is About.CLASS:
        return without_example(answer, question.region, bool(labels == NO_CLASS))
    if reply is None or kind.form is Form.STROKE:
        return answer
    if kind.form is Form.MASK:
        return with_pixels(answer, labels, classes)
    if labels == NO_CLASS:
        named = labelling.named(question.bag)
        return with_tags(answer, (), [label for label in classes if label not in named])
    return with_tags(answer, [int(labels)] if labels >= 0 else [])
