"""From an image to its regions and their features."""

import math
import threading
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from miml_jax.errors import InputError
from miml_jax.io.bands import Scaling, as_shown, read_planes
from miml_jax.io.dataset import Recipe
from miml_jax.io.images import (
    LabelMap,
    RegionMap,
    RGBImage,
    image_size,
    resize,
    resize_labels,
    to_lab,
)
from miml_jax.sources.backbones import checked_weights
from miml_jax.sources.regions import grouping
from miml_jax.sources.regions.multimodal import multimodal_pooling
from miml_jax.sources.regions.pooling import PartMap, Pooling, histograms, patch_pooling
from miml_jax.sources.regions.textons import texton_pooling
from miml_jax.vision.backbones import dinov2

FEATURES = ("dinov2", "textons", "multimodal")
REGIONS = ("auto", "ncuts", "multi", "truth")
_WORKING_PIXELS = 384 * 288


class Description(NamedTuple):
    """An image's regions, and the superpixels they are made of. Maps are at the working size."""

    features: Float[np.ndarray, "region feature"]  # float32
    areas: Float[np.ndarray, "region"]  # float32, summing to 1
    region_map: RegionMap  # int16; -1 in the void between true regions
    fine_features: Float[np.ndarray, "superpixel feature"]  # float32
    fine_map: PartMap  # int16
    # int16: the region that holds (most of) each, or -1.
    parents: Int[np.ndarray, "layer superpixel"]
    # int8: the direction of each DINOv2 token. Other features have none.
    patches: Int[np.ndarray, "row column feature"]


def working_size(size: tuple[int, ...]) -> tuple[int, int]:
    """The height and width at which an image of this size is described."""
    scale = min(1.0, math.sqrt(_WORKING_PIXELS / (size[0] * size[1])), 2048 / max(size[:2]))
    return max(8, round(size[0] * scale)), max(8, round(size[1] * scale))


def read_at_working_size(path: Path, scaling: Scaling = Scaling()) -> RGBImage:  # noqa: B008
    return as_shown(read_planes(path, scaling, working_size(image_size(path))))


class Describer:
    """Describes images by a recipe. Several threads may call one describer.

    `weights` is a folder with DINOv2's files, where it is not the one that the recipe names.
    """

    def __init__(self, recipe: Recipe, weights: str | Path | None = None) -> None:
        if recipe.features == "table":
            raise InputError("These bags came from a table, so there is no recipe for images.")
        if recipe.features not in FEATURES or recipe.regions not in REGIONS:
            raise InputError(
                f"Features are one of {', '.join(FEATURES)} and regions one of "
                f"{', '.join(REGIONS)}, not {recipe.features!r} and {recipe.regions!r}."
            )
        self.recipe = recipe
        self._weights = weights
        self._transformer: dinov2.Transformer | None = None
        self._loading = threading.Lock()

    def _pooling(self, image: RGBImage) -> tuple[Pooling, Int[np.ndarray, "row column feature"]]:
        none = np.zeros((0, 0, 0), np.int8)
        if self.recipe.features == "textons":
            return texton_pooling(self.recipe.arrays["textons"], image), none
        if self.recipe.features == "multimodal":
            return multimodal_pooling(image), none
        with self._loading:  # only now, as a cache may spare the need
            self._transformer = self._transformer or dinov2.load_transformer(
                checked_weights(self.recipe, self._weights)
            )
        tokens = dinov2.patch_tokens(self._transformer, image)
        directions = np.round(127 * tokens / np.abs(tokens).max(axis=-1, keepdims=True))
        return patch_pooling(tokens), directions.astype(np.int8)

    def __call__(self, image: RGBImage, labels: LabelMap | None = None) -> Description:
        """`labels` is the image's mask. The `truth` recipe takes `auto` regions without one."""
        size = working_size(image.shape)
        image = resize(image, size)
        (pool, patches), lab = self._pooling(image), to_lab(image)
        fine_map = grouping.superpixels(lab)
        fine = pool(fine_map)
        labels = None if labels is None else resize_labels(labels, size)
        if self.recipe.regions == "truth" and labels is not None and labels.max() >= 0:
            shown = np.unique(labels[labels >= 0])
            layers = np.where(labels >= 0, np.searchsorted(shown, labels), -1)[None]
            parents = histograms(fine_map, layers[0] + 1, len(shown) + 1).argmax(axis=1)[None] - 1
        else:
            cues = fine if self.recipe.features == "dinov2" else None
            parents = grouping.group(self.recipe.regions, lab, fine_map, cues)
            layers = parents[:, fine_map]
        features = [pool(layer - layer[layer >= 0].min()) for layer in layers]
        areas = np.bincount(layers[layers >= 0])
        return Description(
            np.concatenate(features).astype(np.float32),
            (areas / areas.sum()).astype(np.float32),
            layers.astype(np.int16),
            fine.astype(np.float16).astype(np.float32),  # as a cache keeps them
            fine_map.astype(np.int16),
            parents.astype(np.int16),
            patches,
        )
