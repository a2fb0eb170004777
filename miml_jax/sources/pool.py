"""The folder of images that a run labels, as bags of regions and of sampled pixels."""

import contextlib
import hashlib
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt8

from miml_jax.bags import pack
from miml_jax.errors import InputError
from miml_jax.io.bags_file import PackedMaps
from miml_jax.io.dataset import Recipe
from miml_jax.io.images import Places, RegionMap, RGBImage, rescale_places, resize_labels
from miml_jax.pixels import FeatureGroups, PixelBags
from miml_jax.sources.describer import PAIRS, SAMPLE, PixelDescriber, size_within
from miml_jax.sources.folder import Folder
from miml_jax.sources.image_files import ImageFile, image_file
from miml_jax.sources.regions.pooling import histograms
from miml_jax.sources.workers import each_image
from miml_jax.vision.backbones.own import Backbone

_POOL_PIXELS, _FEWEST, _MOST = 20480, 16, 512  # sampled in all, and in one image
_KEPT = 64  # the most sampled pixels of a bag that the store keeps


class PoolImage(NamedTuple):
    content: str  # the SHA-256 of the file
    names: list[str]  # copies of one file are one image
    size: tuple[int, int]


class Pool(NamedTuple):
    """A bag for each image, in the order of their names.

    Of a large folder, or one that is still being described, it holds a part: see `folder.py`.
    """

    folder: Path
    images: list[PoolImage]
    bag_by_content: dict[str, int]
    bags: PixelBags
    neighbours: Float[np.ndarray, "bag pair feature"]  # of a pixel next to each of the first few
    sampled: Int[np.ndarray, "bag pixel 2"]  # the surveyed pixels; those of `bags` come first
    region_maps: Sequence[RegionMap]
    describer: PixelDescriber
    source: Folder
    basis: tuple[str, ...]  # the contents of the images that scale the features
    key: str  # the same for pools of the same images and basis

    def whole(self) -> "Pool":
        """With the rest of the folder after its own images. Those have a `file`, but no bag."""
        if sum(len(image.names) for image in self.images) == len(self.source.names):
            return self
        found = {image.content: image for image in _by_content(self.source.everything())}
        images = [*(found.pop(image.content, image) for image in self.images), *found.values()]
        return self._replace(images=images, bag_by_content=_bags_of(images))

    def file(self, bag: int) -> ImageFile:
        content, names, size = self.images[bag]
        return ImageFile(self.folder / names[0], content, size)

    def is_there(self, bag: int) -> bool:
        """False once its file has been deleted, renamed or edited."""
        with contextlib.suppress(InputError):
            own = self.file(bag)
            return image_file(own.path, self.describer.store).content == own.content
        return False

    def read(self, bag: int, longest: int) -> RGBImage:
        """The image, no more than `longest` pixels high or wide."""
        return self.describer.shown_within(self.file(bag), longest)

    def size_within(self, bag: int, longest: int) -> tuple[int, int]:
        return size_within(self.images[bag].size, longest)

    def points(self, bag: int) -> Places:
        """Where the bag's instances are."""
        return self.sampled[bag, : self.bags.mask.shape[1]]

    def sizes(self) -> Float[np.ndarray, "bag"]:
        """How many pixels each image has."""
        return np.array([np.prod(image.size) for image in self.images], np.float32)

    def features_at(self, bag: int, places: Places) -> Float[np.ndarray, "pixel feature"]:
        """The features at any rows and columns. A surveyed pixel needs no filtering again."""
        if len(places) > 1 or not (match := (self.sampled[bag] == places).all(axis=1)).any():
            responses = self.describer.kept_responses(self.file(bag), places)
            return self.describer.features(self.file(bag), places, responses)
        if (index := match.argmax()) < self.bags.mask.shape[1]:
            return np.asarray(self.bags.features[bag, [index]])
        responses = self.describer.survey(self.file(bag)).responses[[index]]
        return self.describer.features(self.file(bag), places, responses)

    def region_of(self, bag: int, pixels: Bool[np.ndarray, "height width"]) -> int:
        """The region that fits a boolean mask best."""
        layers = self.region_maps[bag]
        inside = resize_labels(pixels, layers.shape[1:])
        without, within = histograms(layers, inside, 2).T
        return int(np.argmax(within / (without + inside.sum() + 1)))


class _Bag(NamedTuple):
    region_features: Float[np.ndarray, "region feature"]
    areas: Int[np.ndarray, "region"]
    packed_map: UInt8[np.ndarray, "byte"]
    sampled: Int[np.ndarray, "surveyed 2"]
    pixel_features: Float[np.ndarray, "pixel feature"]
    members: Int[np.ndarray, "pixel layer"]
    neighbours: Float[np.ndarray, "pair feature"]


