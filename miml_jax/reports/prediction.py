"""Applies a run to a folder of pictures."""

from pathlib import Path

import numpy as np

from miml_jax.arrays import capacity
from miml_jax.bags import Bags
from miml_jax.errors import InputError
from miml_jax.io.images import find_images, output_names
from miml_jax.io.masks import write_mask
from miml_jax.io.spreadsheet import write_csv
from miml_jax.learners import Model
from miml_jax.store.checkpoint import Run
from miml_jax.vision.describe import Describer, Description
from miml_jax.vision.folder import describe_folder
from miml_jax.vision.paint import paint


def image_posteriors(model: Model, description: Description) -> np.ndarray:
    """The probability that the picture shows each class."""
    count = len(description.areas)
    padding = capacity(count) - count
    bag = Bags(
        np.pad(description.features, ((0, padding), (0, 0)))[None],
        (np.arange(count + padding) < count)[None],
        np.pad(description.areas, (0, padding))[None],
    )
    return np.asarray(model.bag_posteriors(bag))[0]


def predict_folder(run: Run, images: Path, out: Path, weights: str | None = None) -> int:
    """Writes a mask for each picture and `scores.csv`. Returns the number of pictures."""
    source, target = images.resolve(), out.resolve()
    if source == target:
        raise InputError(f"Masks could overwrite the pictures in {images}. Choose another --out.")
    names = find_images(images)
    if source in target.parents:  # masks of an earlier call are not pictures
        names = [name for name in names if target not in (source / name).parents]
    masks = dict(zip(names, output_names(names), strict=True))
    rows = []
    for item in describe_folder(images, Describer(run.recipe, weights), names):
        labels = paint(item.description, run.model.posteriors, item.size)
        write_mask(out / masks[item.name], labels, run.colours)
        scores = image_posteriors(run.model, item.description)
        rows.append([item.name, *(round(float(score), 6) for score in scores)])
    write_csv(out / "scores.csv", ["image", *run.classes], rows)
    return len(rows)
