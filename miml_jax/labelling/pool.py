"""The folder of pictures that a run labels, and the tags and masks that came with it."""

import logging
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from miml_jax.bags import NO_ANSWER, Bags, pack
from miml_jax.errors import InputError
from miml_jax.io.bags_file import PackedMaps, recipe_from_json, recipe_to_json
from miml_jax.io.dataset import Recipe
from miml_jax.io.images import content_hash, find_images, read_image, resize_labels
from miml_jax.io.labelled import LabelledFolder, open_folder
from miml_jax.io.masks import report_unknown
from miml_jax.labelling.knowledge import with_pixels, with_tags
from miml_jax.store.answers import Answer, Store
from miml_jax.vision.describe import Describer, Description
from miml_jax.vision.folder import describe_folder, make_recipe
from miml_jax.vision.pooling import histograms

logger = logging.getLogger(__name__)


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


class Picture(NamedTuple):
    content: str  # the SHA-256 of the file
    names: list[str]  # copies of one file are one picture
    size: tuple[int, int]


class Pool(NamedTuple):
    """A bag for each picture, in the order of their contents, so that names never matter."""

    folder: Path
    pictures: list[Picture]
    places: dict[str, int]  # content -> bag
    bags: Bags
    region_maps: Sequence[np.ndarray]
    describer: Describer
    cache: Path

    def read(self, bag: int, longest: int) -> np.ndarray:
        """The picture, no more than `longest` pixels high or wide."""
        content, names, size = self.pictures[bag]
        if content_hash(path := self.folder / names[0]) != content:
            raise InputError(f"{path} has changed since the folder was read.")
        scale = min(1.0, longest / max(size))
        return read_image(path, (max(1, round(scale * size[0])), max(1, round(scale * size[1]))))

    def region_of(self, bag: int, pixels: np.ndarray) -> int:
        """The region that fits a boolean mask best."""
        layers = self.region_maps[bag]
        inside = resize_labels(pixels, layers.shape[1:])
        without, within = histograms(layers, inside, 2).T
        return int(np.argmax(within / (without + inside.sum() + 1)))

    def descriptions(self, bags: Sequence[int]) -> Iterator[tuple[int, Description]]:
        """From the cache: at a megabyte each, they are too large to keep in memory."""
        names = [self.pictures[bag].names[0] for bag in bags]
        for item in describe_folder(self.folder, self.describer, names, self.cache, progress=False):
            if item.content not in self.places:
                raise InputError(f"{self.folder / item.name} has changed since it was read.")
            yield self.places[item.content], item.description


def _recipe(source: LabelledFolder, given: Sources, settings: dict[str, Any]) -> Recipe:
    """The run's own unless a flag differs: a new texton dictionary would void the cache."""
    stored = recipe_from_json(settings["recipe"]) if settings else Recipe("dinov2", "auto")
    wanted = given.features or stored.features, given.regions or stored.regions
    if settings and wanted == (stored.features, stored.regions) and not given.weights:
        return stored
    weights = given.weights or stored.options.get("weights")
    return make_recipe(source.folder, source.names, *wanted, weights)


def _describe(source: LabelledFolder, recipe: Recipe, cache: Path) -> Pool:
    describer, maps = Describer(recipe), PackedMaps()
    found: dict[str, tuple[Picture, np.ndarray, np.ndarray, int]] = {}
    for name, content, size, description, _ in describe_folder(
        source.folder, describer, source.names, cache
    ):
        if content not in found:
            picture = Picture(content, [], size)
            found[content] = picture, description.features, description.areas, len(maps)
            maps.append(description.region_map)
        found[content][0].names.append(name)
    pictures, features, areas, order = zip(*(found[key] for key in sorted(found)), strict=True)
    bags = pack(features, areas, [picture.names[0] for picture in pictures])
    places = {picture.content: bag for bag, picture in enumerate(pictures)}
    maps = PackedMaps([maps.packed[index] for index in order])
    return Pool(source.folder.resolve(), list(pictures), places, bags, maps, describer, cache)


def _given_answers(source: LabelledFolder, pool: Pool, indices: list[int]) -> Iterator[Answer]:
    """`indices` are the run's own for the classes of `source`."""
    unknown = set[str]()
    for content, names, size in pool.pictures:
        if tagged := [name for name in names if name in source.tags]:
            present = sorted({indices[label] for name in tagged for label in source.tags[name]})
            answer = Answer(uuid.uuid4().hex, content, "tag", "file", origin=f"tags/{content}")
            yield with_tags(answer, present, indices)
        if masked := [name for name in names if name in source.masks]:
            try:
                labels, strange = source.masks[masked[0]].read(size)
            except InputError as error:
                if not isinstance(error.__cause__, OSError | SyntaxError):
                    raise
                logger.warning("%s %s is left unlabelled.", error, masked[0])
                continue
            unknown |= strange
            answer = Answer(uuid.uuid4().hex, content, "segmentation", "file")
            labels = np.array([*indices, NO_ANSWER], np.int16)[labels]
            yield with_pixels(answer._replace(origin=f"masks/{content}"), labels, indices)
    report_unknown(unknown)


def open_pool(store: Store, given: Sources | None = None) -> Pool:
    """Describes the pictures. With `given`, the run takes on those sources and their labels."""
    settings, flags = store.settings(), given or Sources()
    if not (flags.images or settings):
        raise InputError(f"{store.path.parent} has no images yet. Pass --images and --classes.")
    if not (flags.classes or flags.tags or flags.masks or store.classes().names):
        raise InputError("Name the classes with --classes, or pass --tags or --masks.")
    folder = flags.images or settings["images"]
    if not flags.images and not Path(folder).is_dir():
        raise InputError(
            f"The run's images were in {folder}. Pass their new folder as --images to "
            "`miml annotate` or `miml ask`."
        )
    source = open_folder(folder, flags.masks, flags.tags, flags.classes)
    # Masks that lie among the images stay masks when a later command leaves out --masks.
    masks = set(find_images(folder)) - set(source.names) if flags.masks else set()
    masks.update(settings.get("not_images", ()))
    source = source._replace(names=[name for name in source.names if name not in masks])
    recipe = _recipe(source, flags, settings)
    cache = str(Path(flags.cache).resolve()) if flags.cache else settings.get("cache")
    pool = _describe(source, recipe, Path(cache or store.path.with_name("cache")))
    if given is not None:
        indices = store.add_classes(source.classes)
        own = {"images": str(pool.folder), "not_images": sorted(masks), "cache": cache}
        store.set(own | {"recipe": recipe_to_json(recipe)})
        kept = {answer._replace(key="") for answer in store.answers() if not answer.undone}
        answers = _given_answers(source, pool, indices)
        store.add([answer for answer in answers if answer._replace(key="") not in kept])
    return pool
