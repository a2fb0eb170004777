"""From an image file to the features of any of its pixels, through the feature cache."""

import contextlib
import dataclasses
import functools
import json
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Real, UInt8

from miml_jax.errors import InputError
from miml_jax.io.bags_file import recipe_to_json
from miml_jax.io.bands import Planes, as_shown, planes_of, read_for, read_planes, scaling_in
from miml_jax.io.dataset import Recipe
from miml_jax.io.feature_store import FeatureStore
from miml_jax.io.images import Places, RegionMap, RGBImage, rescale_places, resize, to_lab
from miml_jax.io.tiff import is_tiff
from miml_jax.io.tiff_values import Valid, read_valid
from miml_jax.numerics.arrays import in_blocks
from miml_jax.sources.backbones import checked_weights, open_backbone
from miml_jax.sources.image_files import (
    AnyImage,
    ImageArray,
    ImageFile,
    UnreadableImage,
    image_file,
)
from miml_jax.sources.regions import grouping
from miml_jax.sources.regions.describe import working_size
from miml_jax.sources.regions.pooling import PartMap, patch_pooling
from miml_jax.vision import filters
from miml_jax.vision.backbones import PATCH, dinov2
from miml_jax.vision.backbones.own import Backbone
from miml_jax.vision.gaps import filled, nth_places
from miml_jax.vision.painting import paint_window
from miml_jax.vision.pixel_features import TokenGrid, basis_in, features_at, learn_basis, project
from miml_jax.vision.tiles import Tokens, default_scale, image_tokens, patch_grid

SAMPLE, PAIRS = 1024, 128  # pixels surveyed in an image, and how many of them with a neighbour
_HALF_MOST = 6e4  # a survey keeps its responses as float16
_NOISE_SIDE = 32  # patches
_CACHE_VERSION = 2  # part of each key: raise it whenever tokens or surveys would change
_TIFF_VERSION = 1  # the same, where only those of TIFFs would
HOLDS_NO_DATA = "holds no data."  # `Folder` knows an empty window by this end of its reason


class _PackedValid(NamedTuple):
    bits: UInt8[np.ndarray, "byte"]  # none, where all of the image has data


class _Responses(NamedTuple):
    values: Float[np.ndarray, "pixel filter+3"]


class Survey(NamedTuple):
    """What a pool needs of an image, beside its tokens."""

    places: Places  # evenly drawn pixels, then neighbours of the first
    responses: Float[np.ndarray, "pixel filter+3"]  # `filters.responses_at` those
    region_map: RegionMap  # int16, at `describe.working_size`
    fine_map: PartMap  # int16: the superpixels that regions are made of


def is_of_pixels(recipe: Recipe) -> bool:
    """Whether a model with this recipe takes the features of pixels, and not those of regions."""
    return "token_axes" in recipe.arrays


def size_within(size: tuple[int, int], longest: int) -> tuple[int, int]:
    scale = min(1.0, longest / max(size))
    return max(1, round(scale * size[0])), max(1, round(scale * size[1]))


def sampled_places(image: AnyImage, valid: Valid | None) -> Places:
    random = np.random.default_rng(int(image.content[:16], 16))
    places = random.integers(image.size, size=(SAMPLE, 2))
    if valid is not None:
        places = nth_places(valid, image.size, random.integers(valid.sum(), size=SAMPLE))
    beside = places[:PAIRS] + np.eye(2, dtype=int)[np.arange(PAIRS) % 2]
    return np.concatenate([places, np.minimum(beside, np.subtract(image.size, 1))], dtype=np.int32)


