"""Finds the backbone that a recipe names, and checks that it is still the same."""

import dataclasses
from functools import partial
from pathlib import Path

from miml_jax.errors import InputError
from miml_jax.io.dataset import Recipe
from miml_jax.sources import handmade
from miml_jax.vision.backbones import dinov2, own
from miml_jax.vision.backbones.own import Backbone

BACKBONES = (*dinov2.MODELS, "filters", "textons", "multimodal")


def backbone_name(given: str) -> str:
    """One of `BACKBONES`, or a user's `module:function`."""
    name = "dinov2" if given == "dinov2-small" else given
    if name not in BACKBONES and ":" not in name:
        raise InputError(
            f"--features is one of {', '.join(BACKBONES)}, or a function of yours as "
            f"module:function, and not {given!r}."
        )
    return name


def identified(recipe: Recipe, weights: str | Path | None = None) -> Recipe:
    """`recipe` with what identifies its backbone: the weights' hash, or a function's answer."""
    if ":" in recipe.features:
        return dataclasses.replace(recipe, arrays={"probe": own.probe(own.load(recipe.features))})
    if recipe.features not in dinov2.MODELS:
        return recipe
    if weights:
        folder = Path(weights).resolve()
        origin = {"weights": str(folder)}
    else:
        folder = dinov2.fetch_weights(recipe.features)
        origin = {"revision": folder.name}  # the hub's cache names a folder after its commit
    options = {**recipe.options, **origin, "sha256": dinov2.weights_hash(folder)}
    return dataclasses.replace(recipe, options=options)


def checked_weights(recipe: Recipe, weights: str | Path | None = None) -> Path:
    """The folder of the recipe's DINOv2, which `weights` may name. Other weights are refused."""
    options = recipe.options
    given = weights or options.get("weights")
    folder = Path(given or dinov2.fetch_weights(recipe.features, options.get("revision")))
    if "sha256" in options and (found := dinov2.weights_hash(folder)) != options["sha256"]:
        revision = f", revision {options['revision']}" if "revision" in options else ""
        raise InputError(
            f"The weights in {folder} are not the run's: their SHA-256 starts {found[:12]}, and "
            f"the run's {options['sha256'][:12]} ({recipe.features}{revision}). Pass the folder "
            "of those as --weights."
        )
    return folder


def open_backbone(recipe: Recipe, weights: str | Path | None = None) -> Backbone:
    """The backbone that the recipe identifies."""
    if recipe.features in dinov2.MODELS:
        return partial(
            dinov2.tile_tokens, dinov2.load_transformer(checked_weights(recipe, weights))
        )
    if recipe.features == "filters":
        return handmade.filter_tokens
    if recipe.features == "textons":
        return partial(handmade.texton_tokens, recipe.arrays["textons"])
    if recipe.features == "multimodal":
        return handmade.multimodal_tokens
    return own.checked(recipe.features, recipe.arrays["probe"])
