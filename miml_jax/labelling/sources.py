"""What a run labels and how it describes that, and the tags and masks that came with it."""

import dataclasses
import logging
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from miml_jax.bags import NO_ANSWER
from miml_jax.errors import InputError
from miml_jax.io.bags_file import recipe_from_json, recipe_to_json
from miml_jax.io.bands import Scaling, folder_scaling, scaling_in, with_scaling
from miml_jax.io.dataset import Recipe
from miml_jax.io.images import find_images
from miml_jax.io.labelled import LabelledFolder, open_folder
from miml_jax.io.masks import report_unknown
from miml_jax.io.reading import Reading
from miml_jax.labelling.holds import held_pictures
from miml_jax.labelling.knowledge import with_pixels, with_strokes, with_tags
from miml_jax.questions import MASK
from miml_jax.questions.values import Strokes
from miml_jax.sources.backbones import backbone_name, checked_weights, identified
from miml_jax.sources.describer import PixelDescriber
from miml_jax.sources.folder import Folder
from miml_jax.sources.pool import Pool, pool_of
from miml_jax.sources.regions.folder import make_recipe
from miml_jax.store.answers import Answer, Store
from miml_jax.store.catalogue import relabel
from miml_jax.store.costs import load_costs
from miml_jax.vision.backbones import dinov2

_OTHER_MASKS = "%s and %s are the same image, but their masks differ. Only the first one's counts."


class Sources(NamedTuple):
    """The flags of the same names. What is left out stays as the run had it."""

    images: str | None = None
    classes: str | None = None
    tags: str | None = None
    masks: str | None = None
    features: str | None = None
    regions: str | None = None
    weights: str | None = None
    cache: str | None = None
    scale: float | None = None
    cost_model: str | None = None
    reading: Reading = Reading()


def _backbone(
    source: LabelledFolder, given: Sources, stored: Recipe | None, scaling: Scaling | None
) -> Recipe:
    """The run's own unless `--features` chooses anew: a new one would void the cache."""
    features = backbone_name(given.features or (stored.features if stored else "dinov2"))
    anew = given.features and (given.weights or ":" in features)
    if stored is None or anew or features != stored.features:
        return make_recipe(source.folder, source.names, features, "auto", given.weights, scaling)
    if features not in dinov2.MODELS:
        return stored
    if "sha256" not in stored.options:  # answers of version 1 did not record it
        return identified(stored, given.weights or stored.options.get("weights"))
    if not given.weights:
        return stored
    moved = {"weights": str(checked_weights(stored, given.weights).resolve())}
    return dataclasses.replace(stored, options={**stored.options, **moved})


def recipe_for(source: LabelledFolder, given: Sources, stored: Recipe | None = None) -> Recipe:
    """How the flags ask for the images to be described, where the run had the `stored` recipe."""
    before = stored and scaling_in(stored.options)
    scaling = folder_scaling(source.folder, source.names, source.reading, before or None)
    recipe = with_scaling(_backbone(source, given, stored, scaling), scaling)
    regions = given.regions or (stored.regions if stored else "auto")
    scale = stored.options.get("scale") if stored and given.scale is None else given.scale
    options = {**recipe.options, "scale": scale or None}
    return dataclasses.replace(recipe, regions=regions, options=options)


def given_answers(
    source: LabelledFolder, pool: Pool, indices: Sequence[int | None]
) -> Iterator[Answer]:
    """The tags and masks of `source`. `indices` are the run's own for its classes, or None."""
    unknown, listed = set[str](), sorted({index for index in indices if index is not None})
    for content, names, size in pool.images:
        if tagged := [name for name in names if name in source.tags]:
            named = {indices[label] for name in tagged for label in source.tags[name]}
            answer = Answer(uuid.uuid4().hex, content, "tag", "file", origin=f"tags/{content}")
            ruled_on = () if tagged[0] in source.incomplete else listed
            yield with_tags(answer, [index for index in listed if index in named], ruled_on)
        masked, *copies = [name for name in names if name in source.masks] or [""]
        if masked and (labels := source.read_mask(masked, size, unknown)) is not None:
            for copy in copies:
                if not np.array_equal(labels, source.read_mask(copy, size, unknown)):  # type: ignore[arg-type]
                    logging.getLogger(__name__).warning(_OTHER_MASKS, masked, copy)
            answer = Answer(uuid.uuid4().hex, content, MASK, "file")
            labels = relabel(labels, indices, NO_ANSWER)
            if masked not in source.pointed:
                objects = source.read_objects(masked, size)
                yield with_pixels(
                    answer._replace(origin=f"masks/{content}"), labels, listed, objects
                )
            for place in np.argwhere(labels >= 0) if masked in source.pointed else ():
                origin = f"points/{content}/{place[0]},{place[1]}"
                point = Answer(uuid.uuid4().hex, content, "point", "file", origin=origin)
                yield with_strokes(point, Strokes(0, place[None], labels[*place[:, None]]), size)
    report_unknown(unknown)


