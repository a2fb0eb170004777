"""Describes the regions of a folder of images, keeping each result so that work resumes."""

import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from miml_jax.errors import InputError
from miml_jax.io.bags_file import recipe_to_json
from miml_jax.io.bands import Scaling, scaling_in, with_scaling
from miml_jax.io.dataset import Recipe
from miml_jax.io.feature_store import FeatureStore
from miml_jax.io.images import LabelMap, RGBImage, find_images
from miml_jax.sources.backbones import identified
from miml_jax.sources.image_files import image_file
from miml_jax.sources.regions import multimodal, textons
from miml_jax.sources.regions.describe import Describer, Description, read_at_working_size
from miml_jax.sources.workers import each_image

_CACHE_VERSION = 1  # part of each key: raise it whenever an image's description would change
_DICTIONARY_IMAGES = 60


class Described(NamedTuple):
    name: str
    content: str  # the SHA-256 of the file
    size: tuple[int, int]  # the upright image's own height and width
    description: Description
    labels: LabelMap | None  # its mask, if one was given


def make_recipe(
    folder: str | Path,
    names: Sequence[str],
    features: str = "dinov2",
    regions: str = "auto",
    weights: str | Path | None = None,
    scaling: Scaling | None = None,
) -> Recipe:
    """The recipe for these images. For textons, this learns the dictionary from a sample."""

    def sample() -> Iterator[RGBImage]:
        count = 0
        for index in np.random.default_rng(0).permutation(len(names)):
            try:
                yield read_at_working_size(Path(folder, names[index]), scaling or Scaling())
            except InputError:
                continue  # it is reported when its turn comes to be described
            if (count := count + 1) == _DICTIONARY_IMAGES:
                break
        if not count:
            raise InputError(f"None of the images in {folder} can be read, such as {names[0]}.")

    plain = with_scaling(Recipe(features, regions), scaling)
    if features == "textons":
        with threadpool_limits(1, "blas"):
            return dataclasses.replace(
                plain, arrays={"textons": textons.learn_dictionary(sample())}
            )
    if features == "multimodal":
        return dataclasses.replace(plain, groups=multimodal.GROUPS)
    return identified(plain, weights)


def describe_folder(
    folder: str | Path,
    describer: Describer,
    names: Sequence[str] | None = None,
    cache: str | Path | None = None,
    masks: Callable[[str, tuple[int, int]], LabelMap | None] | None = None,
    progress: bool = True,
) -> Iterator[Described]:
    """Each image in turn. One that cannot be read is named in a warning and left out.

    `cache` is a folder in which descriptions are kept by the file's content and the recipe.
    `masks` gives the labels of an image from its name and size.
    """
    names = find_images(folder) if names is None else names
    store = FeatureStore(cache)
    recipe = json.dumps([_CACHE_VERSION, recipe_to_json(describer.recipe)], sort_keys=True).encode()

    def describe(name: str) -> Described | InputError:
        path = Path(folder, name)
        try:
            _, content, size = image_file(path, store)
        except InputError as error:
            return error
        labels = masks(name, size) if masks else None
        key = recipe + content.encode()
        if labels is not None and describer.recipe.regions == "truth":
            key += labels.tobytes()
        description = store.load(key, Description)
        if description is None:
            try:
                image = read_at_working_size(path, scaling_in(describer.recipe.options))
            except InputError as error:
                return error
            description = describer(image, labels)
            small = description.fine_features.astype(np.float16)
            store.save(key, description._replace(fine_features=small))
        fine = description.fine_features.astype(np.float32)
        return Described(name, content, size, description._replace(fine_features=fine), labels)

    return each_image(describe, folder, names, "Describing" if progress else None)