class PixelDescriber:
    """Any thread may call it. It has features once its recipe has a basis: see `with_basis`.

    `weights` is a folder with DINOv2's files, where it is not the one that the recipe names. A
    `backbone` is the function that the recipe names, where that cannot be imported.
    """

    def __init__(
        self,
        recipe: Recipe,
        cache: str | Path | FeatureStore | None = None,
        weights: str | Path | None = None,
        backbone: Backbone | None = None,
    ) -> None:
        if weights and recipe.features in dinov2.MODELS:
            checked_weights(recipe, weights)
        self.store = cache if isinstance(cache, FeatureStore) else FeatureStore(cache)
        self.recipe, self.cache, self._weights = recipe, self.store.folder, weights
        self._backbone = backbone
        self._loading = threading.Lock()
        self.planes = functools.lru_cache(4)(self._planes)
        self.valid = functools.lru_cache(4)(self._valid)
        self.token_grid = functools.lru_cache(4)(self._project)
        stored = recipe_to_json(recipe)
        weights_identity = [stored["arrays"].get(name) for name in ("textons", "probe")]
        self._identity = [recipe.features, recipe.options.get("sha256"), *weights_identity]
        self._identity += [scaling] if (scaling := recipe.options.get("scaling")) else []

    def forget(self) -> None:
        """Drops the few images that it keeps in memory."""
        for kept in vars(self).values():
            if hasattr(kept, "cache_clear"):
                kept.cache_clear()

    def with_basis(self, images: Iterable[ImageFile]) -> "PixelDescriber":
        """A describer whose features are scaled for these images."""
        described = ((self.tokens(image), self.survey(image).responses) for image in images)
        knows_place = self.recipe.features in dinov2.MODELS
        basis = learn_basis(described, self._tokens_of_noise() if knows_place else None)
        recipe = dataclasses.replace(
            self.recipe,
            arrays={**self.recipe.arrays, **basis._asdict()},
            groups=(basis.token_axes.shape[1], len(basis.filter_centre)),
        )
        return PixelDescriber(recipe, self.store, self._weights, self._backbone)

    def scale_for(self, image: AnyImage) -> float:
        return self.recipe.options.get("scale") or default_scale(image.size)

    def grid(self, image: AnyImage) -> tuple[int, int]:
        """The rows and columns of the backbone's patches."""
        return patch_grid(image.size, self.scale_for(image))

    def filtered_size(self, image: AnyImage) -> tuple[int, int]:
        """Filters and masks work at the image's own size, or at twice the scale if that is less."""
        shrink = min(1.0, 2 * self.scale_for(image))
        return max(1, round(shrink * image.size[0])), max(1, round(shrink * image.size[1]))

    def pixels(self, image: AnyImage) -> RGBImage:
        """The image as it is shown, at its `filtered_size`."""
        return as_shown(self.planes(image))

    def _valid(self, image: AnyImage) -> Valid | None:
        """Where the image has data, at its own size. None if that is everywhere."""
        if isinstance(image, ImageArray):
            return image.valid()
        if not is_tiff(image.path):
            return None
        if (packed := self.store.load(key := self.key(image, "valid"), _PackedValid)) is None:
            with self._reading(image):
                valid = read_valid(image.path, scaling_in(self.recipe.options).shown)
            packed = _PackedValid(np.zeros(0, np.uint8) if valid is None else np.packbits(valid))
            self.store.save(key, packed)
        if not len(packed.bits):
            return None
        return (
            np.unpackbits(packed.bits, count=math.prod(image.size)).view(bool).reshape(image.size)
        )

    def count_with_data(self, image: AnyImage) -> int:
        """Of its pixels."""
        valid = self.valid(image)
        return math.prod(image.size) if valid is None else int(np.count_nonzero(valid))

    @contextlib.contextmanager
    def _reading(self, image: ImageFile) -> Iterator[None]:
        self._refuse_if_changed(image)
        try:
            yield
        except InputError as error:
            raise UnreadableImage(str(error)) from error

    def _planes(self, image: AnyImage) -> Planes:
        """The image as the filters see it."""
        scaling, size = scaling_in(self.recipe.options), self.filtered_size(image)
        if isinstance(image, ImageArray):
            return filled(planes_of(image.values, scaling, size), self.valid(image))
        with self._reading(image):
            return filled(read_planes(image.path, scaling, size), self.valid(image))

    def shown(self, path: Path, size: tuple[int, int] | None = None) -> RGBImage:
        return read_for(self.recipe, path, size)

    def shown_within(self, image: ImageFile, longest: int) -> RGBImage:
        """No more than `longest` pixels high or wide."""
        self._refuse_if_changed(image)
        return self.shown(image.path, size_within(image.size, longest))

    def _refuse_if_changed(self, image: ImageFile) -> None:
        if image_file(image.path, self.store).content != image.content:
            raise UnreadableImage(f"{image.path} has changed since the folder was read.")

    def key(self, image: AnyImage, *what: Any) -> bytes:
        """Under which the store keeps `what` of the image."""
        scale = round(self.scale_for(image), 6)
        what += (_TIFF_VERSION,) * (isinstance(image, ImageFile) and is_tiff(image.path))
        return json.dumps([_CACHE_VERSION, *what, *self._identity, scale, image.content]).encode()

    def tokens(self, image: AnyImage) -> Tokens:
        return self._tokens(self.key(image, "tokens"), lambda: self.pixels(image), self.grid(image))

    def _tokens_of_noise(self) -> Tokens:
        key = json.dumps([_CACHE_VERSION, "noise", *self._identity]).encode()
        shape = _NOISE_SIDE * PATCH, _NOISE_SIDE * PATCH, 3
        noise = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        return self._tokens(key, lambda: noise, (_NOISE_SIDE, _NOISE_SIDE))

    def backbone(self) -> Backbone:
        """It is opened when it is first needed, as a cache may spare the need."""
        with self._loading:
            self._backbone = self._backbone or open_backbone(self.recipe, self._weights)
        return self._backbone

    def _tokens(self, key: bytes, read: Callable[[], RGBImage], grid: tuple[int, int]) -> Tokens:
        if (tokens := self.store.load(key, Tokens)) is None:
            tokens = image_tokens(self.backbone(), read(), grid)
            self.store.save(key, tokens)
        return tokens

    def survey(self, image: AnyImage) -> Survey:
        key = self.key(image, "survey", self.recipe.regions)
        if (survey := self.store.load(key, Survey)) is None:
            if not self.count_with_data(image):
                raise UnreadableImage(f"{getattr(image, 'path', 'The image')} {HOLDS_NO_DATA}")
            tokens, places = self.tokens(image), sampled_places(image, self.valid(image))
            lab = to_lab(resize(self.pixels(image), working_size(image.size)))
            fine_map, cues = grouping.superpixels(lab), None
            if self.recipe.features in dinov2.MODELS:
                step = 1 + max(tokens.steps.shape) // 64  # superpixels are coarser still
                some = (
                    np.s_[step // 2 :: step, ::step] if tokens.steps.shape[0] > step // 2 else ...
                )
                cues = patch_pooling(tokens.values(some))(fine_map)
            layers = grouping.group(self.recipe.regions, lab, fine_map, cues)[:, fine_map]
            maps = layers.astype(np.int16), fine_map.astype(np.int16)
            responses = self.responses(image, places).clip(-_HALF_MOST, _HALF_MOST)
            self.store.save(key, survey := Survey(places, responses.astype(np.float16), *maps))
        return survey._replace(responses=survey.responses.astype(np.float32))

    def sample(self, image: AnyImage) -> tuple[Places, Float[np.ndarray, "pixel filter+3"] | None]:
        """The survey's places, and the responses that their `features` take."""
        return self.survey(image)[:2]

    def has_survey(self, image: AnyImage) -> bool:
        return self.store.has(self.key(image, "survey", self.recipe.regions))

    def responses(self, image: AnyImage, places: Places) -> Float[np.ndarray, "pixel filter+3"]:
        """`filters.responses_at` these rows and columns of the image at its own size."""
        nearest = rescale_places(places, image.size, self.filtered_size(image))
        return filters.responses_at(self.planes(image), nearest)

    def lone_responses(
        self, image: AnyImage, places: Places
    ) -> Float[np.ndarray, "pixel filter+3"]:
        """Of a few pixels that lie far apart."""
        nearest = rescale_places(places, image.size, self.filtered_size(image))
        return filters.lone_responses(self.planes(image), nearest)

    def responses_on(
        self, image: AnyImage, grid: Sequence[int], box: Sequence[slice]
    ) -> Float[np.ndarray, "pixel filter+3"] | None:
        """Those that `features` takes for a `box` of the image at the size `grid`, row by row."""
        found = filters.responses_on(self.planes(image), grid, box)
        return found.reshape(-1, found.shape[-1])

    def kept_responses(
        self, image: AnyImage, places: Places
    ) -> Float[np.ndarray, "pixel filter+3"]:
        """Those of an answer's few pixels stay in the store, so that a restart filters nothing."""
        if len(places) > SAMPLE:
            return self.responses(image, places)
        key = self.key(image, "responses", places.tolist())
        if (kept := self.store.load(key, _Responses)) is None:
            self.store.save(key, kept := _Responses(self.responses(image, places)))
        return kept.values

    def _project(self, image: AnyImage) -> TokenGrid:
        return project(self.tokens(image), basis_in(self.recipe.arrays))

    def features(
        self,
        image: AnyImage,
        places: Real[np.ndarray, "pixel 2"],
        responses: Float[np.ndarray, "pixel filter+3"] | None = None,
    ) -> Float[np.ndarray, "pixel feature"]:
        """The features at these rows and columns, whose `responses` may be known already.

        Rows and columns may be fractions, if there are `responses`.
        """
        responses = self.responses(image, places) if responses is None else responses
        shares = ((places + 0.5) / image.size).astype(np.float32)
        return in_blocks(functools.partial(features_at, self.token_grid(image)), shares, responses)

    def appearance(self, image: AnyImage, places: Places) -> Float[np.ndarray, "pixel feature"]:
        """Of a few pixels, as a model's landmarks have it."""
        return self.features(image, places, self.lone_responses(image, places))

    def judged(self, image: AnyImage, model: Any, grid: Sequence[int]) -> Iterator[tuple]:
        """The parts of the image at the size `grid`, each with what the `model` has `Judged`."""
        planes = self.planes(image)
        placed = list(filters.windows(planes.shape, grid))
        return filters.over_windows(paint_window, planes, placed, model, self.token_grid(image))