def remember_names(store: Store, pool: Pool) -> None:
    store.set({image.content: image.names[0] for image in pool.images}, "name")


def open_pool(
    store: Store, given: Sources | None = None, wait: bool = True, flags: Sources | None = None
) -> Pool:
    """Describes the images. With `given`, the run takes on those sources and their labels.

    Unless it is to `wait`, a new folder's pool has only the first few images. Other `flags`
    hold for this once.
    """
    settings, flags = store.settings(), given or flags or Sources()
    if not (flags.images or settings):
        raise InputError(f"{store.path.parent} has no images yet. Pass --images and --classes.")
    has_masks = flags.masks or flags.reading.objects
    if not (flags.classes or flags.tags or has_masks or store.classes().names):
        raise InputError("Name the classes with --classes, or pass --tags or --masks.")
    cost_model = settings.get("cost_model") if flags.cost_model is None else flags.cost_model
    if cost_model and given is not None:
        load_costs(cost_model)  # to refuse a wrong folder before time is spent
    folder = flags.images or settings["images"]
    if not flags.images and not Path(folder).is_dir():
        raise InputError(
            f"The run's images were in {folder}. Pass their new folder as --images to "
            "`miml annotate` or `miml ask`."
        )
    classes = flags.classes or (
        store.classes() if flags.reading.counted and store.classes().names else None
    )
    stored = recipe_from_json(settings["recipe"]) if settings else None
    pages = flags.reading.pages or (scaling_in(stored.options).pages if stored else None)
    source = open_folder(
        folder, flags.masks, flags.tags, classes, flags.reading._replace(pages=pages)
    )
    # Masks that lie among the images stay masks when a later command leaves out --masks.
    masks = set(find_images(folder, pages)) - set(source.names) if has_masks else set()
    masks.update(settings.get("not_images", ()))
    source = source._replace(names=[name for name in source.names if name not in masks])
    recipe = recipe_for(source, flags, stored)
    cache = str(Path(flags.cache).resolve()) if flags.cache else settings.get("cache")
    kept_in = Path(cache or store.path.with_name("cache"))
    images = Folder(source.folder, source.names, PixelDescriber(recipe, kept_in))
    answers = store.answers()
    in_use = {answer.picture for answer in answers} | held_pictures(store.path.parent)
    required = [*images.names_of(in_use, store.settings("name")), *source.masks, *source.tags]
    pool = pool_of(images, images.chosen(set(required) & set(source.names), len(answers), wait))
    if given is not None:
        indices = store.add_classes(source.classes)
        own: dict[str, Any] = {"images": str(pool.folder), "not_images": sorted(masks)}
        own["cost_model"] = str(Path(cost_model).resolve()) if cost_model else None
        store.set(own | {"cache": cache, "recipe": recipe_to_json(recipe)})
        remember_names(store, pool)
        # A file's labels that are as they were are not taken in again, even if they were undone.
        latest = {answer.origin: _said(answer) for answer in answers}
        new = given_answers(source, pool, indices)
        store.add([answer for answer in new if latest.get(answer.origin) != _said(answer)])
    return pool


def _said(answer: Answer) -> bytes | tuple[set[int], set[int]]:
    """A mask is the same whatever the classes are, or it would cover its corrections anew."""
    return answer.pixels or (set(answer.present), set(answer.absent))
