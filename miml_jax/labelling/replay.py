"""A simulated run on pixels in words and images, for its tables and its report."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, UInt8
from scipy import ndimage

from miml_jax.bags import UNLABELLED
from miml_jax.io.images import RGBImage, rescale_places, resize, resize_labels
from miml_jax.io.labelled import LabelledFolder
from miml_jax.labelling.given_objects import is_dotted
from miml_jax.labelling.layers import drawn
from miml_jax.labelling.offers import point_image
from miml_jax.questions import About, Form
from miml_jax.reports.prediction import predicted_masks
from miml_jax.reports.report import QUESTIONS_SHOWN, ReportImages, spread
from miml_jax.reports.simulation import Asked, Outcome, Row
from miml_jax.sources.pool import Pool
from miml_jax.store.answers import Answer
from miml_jax.store.checkpoint import Run
from miml_jax.store.drawings import unpack_drawing
from miml_jax.vision.overlays import overlay, with_outlines

_QUESTION_SIDE, _MASK_SIDE = 240, 640


def _place(answer: Answer, pool: Pool) -> Int[np.ndarray, "2"]:
    """The middle one of the pixels that were marked, at the image's own size."""
    assert answer.pixels
    drawing = unpack_drawing(answer.pixels)
    size = pool.images[pool.bag_by_content[answer.picture]].size
    places = np.argwhere(drawing.labels != UNLABELLED) + drawing.corner()
    return rescale_places(places[len(places) // 2], drawing.size, size)


def _row(asked: Asked, pool: Pool, classes: Sequence[str]) -> Row:
    answer: Answer = asked.answer
    words = "|".join(classes[label] for label in answer.present)
    if is_dotted(answer) and answer.pixels:
        words = f"{np.sum(unpack_drawing(answer.pixels).labels >= 0)} dots"
    if answer.skipped:
        words = f"no {words} found"
    name = pool.images[pool.bag_by_content[answer.picture]].names[0]
    region = asked.question.region if answer.is_pooled() else ""
    row = Row(
        answer.kind,
        name,
        region,
        words or ("void" if answer.pixels else answer.rules.none),
        asked.seconds,
    )
    if not answer.pixels or answer.is_mask():
        return row
    return Row(*row[:-2], *_place(answer, pool).tolist())  # type: ignore[call-arg]


def pixel_rows(outcome: Outcome, pool: Pool, classes: Sequence[str]) -> list[Row]:
    return [_row(asked, pool, classes) for asked in outcome.asked]


def _shown_size(size: tuple[int, ...], side: int) -> tuple[int, int]:
    return max(1, round(size[0] * side / max(size))), max(1, round(size[1] * side / max(size)))


def _objects_image(answer: Answer, pool: Pool, bag: int, side: int) -> RGBImage:
    """Its outlines or dots, with what lies around them."""
    assert answer.pixels
    drawing, pixels = unpack_drawing(answer.pixels), pool.describer.pixels(pool.file(bag))
    numbers, margin = np.zeros(drawing.size, np.int32), max(drawing.labels.shape) // 4 + 4
    dots = ndimage.maximum_filter(drawing.labels >= 0, 3)
    numbers[drawing.box()] = (
        dots if drawing.objects is None or not drawing.objects.any() else drawing.objects
    )
    box = tuple(slice(max(part.start - margin, 0), part.stop + margin) for part in drawing.box())
    size = _shown_size(numbers[box].shape, side)
    image = resize(resize(pixels, drawing.size)[box], size)
    return resize(with_outlines(image, resize_labels(numbers[box], size), side=side), size)


def answer_image(
    answer: Answer, pool: Pool, colours: UInt8[np.ndarray, "classes 3"], side: int = _QUESTION_SIDE
) -> RGBImage:
    """The image with what the answer has marked. A click also comes close up."""
    bag = pool.bag_by_content[answer.picture]
    size = _shown_size(pool.images[bag].size, side)
    if answer.pixels and answer.rules.of_objects and unpack_drawing(answer.pixels).labels.size > 1:
        return _objects_image(answer, pool, bag, side)
    if answer.pixels and answer.rules.about in (About.INSTANCE, About.CLASS):
        return point_image(pool, bag, _place(answer, pool), side)
    image, labels = resize(pool.read(bag, side), size), drawn([answer], size)
    if answer.rules.form is not Form.STROKE:
        return overlay(image, labels, colours)
    labels = ndimage.maximum_filter(labels, 3)  # an outline would hide a thin stroke's colour
    return np.where(labels[..., None] >= 0, colours[np.maximum(labels, 0)], image)


def pixel_images(outcome: Outcome, pool: Pool, run: Run, test: LabelledFolder) -> ReportImages:
    answers = [asked.answer for asked in outcome.asked[:QUESTIONS_SHOWN]]
    found = ReportImages([answer_image(answer, pool, run.colours) for answer in answers], [])
    masked = [name for name in test.names if name in test.masks]
    names = [masked[index] for index in spread(len(masked))]
    painted = predicted_masks(run, test.folder, names, cache=pool.describer.cache, objects=True)
    for name, (labels, *_, objects) in painted:
        if (truth := test.read_mask(name, labels.shape, set())) is not None:
            size = _shown_size(labels.shape, _MASK_SIDE)
            image = pool.describer.shown(test.folder / name, size)
            shown = (overlay(image, resize_labels(x, size), run.colours) for x in (labels, truth))
            if objects is not None and (true := test.read_objects(name, labels.shape)) is not None:
                shown = (with_outlines(image, x) for x in (objects, true))
            found.masks.append((name, image, *shown))
    return found
