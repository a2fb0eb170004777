"""The images in the report of a run on a bags file."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from miml_jax.errors import InputError
from miml_jax.io.bands import read_for
from miml_jax.io.dataset import Dataset
from miml_jax.io.images import RegionMap, RGBImage
from miml_jax.questions import RULES, About, Form, Question
from miml_jax.reports.report import QUESTIONS_SHOWN, ReportImages, spread
from miml_jax.reports.simulation import Outcome
from miml_jax.sources.regions.describe import Describer
from miml_jax.sources.regions.paint import paint
from miml_jax.vision.overlays import overlay


def _image_and_regions(dataset: Dataset, bag: int) -> tuple[RGBImage, RegionMap]:
    """A bag's image and its region map, at one size."""
    if dataset.folder is None or dataset.region_maps is None:
        raise InputError("These bags have no images.")
    layers, path = dataset.region_maps[bag], Path(dataset.folder, dataset.names[bag])
    return read_for(dataset.recipe, path, layers.shape[1:]), layers


def question_image(pool: Dataset, question: Question, answer: Any) -> RGBImage:
    """The image that was asked about, with the answered regions in their classes' colours."""
    image, layers = _image_and_regions(pool, question.bag)
    if (kind := RULES[question.kind]).form is Form.MASK:
        return overlay(image, np.where(layers[0] >= 0, answer[layers[0]], -1), pool.colours)
    if kind.about is About.BAG:
        return image
    inside = (layers == question.region).any(axis=0)
    dimmed = np.where(inside[..., None], image, image // 2)
    return overlay(dimmed, np.where(inside, answer, -1), pool.colours)


def region_images(outcome: Outcome, pool: Dataset, test: Dataset) -> ReportImages:
    found = ReportImages([], [])
    if pool.folder is None:
        return found
    try:
        for asked in outcome.asked[:QUESTIONS_SHOWN]:
            found.questions.append(question_image(pool, asked.question, asked.answer))
        describer = Describer(test.recipe)
        for bag in spread(len(test.names)):
            image, _ = _image_and_regions(test, bag)
            labels = paint(describer(image), outcome.model.posteriors, image)
            found.masks.append((test.names[bag], image, overlay(image, labels, test.colours)))
    except InputError as error:
        logging.getLogger(__name__).warning("The report lacks some images. %s", error)
    return found
