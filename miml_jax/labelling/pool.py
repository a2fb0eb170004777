"""The folder of images that a run labels, as bags of regions and of sampled pixels."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from miml_jax.bags import Bags, pack
from miml_jax.io.bags_file import PackedMaps
from miml_jax.io.dataset import Recipe
from miml_jax.io.images import (
    Places,
    RegionMap,
    RGBImage,
    rescale_places,
    resize_labels,
)
from miml_jax.pixels import Pixels
from miml_jax.vision.pixel_describer import (
    PAIRS,
    SAMPLE,
    ImageFile,
    PixelDescriber,
    UnreadableImage,
    image_file,
    leaving_out,
)
from miml_jax.vision.pooling import histograms
from miml_jax.vision.workers import each_image

_POOL_PIXELS, _FEWEST, _MOST = 20480, 16, 512  # sampled in all, and in one image
_BASIS_IMAGES = 64


class PoolImage(NamedTuple):
    content: str  # the SHA-256 of the file
    names: list[str]  # copies of one file are one image
    size: tuple[int, int]


class Pool(NamedTuple):
    """A bag for each image, in the order of their contents, so that names never matter."""

    folder: Path
    images: list[PoolImage]
    bag_by_content: dict[str, int]
    bags: Bags  # each region has the mean features of its surveyed pixels
    pixels: Pixels
    sampled: Int[np.ndarray, "bag pixel 2"]  # the surveyed pixels; those of `pixels` come first
    region_maps: Sequence[RegionMap]
    describer: PixelDescriber

    def file(self, bag: int) -> ImageFile:
        content, names, size = self.images[bag]
        return ImageFile(self.folder / names[0], content, size)

    def read(self, bag: int, longest: int) -> RGBImage:
        """The image, no more than `longest` pixels high or wide."""
        path, content, _ = self.file(bag)
        if image_file(path).content != content:
            raise UnreadableImage(f"{path} has changed since the folder was read.")
        return self.describer.shown(path, self.size_within(bag, longest))

    def size_within(self, bag: int, longest: int) -> tuple[int, int]:
        size = self.images[bag].size
        scale = min(1.0, longest / max(size))
        return max(1, round(scale * size[0])), max(1, round(scale * size[1]))

    def points(self, bag: int) -> Places:
        """Where the bag's `pixels` are."""
        return self.sampled[bag, : self.pixels.regions.shape[1]]

    def features_at(self, bag: int, places: Places) -> Float[np.ndarray, "pixel feature"]:
        """The features at any rows and columns. Those of a sampled pixel are not computed again."""
        if len(places) == 1 and (match := (self.points(bag) == places).all(axis=1)).any():
            return np.asarray(self.pixels.features[bag, [match.argmax()]])
        return self.describer.features(self.file(bag), places)

    def region_of(self, bag: int, pixels: Bool[np.ndarray, "height width"]) -> int:
        """The region that fits a boolean mask best."""
        layers = self.region_maps[bag]
        inside = resize_labels(pixels, layers.shape[1:])
        without, within = histograms(layers, inside, 2).T
        return int(np.argmax(within / (without + inside.sum() + 1)))


class _Bag(NamedTuple):
    region_features: Float[np.ndarray, "region feature"]
    areas: Int[np.ndarray, "region"]
    region_map: RegionMap
    sampled: Int[np.ndarray, "surveyed 2"]
    pixel_features: Float[np.ndarray, "pixel feature"]
    pixel_regions: Int[np.ndarray, "pixel"]
    neighbours: Float[np.ndarray, "pair feature"]


def _bag(describer: PixelDescriber, image: ImageFile, count: int) -> _Bag:
    places, responses, layers, _ = describer.survey(image)
    features = describer.features(image, places, responses)
    regions = layers[:, *rescale_places(places[:SAMPLE], image.size, layers.shape[1:]).T]
    areas = np.bincount(layers.ravel())
    members = (regions[..., None] == np.arange(len(areas))).any(axis=0).astype(np.float32)
    means = members.T @ features[:SAMPLE] / np.maximum(members.sum(axis=0), 1)[:, None]
    neighbours = features[SAMPLE : SAMPLE + min(count // 8, PAIRS)].copy()
    own = features[:count].copy(), regions[0, :count].astype(np.int32), neighbours
    return _Bag(means, areas, layers, places[:SAMPLE], *own)


def describe_pool(folder: Path, names: Sequence[str], recipe: Recipe, cache: Path) -> Pool:
    """Describes the images into the `cache`, learns their basis, and samples their pixels."""
    describer, by_content = PixelDescriber(recipe, cache), dict[str, PoolImage]()

    @leaving_out
    def survey(name: str) -> tuple[str, ImageFile]:
        describer.survey(file := image_file(folder / name))
        return name, file

    for name, file in each_image(survey, folder, names, "Describing"):
        image = by_content.setdefault(file.content, PoolImage(file.content, [], file.size))
        image.names.append(name)
    images = [by_content[content] for content in sorted(by_content)]
    files = {names[0]: ImageFile(folder / names[0], key, size) for key, names, size in images}
    describer = describer.with_basis(list(files.values())[:_BASIS_IMAGES])
    count, maps, bags = min(max(_POOL_PIXELS // len(images), _FEWEST), _MOST), PackedMaps(), []
    for bag in each_image(lambda name: _bag(describer, files[name], count), folder, list(files)):
        maps.append(bag.region_map)
        bags.append(bag._replace(region_map=np.zeros((0, 0, 0), np.int16)))
    features, areas, _, sampled, *rows = zip(*bags, strict=True)
    totals = np.array([np.prod(image.size) for image in images], np.float32)
    is_filter = np.repeat([False, True], describer.recipe.groups)
    own, regions, neighbours = map(np.stack, rows)
    return Pool(
        folder.resolve(),
        images,
        {image.content: bag for bag, image in enumerate(images)},
        pack(features, areas, list(files)),
        Pixels(own, regions, neighbours, totals, is_filter),
        np.stack(sampled),
        maps,
        describer,
    )
