"""Applies a run to a folder of images."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from miml_jax.arrays import capacity
from miml_jax.bags import Bags
from miml_jax.errors import InputError
from miml_jax.io.images import LabelMap, find_images, output_names
from miml_jax.io.masks import write_mask
from miml_jax.io.spreadsheet import write_csv
from miml_jax.learners import Model
from miml_jax.store.checkpoint import Run
from miml_jax.vision.describe import Describer, Description
from miml_jax.vision.folder import describe_folder
from miml_jax.vision.paint import paint
from miml_jax.vision.pixel_describer import PixelDescriber, image_file, is_of_pixels, leaving_out
from miml_jax.vision.pixel_masks import paint_pixels
from miml_jax.vision.workers import each_image


def image_posteriors(model: Model, description: Description) -> Float[np.ndarray, "classes"]:
    """The probability that the image shows each class."""
    count = len(description.areas)
    padding = capacity(count) - count
    bag = Bags(
        np.pad(description.features, ((0, padding), (0, 0)))[None],
        (np.arange(count + padding) < count)[None],
        np.pad(description.areas, (0, padding))[None],
    )
    return np.asarray(model.bag_posteriors(bag))[0]


def predicted_masks(
    run: Run,
    folder: Path,
    names: Sequence[str],
    weights: str | None = None,
    cache: str | Path | None = None,
) -> Iterator[tuple[str, LabelMap, Float[np.ndarray, "classes"]]]:
    """Each image's name, its mask at its own size, and the probability that it shows each class."""
    if not is_of_pixels(run.recipe):
        for item in describe_folder(folder, Describer(run.recipe, weights), names, cache):
            labels = paint(item.description, run.model.posteriors, item.size)
            yield item.name, labels, image_posteriors(run.model, item.description)
        return
    describer = PixelDescriber(run.recipe, cache, weights)

    @leaving_out
    def predict(name: str) -> tuple[str, LabelMap, Float[np.ndarray, "classes"]]:
        return name, *paint_pixels(describer, image_file(folder / name), run.model.posteriors)

    yield from each_image(predict, folder, names, "Painting")


def predict_folder(
    run: Run, images: Path, out: Path, weights: str | None = None, cache: str | None = None
) -> int:
    """Writes a mask for each image and `scores.csv`. Returns the number of images."""
    source, target = images.resolve(), out.resolve()
    if source == target:
        raise InputError(f"Masks could overwrite the pictures in {images}. Choose another --out.")
    names = find_images(images)
    if source in target.parents:  # masks of an earlier call are not images
        names = [name for name in names if target not in (source / name).parents]
    masks = dict(zip(names, output_names(names), strict=True))
    rows = []
    for name, labels, scores in predicted_masks(run, images, names, weights, cache):
        write_mask(out / masks[name], labels, run.colours)
        rows.append([name, *(round(float(score), 6) for score in scores)])
    write_csv(out / "scores.csv", ["image", *run.classes], rows)
    return len(rows)
