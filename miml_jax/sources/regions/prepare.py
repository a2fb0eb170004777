"""From a folder of images, with any masks and tags, to a data set."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float, Int

from miml_jax.bags import ABSENT, NO_ANSWER, PRESENT, UNKNOWN, UNLABELLED, pack, unannotated
from miml_jax.errors import InputError
from miml_jax.io.bags_file import PackedMaps
from miml_jax.io.bands import folder_scaling
from miml_jax.io.dataset import Dataset, Recipe, Superpixels
from miml_jax.io.images import LabelMap, RegionMap, resize_labels
from miml_jax.io.labelled import LabelledFolder
from miml_jax.io.masks import report_unknown
from miml_jax.sources.regions.describe import Describer, Description
from miml_jax.sources.regions.folder import Described, describe_folder, make_recipe
from miml_jax.sources.regions.pooling import histograms

logger = logging.getLogger(__name__)


def count_pixels(
    region_map: RegionMap, labels: LabelMap, num_classes: int
) -> Float[np.ndarray, "region 1+classes"]:
    """Each region's pixels of each class, void first. Layers share each pixel between them."""
    step = max(1, round(np.sqrt(labels.size / 1e6)))  # a million pixels are sample enough
    sample = labels[step // 2 :: step, step // 2 :: step] if min(labels.shape) > step else labels
    counts = histograms(resize_labels(region_map, sample.shape), sample + 1, num_classes + 1)
    counts = np.pad(counts, ((0, region_map.max() + 1 - len(counts)), (0, 0)))
    return counts * (labels.size / sample.size / len(region_map))


def majority_classes(counts: Float[np.ndarray, "region 1+classes"]) -> Int[np.ndarray, "region"]:
    """From `count_pixels`: each region's commonest class, or NO_ANSWER if most of it is void."""
    answered = counts[:, 1:].sum(axis=1) > counts[:, 0]
    return np.where(answered, counts[:, 1:].argmax(axis=1), NO_ANSWER)


def _parts(description: Description, labels: LabelMap, num_classes: int) -> Superpixels:
    pixels = count_pixels(description.fine_map[None], labels, num_classes)[:, 1:]
    features = description.fine_features.astype(np.float16)
    return Superpixels(features, description.parents.T, pixels.astype(np.float32))


def _stack(parts: dict[int, Superpixels], count: int) -> Superpixels | None:
    """Pads the superpixels of the bags that have a mask into arrays over all `count` bags."""
    if not parts:
        return None
    longest = max(len(part.pixels) for part in parts.values())
    first = next(iter(parts.values()))
    arrays = [np.zeros((count, longest, rows.shape[1]), rows.dtype) for rows in first]
    for bag, part in parts.items():
        for array, rows in zip(arrays, part, strict=True):
            array[bag, : len(rows), : rows.shape[1]] = rows
    return Superpixels(arrays[0], arrays[1].transpose(0, 2, 1), arrays[2])


def descriptions(
    source: LabelledFolder,
    recipe: Recipe,
    cache: str | Path | None,
    names: Sequence[str],
    progress: bool = True,
) -> Iterator[Described]:
    unknown = set[str]()
    labels = partial(source.read_mask, unknown=unknown)
    yield from describe_folder(source.folder, Describer(recipe), names, cache, labels, progress)
    report_unknown(unknown)


def recipe_of(
    source: LabelledFolder, features: str, regions: str, weights: str | Path | None
) -> Recipe:
    if regions == "truth" and not source.masks:
        raise InputError("True regions come from masks: pass --masks, or choose other --regions.")
    scaling = folder_scaling(source.folder, source.names, source.reading)
    return make_recipe(source.folder, source.names, features, regions, weights, scaling)


def prepare_images(
    source: LabelledFolder,
    features: str = "dinov2",
    regions: str = "auto",
    weights: str | Path | None = None,
    cache: str | Path | None = None,
    progress: bool = True,
) -> Dataset:
    """The bags of `io.labelled.open_folder(...)`. With a `cache` folder, stopped work resumes."""
    return bags_of(source, recipe_of(source, features, regions, weights), cache, progress)


def bags_of(
    source: LabelledFolder, recipe: Recipe, cache: str | Path | None, progress: bool = True
) -> Dataset:
    classes, regions = source.classes, recipe.regions
    names: list[str] = []
    instances, areas, maps = [], [], PackedMaps()
    masked, parts = {}, {}
    for item in descriptions(source, recipe, cache, source.names, progress):
        if item.labels is not None:
            shown = np.flatnonzero(np.bincount(item.labels[item.labels >= 0]))
            counts = count_pixels(item.description.region_map, item.labels, len(classes.names))
            masked[item.name] = shown, counts
            if regions != "truth":
                parts[len(names)] = _parts(item.description, item.labels, len(classes.names))
        names.append(item.name)
        instances.append(item.description.features)
        areas.append(item.description.areas)
        maps.append(item.description.region_map)

    bags = pack(instances, areas, names)
    truth = unannotated(bags, len(classes.names))
    pixels = np.zeros((*bags.mask.shape, len(classes.names)), np.float32)
    for bag, name in enumerate(names):
        if name in masked or name in source.tags:
            truth.tags[bag] = UNKNOWN if name in source.incomplete else ABSENT
            truth.tags[bag, list(source.tags.get(name, ()))] = PRESENT
        if name in masked:
            shown, counts = masked[name]
            truth.tags[bag, shown] = PRESENT
            pixels[bag, : len(counts)] = counts[:, 1:]
            own = majority_classes(counts)
            if name in source.pointed:  # a point names its region
                own = np.where(counts[:, 1:].any(axis=1), counts[:, 1:].argmax(axis=1), UNLABELLED)
            truth.regions[bag, : len(counts)] = own
    unseen = np.array(classes.names)[~(truth.tags == PRESENT).any(axis=0)].tolist()
    if unseen and (masked or source.tags):
        more = f" and {len(unseen) - 8} more" if len(unseen) > 8 else ""
        logger.warning("No image is labelled with %s%s.", ", ".join(unseen[:8]), more)
    folder = str(source.folder.resolve())
    return Dataset(
        tuple(names),
        classes.names,
        bags,
        truth,
        pixels,
        recipe,
        classes.colours,
        folder,
        maps,
        _stack(parts, len(names)),
    )
