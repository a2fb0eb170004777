"""From an image file to a network's outputs, which stand in the place of a pixel's features."""

import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float, Int, Real

from miml_jax.io import tiff
from miml_jax.io.bands import Planes, read_planes, scaling_in
from miml_jax.io.dataset import Recipe
from miml_jax.io.feature_store import FeatureStore
from miml_jax.io.images import Places
from miml_jax.io.tiff_values import read_valid
from miml_jax.network.layers import REACH, Network
from miml_jax.network.model import Model, judge
from miml_jax.sources.describer import PixelDescriber, sampled_places
from miml_jax.sources.image_files import AnyImage, ImageFile
from miml_jax.vision import network_windows as windows
from miml_jax.vision.backbones.own import Backbone
from miml_jax.vision.gaps import filled
from miml_jax.vision.network_windows import Scene, Stretch, TokenPlanes
from miml_jax.vision.painting import Judged
from miml_jax.vision.pixel_features import scaled_responses
from miml_jax.vision.tiles import default_scale, unit


def token_planes(describer: PixelDescriber, image: AnyImage) -> TokenPlanes:
    """On the run's axes, with a mean square of 1."""
    grid = describer.token_grid(image)
    rows, columns = np.asarray(grid.shape).tolist()
    tokens = np.asarray(grid.tokens)[: rows * columns].reshape(rows, columns, -1)
    return (unit(tokens) * tokens.shape[-1] ** 0.5).astype(np.float16)


def _is_window(image: AnyImage) -> bool:
    """Of a large image."""
    is_tiff = isinstance(image, ImageFile) and tiff.is_tiff(image.path)
    return is_tiff and tiff.layout(image.path).is_large  # type: ignore[union-attr]


class NetworkDescriber(PixelDescriber):
    """The quick form never opens a backbone."""

    def __init__(
        self,
        recipe: Recipe,
        network: Network,
        cache: str | Path | FeatureStore | None = None,
        weights: str | Path | None = None,
        backbone: Backbone | None = None,
    ) -> None:
        super().__init__(recipe, cache, None if network.is_quick else weights, backbone)
        self.network = network
        self._neighbour = functools.lru_cache(16)(self._read_neighbour)
        self._kept_outputs = functools.lru_cache(4)(self._outputs)
        self.scene = functools.lru_cache(4)(self._scene)

    def scale_for(self, image: AnyImage) -> float:
        """The windows of a large image have one scale, though the last ones are larger."""
        size = (tiff.WINDOW,) * 2 if _is_window(image) else image.size
        return self.recipe.options.get("scale") or default_scale(size)

    def _read_neighbour(self, path: Path) -> Planes:
        scaling = scaling_in(self.recipe.options)
        size = self.filtered_size(ImageFile(path, "", tiff.part(path).size))
        return filled(read_planes(path, scaling, size), read_valid(path, scaling.shown))

    def _scene(self, image: AnyImage) -> Scene:
        """A window of a large image comes with the edges of those around it."""
        tokens = None if self.network.is_quick else token_planes(self, image)
        if not (isinstance(image, ImageFile) and _is_window(image)):
            return Scene(self.planes(image), tokens, (0, 0), self.filtered_size(image))
        paths, (row, column) = tiff.windows_around(image.path)
        with self._reading(image):
            parts = [[self._neighbour(path) for path in own] for own in paths]
        margin, size = REACH * self.network.cell, self.filtered_size(image)
        before = len(parts[0][0]) * row, parts[0][0].shape[1] * column
        top, left = (max(length - margin, 0) for length in before)
        whole = np.vstack([np.hstack(own) for own in parts])
        planes = whole[top : before[0] + size[0] + margin, left : before[1] + size[1] + margin]
        return Scene(planes.copy(), tokens, (before[0] - top, before[1] - left), size)

    def _outputs(
        self, image: AnyImage, window: tuple[Stretch, Stretch]
    ) -> Float[np.ndarray, "output pixel"]:
        return np.asarray(windows.window_outputs(self.network, self.scene(image), window))

    def _numbers(self, window: tuple[Stretch, Stretch]) -> Int[np.ndarray, "row column"]:
        return windows.pixel_numbers(window[0].length, window[1].length, self.network.cell)

    def judged(self, image: AnyImage, model: Any, grid: Sequence[int]) -> Iterator[tuple]:
        scene = self.scene(image)
        places = [
            first + (2 * np.arange(count) + 1) * length // (2 * count)
            for first, length, count in zip(scene.corner, scene.size, grid, strict=True)
        ]
        for window in windows.windows(self.network, scene):
            part = tuple(
                slice(*own.searchsorted([one.kept.start, one.kept.stop]))
                for own, one in zip(places, window, strict=True)
            )
            rows, columns = (
                own[some] - one.start for own, some, one in zip(places, part, window, strict=True)
            )
            if len(rows) and len(columns):
                outputs = windows.window_outputs(self.network, scene, window)
                posteriors, labels = map(np.asarray, judge(outputs, model.seen))
                numbers = self._numbers(window)[
                    rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1
                ]
                if numbers.size > len(rows) * len(columns):
                    numbers = numbers[np.ix_(rows - rows[0], columns - columns[0])]
                yield part, Judged(posteriors.T, labels, numbers)

    def features(
        self, image: AnyImage, places: Real[np.ndarray, "pixel 2"], responses: Any = None
    ) -> Float[np.ndarray, "pixel output"]:
        scene = self.scene(image)
        own = scene.corner + ((places + 0.5) * scene.size / image.size).astype(int)
        found = np.empty((len(places), self.network.outputs), np.float32)
        for window in windows.windows(self.network, scene):
            first, stop = np.array([(one.kept.start, one.kept.stop) for one in window]).T
            if (inside := ((own >= first) & (own < stop)).all(axis=1)).any():
                at = own[inside] - [one.start for one in window]
                found[inside] = self._kept_outputs(image, window).T[self._numbers(window)[*at.T]]
        return found

    def responses_on(self, image: AnyImage, grid: Sequence[int], box: Sequence[slice]) -> None:
        """Its features need none."""

    def sample(self, image: AnyImage) -> tuple[Places, None]:
        return sampled_places(image, self.valid(image)), None

    def appearance(self, image: AnyImage, places: Places) -> Float[np.ndarray, "pixel feature"]:
        responses = self.lone_responses(image, places)
        if not self.network.is_quick:
            return super().features(image, places, responses)
        scaling = (self.recipe.arrays[name] for name in ("filter_centre", "filter_spread"))
        return np.asarray(scaled_responses(responses, *scaling))


def describer_for(
    recipe: Recipe,
    model: Any,
    cache: str | Path | FeatureStore | None = None,
    weights: str | Path | None = None,
) -> PixelDescriber:
    """That whose features the `model` of a run on pixels takes."""
    if isinstance(model, Model):
        return NetworkDescriber(recipe, model.network, cache, weights)
    return PixelDescriber(recipe, cache, weights)
