"""A run's model on an image that is an array."""

import functools
import json
from typing import Any

from miml_jax.errors import InputError
from miml_jax.io.bags_file import recipe_from_json, recipe_to_json
from miml_jax.io.bands import as_shown, planes_of, scaling_in
from miml_jax.io.dataset import Recipe
from miml_jax.network import model as network
from miml_jax.sources.describer import PixelDescriber, is_of_pixels
from miml_jax.sources.image_files import ImageArray
from miml_jax.sources.network_describer import NetworkDescriber
from miml_jax.sources.painting import Painting, paint_pixels
from miml_jax.sources.regions.describe import Describer, working_size
from miml_jax.sources.regions.paint import region_painting


@functools.lru_cache(4)
def _describer(recipe: str, weights: str | None) -> Any:
    own = recipe_from_json(json.loads(recipe))
    return PixelDescriber(own, None, weights) if is_of_pixels(own) else Describer(own, weights)


def describer_of(recipe: Recipe, model: Any, weights: str | None, pixels_only: bool = True) -> Any:
    """Its backbone is kept from call to call."""
    if pixels_only and not is_of_pixels(recipe):
        raise InputError("The run was learned from a bags file, so it has no features of pixels.")
    if isinstance(model, network.Model):
        kept = None if model.network.is_quick else describer_of(recipe, None, weights)
        return NetworkDescriber(recipe, model.network, backbone=kept and kept.backbone())
    return _describer(json.dumps(recipe_to_json(recipe)), weights)


def paint_array(
    model: Any, recipe: Recipe, image: ImageArray, weights: str | None, scale: float | None = None
) -> Painting:
    describer = describer_of(recipe, model, weights, pixels_only=False)
    if is_of_pixels(recipe):
        return paint_pixels(describer, image, model, scale=scale)
    planes = planes_of(image.values, scaling_in(recipe.options), working_size(image.size))
    painted = region_painting(describer(as_shown(planes)), model, image.size, scale is not None)
    return painted.only(image.valid())