def _bag(describer: PixelDescriber, image: ImageFile, count: int) -> _Bag:
    places, responses, layers, _ = describer.survey(image)
    features = describer.features(image, places, responses)
    regions = layers[:, *rescale_places(places[:SAMPLE], image.size, layers.shape[1:]).T]
    areas = np.bincount(layers.ravel())
    members = (regions[..., None] == np.arange(len(areas))).any(axis=0).astype(np.float32)
    means = members.T @ features[:SAMPLE] / np.maximum(members.sum(axis=0), 1)[:, None]
    if (valid := describer.valid(image)) is not None:  # a region that mostly lacks data has no area
        inside = np.broadcast_to(resize_labels(valid, layers.shape[1:]), layers.shape)
        areas *= 2 * np.bincount(layers.ravel(), inside.ravel()) > areas
    neighbours = features[SAMPLE : SAMPLE + min(count // 8, PAIRS)].copy()
    own = features[:count].copy(), regions[:, :count].T.astype(np.int32), neighbours
    (maps := PackedMaps()).append(layers)
    return _Bag(means, areas, np.frombuffer(maps.packed[0], np.uint8), places[:SAMPLE], *own)


def _by_content(files: Mapping[str, ImageFile]) -> list[PoolImage]:
    found: dict[str, PoolImage] = {}
    for name, (_, content, size) in sorted(files.items()):
        found.setdefault(content, PoolImage(content, [], size)).names.append(name)
    return list(found.values())


def _bags_of(images: Sequence[PoolImage]) -> dict[str, int]:
    return {image.content: bag for bag, image in enumerate(images)}


def pool_of(
    folder: Folder,
    files: Mapping[str, ImageFile],
    before: Pool | None = None,
    quietly: bool = False,
) -> Pool:
    """Learns the basis of these described images, and samples their pixels."""
    images, scaling = _by_content(files), folder.basis_images(files)
    basis = tuple(file.content for file in scaling)
    describer = before.describer if before and before.basis == basis else None
    own = describer or folder.describer.with_basis(scaling)
    count = min(max(_POOL_PIXELS // len(images), _FEWEST), _MOST)
    identity = zlib.crc32(own.recipe.arrays["token_axes"].tobytes()), own.recipe.regions, count

    def bag(name: str) -> _Bag:
        """A large pool keeps its bags, which are small, so that it opens quickly."""
        if (
            found := own.store.load(key := own.key(files[name], "pixel bag", *identity), _Bag)
        ) is None:
            found = _bag(own, files[name], count)
            if count <= _KEPT:
                own.store.save(key, found)
        return found

    names = [image.names[0] for image in images]
    bags = each_image(bag, folder.path, names, None if quietly else "Sampling")
    features, areas, maps, sampled, *rows = zip(*bags, strict=True)
    pixels, members, neighbours = map(np.stack, rows)
    places, mask = np.stack(sampled)[:, :count], np.zeros((len(images), count), bool)
    for row, drawn in zip(mask, places, strict=True):
        row[np.unique(drawn @ (1 << 32, 1), return_index=True)[1]] = True
    shares = (mask / mask.sum(axis=1, keepdims=True)).astype(np.float32)
    lots = np.array([int(image.content[:6], 16) for image in images], np.float32)
    regions = pack(features, [own if own.any() else own + 1 for own in areas], names)
    regions = regions._replace(mask=regions.mask & (regions.areas > 0))
    about = places, regions, members, lots, FeatureGroups(*own.recipe.groups)
    contents = [image.content for image in images]
    return Pool(
        folder=folder.path,
        images=images,
        bag_by_content=_bags_of(images),
        bags=PixelBags(
            pixels, mask, shares, *about, np.array([image.size for image in images], "i4")
        ),
        neighbours=neighbours,
        sampled=np.stack(sampled),
        region_maps=PackedMaps([one.tobytes() for one in maps]),
        describer=own,
        source=folder,
        basis=basis,
        key=hashlib.sha256(str((contents, identity)).encode()).hexdigest(),
    )


def describe_pool(
    folder: Path,
    names: Sequence[str],
    recipe: Recipe,
    cache: Path,
    backbone: Backbone | None = None,
) -> Pool:
    """Describes all the images into the `cache`, and makes them one pool however many they are."""
    source = Folder(folder, names, PixelDescriber(recipe, cache, backbone=backbone))
    return pool_of(source, source.chosen(names))
